import collections
import json

import pytest

from cl_jax.data.benchmarks import tacred
from cl_jax.runtime.errors import UserError


@pytest.fixture(scope="module")
def ldc(tmp_path_factory):
    """Seventeen relations in the LDC's layout. Only the first three have a hundred rows."""
    folder = tmp_path_factory.mktemp("ldc")
    (folder / "data/json").mkdir(parents=True)
    spans = {"subj_start": 0, "subj_end": 1, "obj_start": 3, "obj_end": 3}
    counts = {f"per:r{n:02}": 110 if n < 3 else 8 for n in range(17)} | {"no_relation": 20}
    for split in ("train", "test"):
        rows = [
            spans | {"relation": name, "token": ["Ada", "Byron", "-LRB-", f"{split}{row}", "-RRB-"]}
            for name, count in counts.items()
            for row in range(count)
        ]
        (folder / f"data/json/{split}.json").write_text(json.dumps(rows))
    return folder


def test_the_ldc_files_are_split_like_the_published_ones(ldc):
    benchmark = tacred.load(ldc, 5, "base100")
    assert benchmark.names[:2] == ["person r00", "person r01"] and len(benchmark.names) == 17
    tasks = benchmark.tasks_in_order(0)
    assert tasks[0] == [0, 1, 2] and [len(task) for task in tasks[1:]] == [2] * 7
    for split, few in ((benchmark.train, 5), (benchmark.test, 8)):
        counts = collections.Counter(example.label for example in split)
        assert counts == {label: 100 if label < 3 else few for label in range(17)}
    for example in benchmark.test:
        head, tail = (example.text[slice(*span)] for span in example.entities)
        assert example.text == f"{head} ( {tail} )" and tail.startswith("test")
        assert len(set(example.candidates) - {example.label}) == 10


def test_only_the_seed_changes_the_split(ldc):
    first, other = tacred.load(ldc, 5, "uniform"), tacred.load(ldc, 2, "base100")
    assert (first.test, first.tasks) == (other.test, other.tasks)
    assert first == tacred.load(ldc, 5, "uniform")
    assert first.train != tacred.load(ldc, 5, "uniform", split_seed=1).train


def test_the_continual_split_is_read_as_it_is(relations):
    assert len(tacred.load(relations, 5, "uniform").train) == 80


def test_it_is_never_downloaded(tmp_path):
    with pytest.raises(UserError, match=r"never downloaded.*--config\.data\.dir"):
        tacred.load(None, 5, "uniform")
    with pytest.raises(UserError, match=r"neither relation_name\.txt nor"):
        tacred.load(tmp_path, 5, "uniform")


def test_the_published_split_refuses_a_seed(tmp_path):
    (tmp_path / "relation_name.txt").touch()
    with pytest.raises(UserError, match="shots are fixed"):
        tacred.load(tmp_path, 5, "uniform", split_seed=1)
