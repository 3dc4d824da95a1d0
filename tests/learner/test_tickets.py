"""Real tickets: e-mails, and rows with several labels."""

import itertools
import json
import pickle

import numpy as np
import pytest

from cl_jax import DataWarning, Learner, UserError, cli
from cl_jax.data import readers
from cl_jax.runtime import export, mail, passages
from cl_jax.runtime.records import parsing
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.sklearn import Classifier
from tests.data.test_readers import saved, table
from tests.helpers import FILLER, TOPICS, assert_close, text_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*one edit")
ASKED = "Where is my card?"
OLD = "Your loan is approved."


@pytest.mark.parametrize(
    "text",
    [
        f"Hi,\n{ASKED}\n\nOn 3 May 2024 at 10:02, Bo wrote:\n> {OLD}",
        f"Am 03.05.24 um 10:02 schrieb Bo:\n> {OLD}\n\n{ASKED}",
        f"{ASKED}\n-- \nAnn Lee\nCards Ltd\n\nLe 3 mai, <bo@example.org> a écrit :\n\n{OLD}",
        f"Where is\nmy card?\r\n-----\r\nVon: bo@example.org\r\nAn: a@example.org\r\n\r\n{OLD}",
        f"<style>p {{}}</style><p>Where is <b>my</b>\ncard&#63;</p><blockquote>{OLD}</blockquote>",
    ],
    ids=range(5),
)
def test_an_email_is_cut_by_its_layout(text):
    letter = mail.read(text)
    assert (letter.own, letter.quoted) == ([ASKED], [OLD])


@pytest.mark.parametrize(
    "line",
    [
        "My 2024 invoice shows 19.99 twice:",
        "Please change my address to ann@example.org for these orders:",
        "****1234 was charged twice.",
        "Email: ann@example.org\nMessage: My card was stolen.",
    ],
)
def test_a_request_is_not_taken_for_layout(line):
    assert line.splitlines()[-1] in mail.read(f"Hi,\n{line}\n\nAnn").own


def test_a_plain_text_is_one_passage():
    for text in ("is 3 < 5 > 2?", "Amount: 20\nDate: 3 May 2024", "?!"):
        assert mail.read(text) == mail.Letter(text)


def wrapped(text, other="topicd topicd topicd"):
    return f"wordb,\n\n{text}\n\n-- \ntopicc topicc\n\n> {other}"


def raw_scores(model, rows):
    return model._folder.pipeline().assess(parsing.of_objects(rows, "row")).scores


def test_a_model_of_emails_learns_and_answers_from_the_request(new, tmp_path):
    rows, test = text_rows(TOPICS[:4]), text_rows(TOPICS[:3], seed=3)
    mails = [(wrapped(text), label) for text, label in rows]
    model, bare = new("mails"), new("bare")
    model.learn(mails, email=True, keep_rows=True)
    bare.learn(rows)
    asked = [wrapped(text) for text, _ in test]
    np.testing.assert_allclose(raw_scores(model, asked), raw_scores(bare, test), atol=1e-3)
    assert model.predict([f"> {test[0][0]}"], abstain=False)[0]["label"] == "topica"
    evidence = model.predict(asked[:1], explain=True)[0]["evidence"]
    assert evidence["passages"][0]["text"] == test[0][0]
    np.testing.assert_allclose(raw_scores(bare, asked), raw_scores(bare, test), atol=1e-3)
    with pytest.raises(UserError, match="started without --email"):
        bare.learn(mails, email=True)

    assert not model.audit()
    Learner(tmp_path / "mails").forget(rows=[mails[0][0]])
    bare.forget(rows=[rows[0][0]])
    model.export(tmp_path / "export")
    np.testing.assert_allclose(raw_scores(model, asked), raw_scores(bare, test), atol=1e-3)
    assert_close(export.load(tmp_path / "export").predict(asked), model.predict(asked), 1e-3)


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


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Re: order 1\nHi,\n\nPlease stop it.\n\nThanks,\nAnn Lee", "Re: order 1 Please stop it."),
        ("Where is it?\nThanks,\nAnn", "Where is it?"),
        ("Hi,\nIt broke.\nStill,\nI was charged twice.", "It broke. Still, I was charged twice."),
        ("Cancel my order please,\nJohn", "Cancel my order please, John"),
        ("On 2024-05-03 10:02 I got this:\nDeclined", "On 2024-05-03 10:02 I got this: Declined"),
        ("The <br> tag fails if x<y here", "The tag fails if x<y here"),
        ("<p>Lost</p><![end if]--><table><td>my</td><td>card</td></table>", "Lost my card"),
    ],
    ids=range(7),
)
def test_a_message_loses_only_its_wrapping(text, message):
    assert " ".join(mail.read(text).message.split()) == message


def test_a_request_beats_thanks_even_where_that_is_a_class(new, monkeypatch):
    (request, _), (thanks, _) = text_rows(TOPICS[:2], 1, seed=4)[0], text_rows(["topicb"])[0]
    monkeypatch.setattr(passages, "COURTESIES", [thanks])
    model = new("polite", text_rows(TOPICS[:3]))
    answers = model.predict([f"{request}\n\n{thanks}", f"{thanks}\n\n> {request}"])
    assert [answer["label"] for answer in answers] == ["topica", "topicb"]
