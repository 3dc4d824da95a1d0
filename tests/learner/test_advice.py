"""The weekly routine: answers in a table, and advice on what to mend and to label."""

import csv
import json
import shutil
import warnings

import openpyxl
import pytest

from cl_jax import DataWarning, Learner, UserError, cli
from tests.data.test_readers import saved, table
from tests.helpers import TOPICS, pair_rows, text_rows

RIGHT = text_rows(TOPICS[:4], 8)
WRONG = [(f"={RIGHT[0][0]}", "topicb"), (RIGHT[20][0], "topicd")]
TAUGHT = [*WRONG, *RIGHT[1:20], *RIGHT[21:]]


@pytest.fixture(scope="module")
def base(encoder, tmp_path_factory):
    learner = Learner(tmp_path_factory.mktemp("base") / "model", encoder=encoder)
    learner.learn(TAUGHT, keep_rows=True)
    return learner


@pytest.fixture
def model(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    learner = Learner(shutil.copytree(base._folder.store.folder, tmp_path / "model"))
    learner._folder.encoders = list(base._folder.encoders)
    return learner


def cells(name):
    if name.endswith(".xlsx"):
        rows = list(openpyxl.load_workbook(name).active)
        assert not [cell for row in rows for cell in row if cell.data_type == "f"]
        return [[cell.value for cell in row] for row in rows]
    with open(name, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def fill_in(name, label_of):
    """Edits the `label` column, as a person would."""
    if name.endswith(".xlsx"):
        book = openpyxl.load_workbook(name)
        for text, label, suggested, *_ in list(book.active)[1:]:
            label.value = label_of(text.value, suggested.value)
        return book.save(name)
    header, *rows = cells(name)
    with open(name, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for text, _, suggested, *rest in rows:
            writer.writerow([text, label_of(text, suggested), suggested, *rest])


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_the_audit_puts_wrong_labels_first_and_its_file_mends_them(model, name):
    doubts = model.audit(output=name)
    assert {(row["text"], row["label"]) for row in doubts[:2]} == set(WRONG)
    fill_in(name, lambda text, suggested: suggested)
    model.relabel(name)
    assert model.info()["classes"] == dict.fromkeys(TOPICS[:4], 8) and not model.audit()


def test_without_kept_rows_the_texts_must_be_named(model, encoder):
    plain = Learner("plain", encoder=encoder)
    plain._folder.encoders = list(model._folder.encoders)
    plain.learn(TAUGHT)
    for act in (
        plain.audit,
        plain.rows,
        lambda: plain.learn(RIGHT, keep_rows=True),
    ):
        with pytest.raises(UserError, match="--keep-rows"):
            act()
    assert not plain._folder.store.read(plain._folder.store.find())["kept"].size
    with pytest.warns(DataWarning, match="never taught, and are left out: 1"):
        assert plain.audit([*TAUGHT, ("worda", "topica")]) == model.audit()


def test_classes_that_overlap_are_named(model):
    model.learn([(text, "twin") for text, _ in text_rows(["topica"], 8, seed=3)])
    with pytest.warns(DataWarning, match="The classes 'topica' and 'twin' overlap") as said:
        model.audit()
    assert len(said) == 1


def test_kept_rows_follow_edits_and_explain_answers(model):
    model.rename("topica", "first")
    model.forget("topicd")
    answers = model.predict([RIGHT[1][0], RIGHT[-1][0]], explain=True)
    assert answers[0]["nearest"][0] == {"text": RIGHT[1][0], "label": "first", "similarity": 1}
    assert [own["label"] for own in answers[0]["nearest"][:2]] == ["first"] * 2
    assert b"topicd" not in bytes(model._folder.store.read(model._folder.store.find())["kept"])


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_suggest_prefers_close_calls_and_its_file_teaches(model, name):
    model.learn([(text, "twin") for text, _ in text_rows(["topicc"], 8, seed=3)])
    easy, close, strange = (
        [text for text, _ in text_rows(own, 6, seed=2)]
        for own in (TOPICS[:2], ["topicc"], ["topicj"])
    )
    copies = [" ".join(text.split()[::-1]) for text in close]
    pool = [*easy, *strange, *close, *copies, "", *(text for text, _ in TAUGHT)]
    with pytest.warns(DataWarning, match="A possible new class.*topicj"):
        rows = model.suggest(pool, count=3, output=name)
    assert rows[0]["text"] in close + copies and not {row["text"] for row in rows} & set(strange)
    assert len({tuple(sorted(row["text"].split())) for row in rows}) == 3
    fill_in(name, lambda text, suggested: "" if text == rows[2]["text"] else suggested)
    with pytest.warns(DataWarning, match="1 row is left without a label"):
        assert model.learn(name)["rows"] == len(TAUGHT) + 8 + 2


def test_advice_on_entity_pairs_keeps_their_marks(encoder, tmp_path):
    rows, model = pair_rows(TOPICS[:3]), Learner(tmp_path / "model", encoder=encoder)
    model.learn([rows[0] | {"relation": "topicc"}, *rows[1:]], keep_rows=True)
    first = model.audit()[0]
    assert (first["text"], first["suggested"]) == (rows[0]["text"], "topica")


def test_predict_writes_the_users_table_back(model, tmp_path, capsys):
    rows = [("007", "=1+1", "a", "-1"), ("8", "", "b", "@x"), ("9", RIGHT[9][0], "c\x01", "")]
    saved(tmp_path, table(rows, ("id", "text", "score", "")), "in.csv")
    answers = model.predict("in.csv", abstain=False)
    assert answers[1] == {"id": "8", "label": None, "score": 0, "reason": "the text is empty"}
    for name in ("out.csv", "out.xlsx", "out.jsonl"):
        assert cli.main(["predict", "model", "in.csv", "--no-abstain", "--output", name]) == 0
        assert "'score' is written as 'input_score'" in capsys.readouterr().err
        assert model.predict(name, abstain=False) == answers
    header, first, second, third = cells("out.csv")
    assert header == ["id", "text", "input_score", "", "prediction", "score"]
    assert (first[:4], second) == (["007", "'=1+1", "a", "-1"], ["8", "", "b", "'@x", "", "0.0"])
    assert third[4:] == ["topicb", str(answers[2]["score"])]
    assert cells("out.xlsx")[1][:4] == list(rows[0])


def test_json_rows_keep_their_types_and_later_keys(model, tmp_path):
    rows = [{"text": "worda", "n": 1.5}, {"text": "wordb", "tags": [1, "x"]}]
    model.predict(saved(tmp_path, json.dumps(rows), "in.json"), output="out.jsonl", threshold=1)
    written = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [list(row.values())[:4] for row in written] == [
        ["worda", 1.5, None, None],
        ["wordb", None, [1, "x"], None],
    ]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("text,id\nworda,1\na,b,c\n", "out.csv", "line 3: 3 fields"),
        (f"text,note\nworda,{'x' * 40000}\n", "out.xlsx", "at most 32,767 characters"),
        ("text\nworda\n", "out.pdf", "must be a .csv"),
        ("text\nworda\n", "in.csv", "is the input too"),
    ],
    ids=range(4),
)
def test_a_failure_leaves_the_old_output(model, tmp_path, content, name, message):
    saved(tmp_path, "old", name)
    saved(tmp_path, content, "in.csv")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    with pytest.raises(UserError, match=message):
        model.predict("in.csv", output=name)
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir() if p.is_file()} == before


