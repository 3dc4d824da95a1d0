"""A model folder under kills, full disks, second writers, damage and other formats."""

import errno
import itertools
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from cl_jax import Learner, UserError
from cl_jax.learner.storage.index import Change
from cl_jax.learner.storage.store import Store

CHANGE = Change(kind="save")
# Saves a version in a child for each line of input, and kills it at that call on the file system.
KILLER = """
import os, signal, sys
from pathlib import Path
import numpy as np
from cl_jax.learner.storage.index import Change
from cl_jax.learner.storage.store import Store

CHANGE = Change(kind="save")

def kill_at(left):
    def count(frame, event, function):
        nonlocal left
        if event == "c_call" and function.__name__ in ("write", "fsync", "replace", "unlink"):
            if (left := left - 1) < 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(count)

for line in sys.stdin:
    if not os.fork():
        store = Store(Path(sys.argv[1]))
        with store.writing():
            number = store.index().last_number + 1
            kill_at(int(line))
            store.add({"x": np.full(5000, number)}, CHANGE, 1, 1)
            sys.setprofile(None)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def add(store):
    with store.writing():
        return store.add({"x": np.full(5000, store.index().last_number + 1)}, CHANGE, 1, 1)


def whole(store):
    """The current version's number, after checking that every listed one reads back."""
    for version in store.index().versions:
        assert (store.read(version)["x"] == version.number).all()
    return store.index().current


def files(store):
    return sorted(path.name for path in store.folder.rglob("*") if path.name != ".lock")


def needed(store):
    """The names of all that the listed versions use."""
    listings = [store.folder / f"versions/{v.number}.json" for v in store.index().versions]
    blocks = {name for path in listings for name, _ in json.loads(path.read_text())["blocks"]}
    return sorted([*blocks, *(path.name for path in listings), "blocks", "model.json", "versions"])


@pytest.fixture
def store(tmp_path):
    add(store := Store(tmp_path / "model"))
    return store


def test_a_kill_at_any_step_of_a_save_leaves_a_whole_version(tmp_path):
    store, outcomes = Store(tmp_path / "model"), set()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLER, store.folder], **pipes) as killer:
        for _ in ("a new model", "an old one"):
            for step in itertools.count():
                before = whole(store)
                print(step, file=killer.stdin, flush=True)
                if (status := int(killer.stdout.readline())) == 0:
                    break
                assert status == -signal.SIGKILL
                outcomes.add((whole(store) or 0) - (before or 0))
    assert outcomes == {0, 1}
    assert files(store) == needed(store)


@pytest.mark.parametrize("failing_call", [0, 2, 4])  # The list of blocks, a block, the index.
def test_a_full_disk_leaves_the_model_and_no_litter(store, monkeypatch, failing_call):
    before, calls = files(store), itertools.count()

    def fsync(descriptor):
        if next(calls) == failing_call:
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(UserError, match=r"No space left on device\. It is unchanged"):
        add(store)
    assert whole(store) == 1 and files(store) == before


def test_prune_frees_a_full_disk(store, monkeypatch):
    add(store)
    full = len(files(store))

    def fsync(descriptor):
        if len(files(store)) > full:
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(UserError, match="No space left"):
        add(store)
    assert store.prune(1) == [1] and whole(store) == 2 and files(store) == needed(store)


def test_a_version_that_is_pruned_during_a_read_is_not_called_damaged(store):
    first = store.find()
    add(store)
    Store(store.folder).prune(1)
    with pytest.raises(UserError, match="was pruned while it was read"):
        store.read(first)


def test_a_second_writer_is_refused_and_a_reader_is_not(store):
    with store.writing():
        with pytest.raises(UserError, match="Another process is changing"):
            add(Store(store.folder))
        assert whole(Store(store.folder)) == 1
    assert add(store).number == 2


@pytest.mark.parametrize("part", ["versions", "blocks"])
@pytest.mark.parametrize("lost", [False, True])
def test_a_damaged_version_is_refused_and_can_be_left(store, part, lost):
    before = set((store.folder / part).iterdir())
    add(store)
    path = min(set((store.folder / part).iterdir()) - before)
    path.unlink() if lost else path.write_bytes(path.read_bytes()[:-1] + b"\1")
    learner = Learner(store.folder)
    for act in (learner.info, learner.prune):
        with pytest.raises(UserError, match=f"{path.name} is {'missing' if lost else 'damaged'}"):
            act()
    assert learner.rollback()["version"] == 1
    assert learner.prune() == [2] and whole(store) == 1 and files(store) == needed(store)


def test_versions_share_all_but_what_changed_and_prune_erases_the_rest(tmp_path):
    store, rng = Store(tmp_path / "model"), np.random.default_rng(0)
    rows, secret = rng.random((1000, 768), np.float32), rng.random(768, np.float32)
    with store.writing():
        for own in (np.insert(rows, 500, secret, axis=0), rows):
            store.add({"rows": own}, CHANGE, 1, 1)
    assert store.sizes()[1] > rows.nbytes > 15 * store.sizes()[2]

    def holds_secret():
        return any(secret[:4].tobytes() in p.read_bytes() for p in store.folder.glob("blocks/*"))

    assert holds_secret()
    assert store.prune(1) == [1] and not holds_secret()
    assert (store.read(store.find())["rows"] == rows).all()


def test_a_new_version_never_rests_on_a_damaged_block(store):
    arrays = store.read(store.find())
    min(store.folder.glob("blocks/*")).write_bytes(b"torn")
    with store.writing():
        version = store.add(arrays, CHANGE, 1, 1)
    assert (store.read(version)["x"] == arrays["x"]).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1}', "damaged"),
        ('{"format": 6}', "upgrade"),
    ],
)
def test_a_bad_index_is_refused(store, content, message):
    (store.folder / "model.json").write_text(content)
    with pytest.raises(UserError, match=message):
        add(store)
    assert "1.json" in files(store)


def test_other_folders_are_left_alone(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(UserError, match="not a model folder"):
        Learner(tmp_path).learn([("x", "a")])
    with pytest.raises(UserError, match="the label is empty"):
        Learner(tmp_path / "new").learn([("x", "")])
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
