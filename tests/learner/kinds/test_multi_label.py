"""Rows with several labels."""

import itertools
import json
import pickle

import numpy as np
import pytest

from cl_jax import DataWarning, UserError, cli
from cl_jax.data import readers
from cl_jax.runtime import export
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.sklearn import Classifier
from tests.data.test_readers import saved, table
from tests.helpers import FILLER, TOPICS, assert_close, text_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*one edit")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "".join(f'{{"text": "{t}", "labels": {v}}}\n' for t, v in
                            [("x", '["a", "b"]'), ("y", "[]"), ("z", '["b"]')])),
        ("a.csv", "text,label\nx,a; b\ny,\nz,b\n"),
        ("a.csv", 'text,label\nx,"a, b"\ny,[]\nz,b\n'),
        ("a.csv", "text,label\nx,\"['a', 'b']\"\ny,[]\nz,['b']\n"),
        ("a.tsv", "id\ttext\tlabel\n1\tx\ta#b\n2\ty\t\n3\tz\tb\n"),
        ("a.csv", "id,text,a,b\n1,x,1,1\n0,y,0,0\n1,z,,1\n"),
        ("a.json", json.dumps([{"text": t, "a": t == "x", "b": t != "y"} for t in "xyz"])),
        ("a.csv", 'text,tags,notes\nx,"{a,b}",\ny,,\nz,#b,\n'),
        ("a.csv", "text,label,annotation_id\nx,a|b,1\ny,,2\nz,b,3\n"),
        ("a.txt", "__label__a __label__b x\n__label__b z\n"),
    ],
    ids=range(10),
)  # fmt: skip
def test_several_labels_are_read_as_people_write_them(tmp_path, name, content):
    found = readers.read(
        saved(tmp_path, content, name), ReadOptions(several_labels=True), labelled=True
    )
    expected = {"x": ("a", "b"), "y": (), "z": ("b",)}
    if name == "a.txt":  # This format cannot say that a row has no label.
        del expected["y"]
    assert {record.text: record.labels for record in found} == expected


def test_a_label_studio_export_has_several_choices_or_none():
    def task(text, *choices):
        result = [{"type": "choices", "value": {"choices": list(choices)}}] if choices else []
        return {"data": {"text": text}, "annotations": [{"result": result}]}

    tasks = [task("x", "a", "b"), task("y")]
    found = readers.read(tasks, ReadOptions(several_labels=True), labelled=True)
    assert [record.labels for record in found] == [("a", "b"), ()]


def tagged(topics, count=3, seed=0):
    """Rows with each set of up to two topics."""
    rng = np.random.default_rng(seed)
    sets = [s for size in (0, 1, 2) for s in itertools.combinations(topics, size)] * count
    return [
        {"text": " ".join(rng.permutation([*s * 3, *rng.choice(FILLER, 3)])), "labels": list(s)}
        for s in sets
    ]


def given(answer):
    return sorted(scored["label"] for scored in answer["labels"])


@pytest.fixture
def several(new):
    model = new("several")
    model.learn(tagged(TOPICS[:4]), several_labels=True, keep_rows=True)
    return model


def test_rows_get_all_their_labels_everywhere(several, new, tmp_path, capsys):
    test = tagged(TOPICS[:4], 2, seed=1)
    answers = several.predict(test, output=tmp_path / "out.csv")
    hits = sum(len({*given(a)} & {*row["labels"]}) for a, row in zip(answers, test, strict=True))
    both = sum(len(given(a)) + len(row["labels"]) for a, row in zip(answers, test, strict=True))
    figures = several.evaluate(test, html=tmp_path / "a.html")
    assert figures["micro_f1"] == round(200 * hits / both, 2) > 90 and figures["rows"] == len(test)
    assert all(a["label"] == (a["labels"][0]["label"] if a["labels"] else None) for a in answers)
    assert several.info()["rows"] == len(several.rows()) == 33
    assert "; " in (tmp_path / "out.csv").read_text()

    several.export(tmp_path / "export")
    assert_close(export.load(tmp_path / "export").predict(test), answers, 1e-3)
    file = saved(tmp_path, json.dumps(test), "test.json")
    assert cli.main(["evaluate", str(tmp_path / "several"), str(file)]) == 0
    assert f"Micro F1 {figures['micro_f1']:.2f}" in capsys.readouterr().out
    assert several.calibrate(tagged(TOPICS[:4], 9, 5), precision=90)["observed_precision"] >= 90
    with pytest.raises(UserError, match="--several-labels"):
        new("one").learn(test[5:])


def test_a_later_label_is_not_counted_absent_from_earlier_rows(several, tmp_path, capsys):
    unchecked = [
        {**row, "text": f"{row['text']} topice topice topice"} for row in tagged(TOPICS[:4])
    ]
    several.learn(unchecked)
    several.learn(tagged(["topice"], 6, seed=2))
    assert all("topice" in given(answer) for answer in several.predict(unchecked[:5]))
    test = saved(tmp_path, json.dumps(tagged(TOPICS[:5], seed=1)), "test.json")
    change = several.diff(test)
    assert change["classes"]["topice"]["f1_before"] == 0 < change["classes"]["topice"]["change"]
    assert cli.main(["diff", str(tmp_path / "several"), str(test)]) == 0
    assert "macro F1" in capsys.readouterr().out


def test_a_label_from_its_own_rows_alone_is_not_given_to_everything(several):
    with pytest.warns(DataWarning, match="No taught row is known to lack 'topice'"):
        several.learn([(text, ["topice"]) for text, _ in text_rows(["topice"], 20)])
    others = several.predict(tagged(TOPICS[:4], 2, seed=1))
    assert sum("topice" in given(answer) for answer in others) <= len(others) / 4
    assert "topice" in given(several.predict(text_rows(["topice"], seed=1))[0])


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_labels_are_audited_mended_and_forgotten(several, tmp_path, name):
    test = tagged(TOPICS[:4], 1, seed=1)
    before, row = several.predict(test), tagged(TOPICS[:4])[5]
    several.relabel([{**row, "labels": ["topicc"]}])
    first = several.audit(output=tmp_path / name)[0]
    assert (first["text"], first["label"]) == (row["text"], "topicc")
    assert first["suggested"] == "topica; topicb"
    assert not several.relabel(tmp_path / name)["changed"]
    several.relabel([(first["text"], first["suggested"])])
    assert_close(several.predict(test), before, 1e-3)
    with pytest.raises(UserError, match="never taught"):
        several.relabel(test)

    assert len(several.suggest(test, count=3)) == 3
    several.rename("topica", "first")
    several.forget("topicb")
    assert several.forget(rows=[row["text"]])["rows"] == 32
    assert given(several.predict(test[5:6])[0]) == ["first"]


def test_the_estimator_takes_lists_or_a_table_of_labels(encoder):
    texts, lists = zip(*(row.values() for row in tagged(TOPICS[:3])), strict=True)
    wanted = np.array([[topic in labels for topic in TOPICS[:3]] for labels in lists], int)
    for y in (lists, wanted):
        fitted = Classifier(encoder, several_labels=True).fit(texts, y)
        assert (pickle.loads(pickle.dumps(fitted)).predict(texts) == wanted).mean() > 0.95


def test_a_label_that_holds_a_separator_stays_whole_once_it_is_known(new, tmp_path):
    model = new("described")
    model.describe(["a, b", "c"], several_labels=True)
    model.learn(saved(tmp_path, table([("worda", "a, b"), ("wordb", "c, d")])))
    assert model.info()["classes"] == {"a, b": 1, "c": 1, "d": 1}
