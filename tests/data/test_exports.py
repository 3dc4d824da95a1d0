"""What labelling tools, data frames and spreadsheets export, and what only looks like it."""

import gzip
import json
import warnings

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt

from cl_jax import DataWarning, UserError
from cl_jax.data import readers
from cl_jax.runtime.records.columns import ReadOptions
from tests.data.test_readers import pairs, read, saved, table, texts

pytestmark = pytest.mark.filterwarnings(
    "error::cl_jax.DataWarning", "ignore:.*(different labels|not read. Rasa)"
)
ROWS = [
    ("My box is late, again", "post"),
    ("Who has my box now", "post"),
    ("You took the fee twice", "no"),
    ("Explain this odd fee", "no"),
]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])


def lines(make):
    return "".join(json.dumps(make(text, label)) + "\n" for text, label in ROWS)


def studio(text, *verdicts):
    results = ([{"from_name": "topic", "value": {"choices": own}}] for own in verdicts)
    return {"id": 1, "data": {"text": text}, "annotations": [{"result": own} for own in results]}


RASA = """version: "3.1"
nlu:
- intent: post
  examples: |
    - My [box](item) is late, again
    - Who has my [box]{"entity": "item"} now
- synonym: box
  examples: |
    - parcel
- intent: no
  examples:
  - text: You took the fee twice
  - text: Explain this odd fee
"""
FILES = {
    "Label Studio": json.dumps([studio(text, [label], [label]) for text, label in ROWS]),
    "doccano": lines(lambda text, label: {"id": 1, "text": text, "label": [label]}),
    "doccano, older": lines(lambda text, label: {"data": text, "label": [label]}),
    "Prodigy": lines(lambda text, label: {"text": text, "label": label, "answer": "accept"}),
    "Prodigy, choices": lines(
        lambda text, label: {"text": text, "accept": [label], "answer": "accept"}
    ),
    "spaCy": lines(
        lambda text, label: {"text": text, "cats": {"post": 0, "no": False, label: 1.0}}
    ),
    "spaCy, pairs": json.dumps([[text, {"cats": {label: 1}}] for text, label in ROWS]),
    "fastText": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
    "Rasa YAML": RASA,
    "a table without a header": "".join(f"{label}\t{text}\n" for text, label in ROWS),
    "a table without a header, ids": table(
        [(n, *row) for n, row in enumerate(ROWS[1:])], (9, *ROWS[0])
    ),
    "pandas' split JSON": FRAME.to_json(orient="split"),
    "lists of cells": FRAME.to_json(orient="values"),
    "lists of cells, one split": json.dumps({"train": ROWS}),
    "JSON, columns": FRAME.to_json(),
    "JSON, index": FRAME.to_json(orient="index"),
    "JSON, table": FRAME.to_json(orient="table"),
    "JSON, lists": json.dumps({"message": [t for t, _ in ROWS], "intent": [c for _, c in ROWS]}),
    "Parquet": FRAME.to_parquet(),
    "Parquet, gzip": gzip.compress(FRAME.to_parquet()),
    "CSV, gzip": gzip.compress(table(ROWS).encode("utf-16")),
}


@pytest.mark.parametrize("name", FILES)
def test_an_export_gives_its_rows_to_learn_and_to_predict(tmp_path, name):
    path, reading = saved(tmp_path, FILES[name], "a.tsv"), readers.Reading()
    found = readers.read(path, ReadOptions(), True, reading)
    assert [(record.text, record.label) for record in found] == ROWS
    assert reading.format == name.partition(",")[0]
    assert [record.text for record in read(path, labelled=False)] == [text for text, _ in ROWS]


@pytest.mark.parametrize(
    ("rows", "notice"),
    [
        ([{"text": "x", "label": "a", "answer": "reject"}] * 2, "2 rows are rejected"),
        ([{"text": "x", "label": "a", "answer": "ignore"}], "1 row is ignored"),
        ([{"text": "x", "label": []}], "1 row is without a label"),
        ([studio("x")], "1 row is without an annotation"),
    ],
)
def test_rows_that_a_tool_set_aside_are_not_taught_but_are_answered(tmp_path, rows, notice):
    path = saved(tmp_path, json.dumps([*rows, {"text": "kept", "label": "b"}]))
    with pytest.warns(DataWarning, match=f"{notice}, and left out; see .*item 1"):
        assert texts(path) == [("kept", "b")]
    assert len(read(path, labelled=False)) == len(rows) + 1