@pytest.mark.parametrize(
    ("labels", "notice"),
    [
        ([1, 1.0], "'1' and '1.0' are the same number"),
        (["True", True], "differ only in case"),
        (["topica#topicb"], "joins the labels 'topica' and 'topicb'"),
        (["0", "1", "0, 1"], "joins the labels '0' and '1'"),
        (["topcia"], "one edit from"),
        (["-1", "1", "A", "A-"], None),
        (["1-2", "12", "topica/other"], None),
    ],
)
def test_labels_that_deserve_a_notice(model, labels, notice):
    with warnings.catch_warnings(record=True, action="always") as said:
        model.learn([("worda " * (n + 1), label) for n, label in enumerate(labels)])
    assert [notice in str(own.message) for own in said] == [True] * bool(notice)


def test_the_commands_say_what_they_read_and_print_json_lines(model, tmp_path, capsys):
    saved(tmp_path, "Subject,Body,Topic\nworda,wordb,new\n", "a.csv")
    assert cli.main(["learn", "model", "a.csv", "--text-column=subject", "--text-column=body"]) == 0
    said = (
        "Read 1 row in 1 class as CSV: text from 'Subject', label from 'Topic', text 2 from 'Body'."
    )
    assert said in capsys.readouterr().out
    assert cli.main(["audit", "model"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[0]).keys() >= {
        "text",
        "label",
        "suggested",
    }
    saved(tmp_path, "Subject,Body\nwordc,wordd\n", "pool.csv")
    assert cli.main(["suggest", "model", "pool.csv", "--count", "1"]) == 0
    assert json.loads(capsys.readouterr().out)["text"] == "wordc\nwordd"
