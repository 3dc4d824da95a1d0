"""Mending a model: replacing and removing rows, dry runs, and the list of labels."""

import json
import shutil

import numpy as np
import openpyxl
import pytest

from cl_jax import DataWarning, Learner, UserError, cli
from cl_jax.learner.quality import topics
from cl_jax.runtime.vectors import unit
from tests.data.test_readers import saved, table
from tests.helpers import TOPICS, pair_rows, text_rows
from tests.learner.test_learner import TEST, assert_alike

ROWS = text_rows(TOPICS[:4])


def test_replace_moves_taught_rows_and_adds_new_ones(model, new):
    changes = [(ROWS[0][0], "topicb"), ROWS[1], *text_rows(["topice"])]
    outcome = model.learn(changes, replace=True)
    assert outcome["added_classes"] == ["topice"] and "rows moved 1" in outcome["action"]
    assert_alike(model, new("direct", ROWS[2:] + changes))
    assert not model.learn(changes, replace=True)["changed"]


def test_forgotten_rows_leave_no_trace_after_a_prune(new, tmp_path, capsys):
    secret, stray = "topica wordt wordt words", "topicp wordt words"
    model = new("kept")
    model.learn([*ROWS, (secret, "topica"), (stray, "oos")], keep_rows=True, none="oos")
    assert cli.main(["rows", str(tmp_path / "kept"), "--label", "topica"]) == 0
    listed = [json.loads(line)["text"] for line in capsys.readouterr().out.splitlines()]
    assert sorted(listed) == sorted([secret, *(text for text, _ in ROWS[:5])])
    assert model.rows(label="oos") == [{"text": stray, "label": "oos", "in_scope": False}]

    file = saved(tmp_path, f"{secret}\n{stray}\nworda\n", "gone.txt")
    assert cli.main(["forget", str(tmp_path / "kept"), "--rows", str(file)]) == 0
    assert "not taught: 1" in capsys.readouterr().err
    assert_alike(model, new("direct", ROWS))
    model.prune()
    stored = b"".join(p.read_bytes() for p in (tmp_path / "kept").rglob("*") if p.is_file())
    assert ROWS[0][0].encode() in stored
    assert secret.encode() not in stored and stray.encode() not in stored


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["learn", "new.csv"], "New class: fresh.\nA dry run, which saved nothing"),
        (["relabel", "topica", "topicb"], "Removed class: topica."),
        (["forget", "topica", "topicb"], "would have 2 classes from 10 rows"),
        (["describe", "new.csv"], "New class: fresh."),
    ],
)
def test_a_dry_run_says_what_would_change(model, tmp_path, monkeypatch, capsys, words, said):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, table([("worda", "fresh")]), "new.csv")
    before = model.info()
    assert cli.main([words[0], "model", "--dry-run", *words[1:]]) == 0
    assert said in capsys.readouterr().out and model.info() == before


def test_a_dry_run_makes_no_model(new, tmp_path):
    assert new("none").learn(ROWS, dry_run=True)["would_change"]
    assert not (tmp_path / "none").exists()


def test_a_former_name_or_its_typo_is_noticed(model):
    model.rename("topica", "first")
    for label in ("topica", "topcia"):
        with pytest.warns(DataWarning, match=f"{label}.* a former name of 'first'"):
            model.learn([("worda", label)], dry_run=True)


def test_a_closed_list_refuses_other_labels(model):
    model.describe([*TOPICS[:4], "topice"], closed=True)
    for teach in (model.learn, model.relabel):
        with pytest.raises(UserError, match=r"record 1: .*closed.*Did you mean 'topice'"):
            teach([(ROWS[0][0], "topicee")])
    assert model.learn(text_rows(["topice"]))["rows"] == 25
    model.describe(["topica"], closed=False)
    assert model.learn([("worda", "anything")])["classes"] == 6


@pytest.mark.filterwarnings("ignore:.*(one edit|not yet calibrated)")
def test_classes_answer_from_descriptions_and_then_from_rows(new, tmp_path):
    model, codes = new("described"), dict(zip(TOPICS, ("q1", "q2", "q3", "q4"), strict=False))
    listing = table([(code, f"{t} " * 6) for t, code in codes.items()], ("Label", "Description"))
    assert model.describe(saved(tmp_path, listing))["added_classes"] == list(codes.values())
    test = [(text, codes[label]) for text, label in TEST[:16]]
    with pytest.warns(DataWarning, match="not yet calibrated"):
        assert model.evaluate(test)["accuracy"] >= 75
    pool = [text for text, _ in text_rows(TOPICS[:4], 15, seed=4)]
    assert len(model.suggest(pool, count=3)) == 3
    assert model.describe(list(codes.values()), unlabelled=pool)["changed"]
    assert model.evaluate(test)["accuracy"] >= 90

    model.learn([(text, codes[label]) for text, label in ROWS[:10]])
    model.forget(rows=[text for text, _ in ROWS[5:10]])
    assert model.info()["classes"] == {"q1": 5, "q2": 0, "q3": 0, "q4": 0}
    assert model.info()["class_details"]["q2"]["description"].startswith("topicb")
    assert Learner(tmp_path / "described").evaluate(test, abstain=False)["accuracy"] >= 75


