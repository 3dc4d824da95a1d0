import os
import time

import jax
import numpy as np
import pytest

from cl_jax._util import cache, provenance, traces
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


def test_a_function_is_traced_again_only_if_something_has_changed(monkeypatch):
    calls = []

    def run(factor, size=2):
        def function(arrays):
            calls.append(factor)
            return arrays["x"] * factor

        return jax.jit(traces.kept(function, factor))({"x": np.ones(size, np.float32)}).tolist()

    assert run(2) == run(2) == [2, 2] and len(calls) == 1
    assert run(3) == [3, 3] and run(2, size=1) == [2] and len(calls) == 3
    with jax.default_matmul_precision("highest"):
        assert run(2) == [2, 2] and len(calls) == 4
    monkeypatch.setattr(cache, "code_checksum", lambda: "edited")
    assert run(2) == [2, 2] and len(calls) == 5


def test_a_large_file_is_hashed_again_once_it_is_written_to(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "_LARGE_FILE", 1)
    monkeypatch.setattr(hub, "_SETTLED_SECONDS", -1)
    (path := tmp_path / "weights").write_bytes(b"one")
    before, times = hub.hashes(tmp_path, ["weights"]), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(provenance, "sha256", None)
        assert hub.hashes(tmp_path, ["weights"]) == before
    time.sleep(0.05)
    path.write_bytes(b"two")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert hub.hashes(tmp_path, ["weights"]) == {"weights": provenance.sha256(path)} != before