@pytest.mark.parametrize(
    ("content", "message", "cure"),
    [
        (
            json.dumps({"train": ROWS, "test": ROWS[:1]}),
            "splits train, test.*--split",
            {"split": "train"},
        ),
        (json.dumps({"a": ROWS, "b": ROWS}), "'a' does not hold.*--split", {"split": "a"}),
        (
            json.dumps({"Satz": [t for t, _ in ROWS], "Art": [c for _, c in ROWS]}),
            "'Art' does not hold.*--text-column and --label-column",
            {"text_column": "Satz", "label_column": "Art"},
        ),
        (
            table(ROWS, ("Satz", "Art")),
            "no text column",
            {"text_column": "Satz", "label_column": "Art"},
        ),
        (
            "".join(f"{label}\tweb\t{text}\n" for text, label in ROWS),
            "--format headerless",
            {"format": "headerless", "text_column": "3", "label_column": "1"},
        ),
    ],
)
def test_what_is_ambiguous_is_refused_with_a_flag_that_helps(tmp_path, content, message, cure):
    with pytest.raises(UserError, match=message):
        read(path := saved(tmp_path, content))
    assert texts(path, **cure) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps([studio("x", ["a"], ["b"])]), "item 1: the label is in dispute"),
        (json.dumps([studio("x", ["a", "b"])]), "multi-label"),
        ('{"text": "x", "cats": {"a": 1, "b": 1}}', "multi-label"),
        ('{"text": "x", "cats": {"a": 0.5}}', "none is 1"),
        ("__label__a __label__b x\n", "line 1: .*multi-label"),
        ("text,label\nx,\"['a', 'b']\"\n", "line 2: .*multi-label"),
        ("nlu:\n- intent: a\n  examples: |\n    - x\n    y\n", "line 5: an example must start"),
        ("nlu:\n- intent: [a\n", "line 3: invalid YAML"),
        (gzip.compress(table(ROWS).encode())[:-9], "damaged gzip"),
        (FRAME.to_parquet()[:-9], "not a Parquet file"),
        (b"\xd0\xcf\x11\xe0 torn", "not a workbook"),
        (
            '{"text":"a bb c","head":{"text":"bb","start":3,"end":6},"tail":"a","label":"r"}',
            "covers 'b c'",
        ),
        ('{"text":"a bb c","head":[3,6],"tail":"a","label":"r"}', "cuts a word"),
    ],
)
def test_a_faulty_export_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(saved(tmp_path, content))


def test_python_containers(tmp_path):
    hub = datasets.Dataset.from_pandas(FRAME).class_encode_column("label")
    hub.to_parquet(tmp_path / "a.parquet")
    parts = datasets.DatasetDict(train=hub, test=hub.select([0]))
    for source in (FRAME, FRAME.to_numpy(), (FRAME.text, FRAME.label), hub, tmp_path / "a.parquet"):
        assert texts(source) == ROWS
    assert texts(parts, split="train") == ROWS
    with pytest.raises(UserError, match="splits train, test"):
        read(parts)
    for source in (np.array(["a", ""]), np.array([["a"], [""]]), pd.Series(["a", pd.NA])):
        assert [record.text for record in read(source, labelled=False)] == ["a", ""]
    assert texts({"text": np.array(["a"]), "label": np.array([True])}) == [("a", "true")]


def test_several_text_columns_are_joined(tmp_path):
    path = saved(tmp_path, "subject,message,label\nFee,Too high,a\n,Late,b\n")
    options = ReadOptions.of({"text_column": ["Subject", "message"]})
    assert [r.text for r in readers.read(path, options, True)] == ["Fee\nToo high", "Late"]


def test_entity_columns_are_used_or_their_loss_is_noticed(tmp_path):
    row = "Ada met Bo", "Ada", "Bo", "met"
    assert pairs(
        saved(tmp_path, table([row], ("sentence", "head_text", "tail_text", "label")))
    ) == [row]
    with pytest.warns(DataWarning, match="plain texts, and 'who' and 'whom' are not used"):
        read(saved(tmp_path, table([row], ("sentence", "who", "whom", "label"))))


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Где моя посылка"),
        ("gbk", "我的包裹在哪里"),
        ("cp1252", "the café was shut"),
        ("utf-32", "é"),
    ],
)
def test_a_code_page_is_read_and_named(tmp_path, encoding, text):
    path = saved(tmp_path, table([(text, "b")]).encode(encoding))
    with warnings.catch_warnings(record=True, action="always") as said:
        assert texts(path)[-1] == (text, "b")
    assert len(said) == (encoding != "utf-32")


@pytest.mark.parametrize("place", [0, 2])
def test_a_plain_line_is_never_taken_for_a_header(tmp_path, place):
    own = ["Where is my box", "thanks, bye", "refund"]
    own.insert(place, "Question, about my bill")
    path = saved(tmp_path, "\n".join(own), "a.txt")
    with warnings.catch_warnings(record=True, action="always") as said:
        assert [record.text for record in read(path, labelled=False)] == own
    assert ["give --format csv" in str(notice.message) for notice in said] == [True] * (place == 0)


