"""Labels that are paths: an unsure row still gets a parent."""

import csv

import pytest

from cl_jax import cli
from cl_jax.runtime import export
from tests.helpers import assert_close, text_rows

pytestmark = pytest.mark.filterwarnings("ignore::cl_jax.DataWarning")
TREE = {"topica": "Bill > Card", "topicb": "Post"}


def rows(count, seed):
    """Nothing tells the two classes under a parent apart."""
    found = enumerate(text_rows(list(TREE), count, seed))
    return [(text, f"{TREE[topic]} > {'XY'[number % 2]}") for number, (text, topic) in found]


@pytest.fixture
def tree(new):
    return new("tree", rows(16, 0))


def test_an_unsure_row_gets_its_deepest_sure_ancestor_everywhere(tree, tmp_path):
    texts = [text for text, _ in rows(1, 1)]
    answers = tree.predict(texts, threshold=1.0) + tree.predict(texts, abstain=False)
    assert not any("parent" in answer for answer in answers)
    tree.calibrate(threshold=0.6)
    answers = tree.predict(texts, output=tmp_path / "out.csv")
    assert [(a["label"], a["parent"]["label"]) for a in answers] == [
        (None, x) for x in TREE.values()
    ]
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert [row["parent"] for row in csv.DictReader(file)] == [*TREE.values()]
    tree.export(tmp_path / "export")
    assert_close(export.load(tmp_path / "export").predict(texts), answers, 1e-3)


def test_calibrate_keeps_its_promise_at_each_level(tree, tmp_path, capsys):
    tree.calibrate(rows(60, 2), precision=90)
    test = rows(40, 3)
    figures = tree.evaluate(test)
    top = figures["levels"][0]
    assert figures["coverage"] < 10 < 80 < top["coverage"] and top["precision"] >= 90
    assert tree.diff(test)["levels_after"] == figures["levels"]
    (tmp_path / "test.csv").write_text("\n".join(map(",".join, [("text", "label"), *test])))
    for command in ("evaluate", "diff"):
        assert cli.main([command, str(tmp_path / "tree"), str(tmp_path / "test.csv")]) == 0
        assert "At level 2" in capsys.readouterr().out


def test_a_whole_branch_moves(tree):
    tree.rename("Bill > Card", "Post > Card")
    tree.rename("Post", "Post > Card")
    moved = [
        "Post > Card > Card > X",
        "Post > Card > Card > Y",
        "Post > Card > X",
        "Post > Card > Y",
    ]
    assert tree.info()["classes"] == dict.fromkeys(moved, 8)