@pytest.mark.filterwarnings("ignore:.*(one edit|not yet calibrated)")
def test_relations_take_descriptions_and_a_method_without_names_does_not(encoder, tmp_path):
    model = Learner(tmp_path / "pairs", encoder=encoder)
    model.describe({"topica": "worda", "topicb": None}, relations=True)
    assert model.predict(pair_rows(["topica"]))[0]["label"] in TOPICS[:2]
    old = Learner(
        shutil.copytree("tests/saved/agckd", tmp_path / "old"), encoder="tests/saved/encoder"
    )
    with pytest.raises(UserError, match="agckd cannot answer from a name alone"):
        old.describe(["new"])


def test_a_workbook_is_ready_to_label_and_keeps_the_users_columns(model, tmp_path):
    rows = [(n, text, "old", "=Jo") for n, (text, _) in enumerate(TEST)]
    pool = saved(tmp_path, table(rows, ("id", "message", "category", "agent")))
    (first, *_) = model.suggest(pool, count=4, output=(path := tmp_path / "a.xlsx"))
    book = openpyxl.load_workbook(path)
    sheet = book["rows"]
    cells = dict(zip(*list(sheet.values)[:2], strict=True))
    assert list(cells)[:5] == ["id", "text", "label", "suggested", "score"]
    assert (cells["input_category"], cells["agent"]) == ("old", "=Jo")
    assert [cells["second_guess"], cells["third_guess"]] == first["other_guesses"]
    assert sheet.freeze_panes == "A2" and sheet.column_dimensions["B"].width > 30
    (rule,) = sheet.data_validations.dataValidation
    listing, span = rule.formula1.split("!")
    assert "C5" in rule.sqref and [row[0].value for row in book[listing][span]] == TOPICS[:4]
    sheet["C2"] = "topica"
    book.save(path)
    with pytest.warns(DataWarning, match="3 rows are left without a label") as said:
        assert model.learn(path)["rows"] == 21
    assert len(said) == 1

    model.audit(ROWS, output=path)
    assert "margin, not a probability" in str(list(openpyxl.load_workbook(path)["about"].values))
    (answer, *_) = model.predict(pool, top_k=2, output=path)
    cells = dict(zip(*list(openpyxl.load_workbook(path)["rows"].values)[:2], strict=True))
    assert {"label": cells["guess_2"], "score": cells["chance_2"]} == answer["top"][1]


def test_a_tight_group_of_unsure_rows_is_a_topic_and_a_sure_one_is_not():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(150, 200))
    points[:30] += rng.normal(size=200)
    points[30:60] += rng.normal(size=200)
    (topic,) = topics.near_classes(unit(points), np.repeat([0.4, 0.9, 0.4], [30, 30, 90]))
    assert sorted(topic.rows) == list(range(30))


def test_predict_can_go_past_bad_rows(base, tmp_path, capsys):
    rows = [
        {"text": "topica"},
        {"id": 7, "text": {"a": 1}},
        {"text": "<e1>a</e1> <e2>b</e2>"},
        "topicb",
    ]
    file = saved(tmp_path, "".join(json.dumps(row) + "\n" for row in rows), "a.jsonl")
    words = ["predict", str(base._folder.store.folder), str(file), "--no-abstain"]
    assert cli.main(words) == 2 and len(capsys.readouterr().out.splitlines()) == 1
    assert cli.main([*words, "--keep-going"]) == 0
    out, err = capsys.readouterr()
    answers = list(map(json.loads, out.splitlines()))
    assert [answer["label"] for answer in answers] == ["topica", None, None, "topicb"]
    assert answers[1]["id"] == "7" and "line 3: this model reads plain" in answers[2]["reason"]
    assert "2 rows could not be read" in err


def test_the_evidence_is_for_the_label_that_was_given(new):
    model = new("kept")
    model.learn(ROWS, keep_rows=True)
    (answer,) = model.predict(["worda topicc wordb topicc topicc"], explain=True, abstain=False)
    evidence = answer["evidence"]
    assert answer["label"] == evidence["label"] == evidence["passages"][0]["text"] == "topicc"
    assert [row["label"] for row in evidence["rows"]] == ["topicc"] * 3


def test_a_model_joins_the_columns_that_it_was_taught_from(new):
    model, columns = new("joined"), ["subject", "body"]
    model.learn([{"subject": t, "body": "worda", "label": c} for t, c in ROWS], text_column=columns)
    row = {"subject": ROWS[7][0], "body": "worda"}
    assert (
        model.predict([row]) == model.predict([f"{ROWS[7][0]}\nworda"]) != model.predict(["worda"])
    )