def test_an_empty_text_is_a_row_to_predict(tmp_path):
    for content in (
        'text\na\n""\n\ntext\n',
        "id,text\n1,a\n2,\n,\n3,text\n",
        '["a", null, "text"]',
    ):
        assert [r.text for r in read(saved(tmp_path, content), labelled=False)] == ["a", "", "text"]


def test_a_workbooks_label_is_what_its_cell_shows(tmp_path):
    cells = [(1.1, "General"), (1.1, "0.00"), (0.5, "0%"), (1234.5, '"$"#,##0'), (7, "000")]
    new, old = openpyxl.Workbook(), xlwt.Workbook()
    sheet, older = new.active, old.add_sheet("rows")
    for row in [("text", "label"), *(("x", value) for value, _ in cells), ("x", "both"), ("x",)]:
        sheet.append(row)
    for number, (value, layout) in enumerate([("label", "General"), *cells]):
        sheet.cell(number + 1, 2).number_format = layout
        older.write(number, 1, value, xlwt.easyxf(num_format_str=layout))
    for number in range(8):
        older.write(number, 0, "x" if number else "text")
    sheet.merge_cells("B7:B8")
    older.write_merge(6, 7, 1, 1, "both")
    for book, name in ((new, "a.xlsx"), (old, "a.xls")):
        book.save(tmp_path / name)
        expected = ["1.1", "1.10", "50%", "$1,235", "007", "both", "both"]
        assert [label for _, label in texts(tmp_path / name)] == expected
    sheet.append(['=UPPER("x")', '=LOWER("X")'])
    new.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match="row 9: the text is a formula with no saved value"):
        read(tmp_path / "a.xlsx", labelled=False)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("name", ["a.ods", "a.xlsx"])
def test_a_workbook_with_merged_labels_or_without_a_header(tmp_path, name, header):
    if header:  # pandas merges the repeats of an outer index.
        FRAME.set_index(["label", "text"]).assign(n=1).to_excel(tmp_path / name)
    else:
        FRAME.to_excel(tmp_path / name, header=False, index=False)
    assert texts(tmp_path / name) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "one\ntext\ntwo", None),
        ("a.txt", "one\ntwo\nsubject, message\nQuestion, id\nthree", None),
        ("a.txt", "hello,question\none\ntwo", None),
        ("a", "Created At,Message\n1,one\n2,two", ["one", "two"]),
        ("a.csv", "Exported by,Ann\nid,text\n1,one\n2,two", ["one", "two"]),
        ("a.csv", 'text,"Notes\n(if any)"\none,\ntwo,x', ["one", "two"]),
        (
            "a.csv",
            '"a long\none",x\nand another,x\nand one more,x',
            ["a long\none", "and another", "and one more"],
        ),
        ("a.json", '{"message": "OK", "data": [{"text": "one"}, {"text": "two"}]}', ["one", "two"]),
        ("a.json", '{"id": ["a", "b"], "message": ["first", "second"]}', ["first", "second"]),
        (
            "a.json",
            '{"question": ["one", "two"], "topic": ["six", "ten"]}',
            ["one", "two", "six", "ten"],
        ),
        ("a.json", '[{"id": 1, "data": {"text": "one"}}]', ["one"]),
        ("a.jsonl", '"one"\n"two"', ["one", "two"]),
        ("a.jsonl", '["the first", "a"]\n["the second", "a"]', ["the first", "the second"]),
    ],
)
def test_each_row_is_answered_once(tmp_path, name, content, expected):
    with warnings.catch_warnings(action="error" if expected else "ignore", category=DataWarning):
        found = [record.text for record in read(saved(tmp_path, content, name), labelled=False)]
    assert found == (expected or content.splitlines())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table(ROWS, ("Please describe your trouble", "Kind")), "no text column"),
        ("Hi, where is my box\nHi, my bill is wrong\nHi, stop it all", "no text column"),
        ('{"tickets": [{"message": "x", "team": "a"}]}', "--label-column"),
        (table([("x", '{"choices": ["a", "b"]}')]), "multi-label"),
    ],
)
def test_what_only_looks_labelled_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(saved(tmp_path, content))


def test_a_folder_of_splits_and_a_banner_across_a_sheet(tmp_path):
    for split in ("train", "test"):
        (tmp_path / split / "a").mkdir(parents=True)
        saved(tmp_path / split / "a", split, "1.txt")
    with pytest.raises(UserError, match="--split"):
        read(tmp_path)
    assert texts(tmp_path, split="train") == [("train", "a")]
    sheet = (book := openpyxl.Workbook()).active
    for row in (("text", "label"), ("x", "a", "a note"), ("January",)):
        sheet.append(row)
    sheet.merge_cells("A3:B3")
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", labelled=False)[0].cells()[-1] == ("", "a note")
    with pytest.raises(UserError, match="row 3: the label is empty"):
        read(tmp_path / "a.xlsx")
