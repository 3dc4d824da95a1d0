"""A threshold for a precision, and the figures and pages that show it."""

import json

import pytest

from cl_jax import DataWarning, UserError, cli
from cl_jax.runtime import export
from tests.data.test_readers import saved, table
from tests.helpers import TOPICS, text_rows

# The model knows four of these five topics.
CHECKED = list(dict(text_rows(TOPICS[:5], 40, seed=7)).items())
TEST = text_rows(TOPICS[:5], 40, seed=8)


def test_the_threshold_is_stored_used_and_needs_renewing(model, tmp_path, capsys):
    scores = [answer["score"] for answer in model.predict(TEST)]
    path, file = tmp_path / "model", saved(tmp_path, table(CHECKED))
    assert cli.main(["calibrate", str(path), str(file), "--precision", "95", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    threshold = result["threshold"]
    assert result["version"] == 2 and result["observed_precision"] >= 95
    assert model.evaluate(file)["coverage"] == result["coverage"] > 50
    answers = model.predict(TEST)
    assert [answer["score"] for answer in answers] == scores
    assert [bool(answer["label"]) for answer in answers] == [s >= threshold for s in scores]
    assert (
        model.evaluate(TEST)["precision"] >= 95 > model.evaluate(TEST, abstain=False)["precision"]
    )
    model.export(tmp_path / "export")
    assert export.load(tmp_path / "export").threshold == threshold
    assert not model.calibrate(file)["changed"]

    with pytest.warns(DataWarning, match="precision of 95%.* needs renewing"):
        model.learn(text_rows(["topicf"]))
    assert model.info()["calibration"]["threshold"] == threshold
    assert cli.main(["info", str(path)]) == 0 and "needs renewing" in capsys.readouterr().out
    assert model.calibrate(threshold=0.75)["threshold"] == model.info()["promise"]["threshold"]
    assert model.calibrate(reset=True)["threshold"] <= 0.3 and model.info()["promise"] is None


@pytest.mark.filterwarnings("ignore:.*cannot test it")
@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (CHECKED[:30], {}, "has 30 rows .* needs at least 45"),
        (text_rows(TOPICS[:4]) * 3, {}, "has 0 rows that the model was not taught"),
        ([(text, "topica") for text, _ in CHECKED], {}, "No threshold shows a precision of 95%"),
        (CHECKED, {"precision": 0.95}, "in percent"),
        (CHECKED, {"threshold": 0.5}, "Give one of"),
    ],
    ids=range(5),
)
def test_a_promise_that_cannot_be_made_is_refused(model, rows, options, message):
    with pytest.raises(UserError, match=message):
        model.calibrate(rows, **options)
    assert model.info()["version"] == 1


def test_coverage_and_precision_have_intervals_and_a_page(model, tmp_path):
    hostile = [(f"{text} <script>", "<b>odd</b>") for text, _ in TEST[:3]]
    figures = model.evaluate(TEST + hostile, html=tmp_path / "a.html")
    answered = figures["rows"] - figures["abstained"]
    assert figures["coverage"] == round(100 * answered / figures["rows"], 2)
    assert figures["precision"] == round(100 * figures["correct"] / answered, 2)
    for key in ("coverage", "precision"):
        assert figures[f"{key}_interval"][0] < figures[key] < figures[f"{key}_interval"][1]
    model.learn([(text, "<i>thief") for text, _ in TEST[:9]])
    assert model.diff(TEST + hostile, html=tmp_path / "b.html")["broke"]
    for name, label in (("a.html", "&lt;b&gt;odd"), ("b.html", "&lt;i&gt;thief")):
        page = (tmp_path / name).read_text("utf-8")
        assert label in page and "<script" not in page and page.count("<svg") == 2
    assert f"{figures['precision']:.1f}%" in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize("file_is_renamed", [False, True])
def test_diff_follows_renames_and_merges(model, file_is_renamed):
    rows = TEST[:160]
    model.rename("topica", "interim")
    model.rename("interim", "first")
    model.rename("topicb", "topicc")
    figures = model.diff(rows, before=1, abstain=False)
    assert figures["renamed"] == {"topica": "first", "topicb": "topicc"}
    assert {line["status"] for line in figures["classes"].values()} == {"kept"}
    assert figures["classes"]["topicc"]["rows"] == 80 and figures["classes"]["first"]["broke"] <= 1

    model.learn([(text, "thief") for text, _ in rows[:5]])
    model.learn([(text, "first") for text, _ in text_rows(["topicf"], 20)])
    renamed = [(text, "first" if label == "topica" else label) for text, label in rows]
    drop = model.diff(renamed if file_is_renamed else rows, before=1, abstain=False)["classes"][
        "first"
    ]
    assert drop["status"] == "kept" and drop["change"] < -20
