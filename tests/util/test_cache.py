import hashlib
import os
import time

import pytest

from cl_jax._util import cache
from cl_jax.models import hub


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CL_JAX_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: b""])
def test_a_thing_is_made_once_and_again_if_it_is_damaged(tmp_path, damage):
    contents = iter([b"first", b"second"])

    def kept():
        return cache.kept("things", ("a", 1), lambda: next(contents))

    assert kept() == kept() == b"first"
    (path,) = (tmp_path / "cache/things").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert kept() == kept() == b"second"


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert cache.kept("things", 1, lambda: b"made") == b"made"


def test_a_sweep_takes_what_is_old_and_what_a_killed_write_left(tmp_path):
    ages = {"programs/old/a": 40, "programs/new/a": 2, "hashes/.a.tmp": 2, "hashes/.b.tmp": 0}
    for name, days in ages.items():
        (path := tmp_path / "cache" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        for aged in (path, path.parent):
            os.utime(aged, (time.time() - days * 86400,) * 2)
    cache.sweep()
    assert [name for name in ages if (tmp_path / "cache" / name).exists()] == [*ages][1::2]


def test_a_large_file_is_hashed_again_once_it_is_written_to(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_LARGE_FILE", 1)
    monkeypatch.setattr(cache, "_SETTLED_SECONDS", -1)
    (path := tmp_path / "weights").write_bytes(b"one")
    before, times = hub.hashes(tmp_path, ["weights"]), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(hashlib, "file_digest", None)
        assert hub.hashes(tmp_path, ["weights"]) == before
    time.sleep(0.05)
    path.write_bytes(b"two")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert (
        hub.hashes(tmp_path, ["weights"])
        == {"weights": hashlib.sha256(b"two").hexdigest()}
        != before
    )
