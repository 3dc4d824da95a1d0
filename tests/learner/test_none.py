import pytest

from cl_jax import DataWarning, UserError
from cl_jax.learner.kinds.kind import Judged
from cl_jax.learner.quality import evaluation
from cl_jax.learner.quality.judged import JudgedRow
from cl_jax.runtime.records.record import Record
from tests.helpers import TOPICS, assert_close, text_rows

CLASSES, TEST = text_rows(TOPICS[:4]), text_rows(TOPICS[:4], 4, seed=1)


def near(topic, seed=0):
    """Rows that are a taught class's, with one more word said three times."""
    return [(f"{t} {topic} {topic} {topic}", "oos") for t, _ in text_rows(TOPICS[:2], 6, seed + 2)]


def labels(model, rows):
    return [answer["label"] for answer in model.predict(rows)]


def test_rows_like_the_none_rows_are_refused_and_that_counts_as_right(model):
    strays = near("topicm", 1) + near("topicn", 1)
    accepted = sum(map(bool, labels(model, strays)))
    outcome = model.learn(near("topicm") + near("topicn"), none="oos")
    assert (outcome["classes"], outcome["rows"], model.info()["none"]["rows"]) == (4, 20, 24)
    assert accepted >= 12 and sum(map(bool, labels(model, strays))) <= accepted // 2
    found, change = model.evaluate(TEST + strays), model.diff(TEST + strays)
    assert found["recall"] >= 80 and found["classes"]["oos"]["correct"] >= 16
    assert change["f1_before"] < change["f1_after"] == found["f1"]
    assert change["accuracy_after"] == found["accuracy"]

    assert not model.learn(near("topicm") + near("topicn"))["changed"]  # It remembers the label.
    usual = sum(answer["score"] for answer in model.predict(strays))
    model.learn(near("topicm"), none_share=0.9)
    assert sum(answer["score"] for answer in model.predict(strays)) < usual


def test_a_later_class_wins_over_none_rows_that_it_resembles(model):
    model.learn([(text, "oos") for text, _ in text_rows(["topick", "topicl"], 15, 5)], none="oos")
    later = text_rows(["topick"], 6, seed=1)
    assert not any(labels(model, later))
    model.learn(text_rows(["topick"]))
    assert labels(model, later).count("topick") >= 5
    assert not any(labels(model, text_rows(["topicl"], 6, seed=1)))


def test_the_flag_is_suggested_and_turns_a_class_into_none(model, base, new):
    strays = [(text, "Other") for text, _ in near("topicm")]
    with pytest.warns(DataWarning, match="give --none Other"):
        assert model.learn(strays)["classes"] == 5
    with pytest.warns(DataWarning, match="'Other' was a class"):
        assert model.learn(strays, none="Other")["classes"] == 4
    direct = new("direct")
    direct.learn(CLASSES + strays, none="Other")
    assert_close(model.predict(TEST), direct.predict(TEST), 2e-3)
    model.forget("Other")
    assert model.predict(TEST) == base.predict(TEST)


def test_rows_move_into_and_out_of_none(model):
    model.learn(strays := near("topicm"), none="oos")
    model.relabel([(CLASSES[0][0], "oos"), (strays[0][0], "topicb")])
    info = model.info()
    assert (info["classes"]["topica"], info["classes"]["topicb"], info["none"]["rows"]) == (
        4,
        6,
        12,
    )
    with pytest.warns(DataWarning, match="is taught as 'topicb', and stays so"):
        model.learn(strays[:1])
    assert model.info()["classes"] == info["classes"] and model.info()["none"] == info["none"]


def test_none_rows_alone_make_no_model(new):
    with pytest.raises(UserError, match="at least one class"):
        new().learn(near("topicm"), none="oos")


def test_an_unrelated_class_turns_no_right_answer_into_an_abstention(model):
    model.learn(text_rows(["topicp"]))
    assert not [flip for flip in model.diff(TEST)["flipped"] if flip["change"] == "broke"]


def scored(rows, marks=()):
    def judged(gold, given):
        unit = Judged(None if gold in marks else gold, given, 1.0)
        return JudgedRow(Record("", None, gold, None, ""), [unit], gold)

    return evaluation.evaluation([judged(*row) for row in rows], (), marks)


def test_precision_and_recall_leave_none_out():
    rows = [("a", "a"), ("a", "a"), ("a", None), ("b", "a"), ("x", None), ("x", "b"), ("x", "b")]
    found = scored(rows, ["x"])
    assert [found[key] for key in ("correct", "precision", "recall", "f1")] == [3, 40, 50, 44.44]
    assert "f1" not in scored(rows) and scored(rows)["correct"] == 2


def test_semevals_score_joins_directions_and_leaves_other_out():
    a, b, c = "A(e1,e2)", "A(e2,e1)", "C(e1,e2)"
    rows = [(a, a), (b, a), (b, b), (c, c), ("Other", c), ("Other", None)]
    assert scored(rows)["semeval_f1"] == round(100 * (2 * 2 / (3 + 3) + 2 * 1 / (1 + 2)) / 2, 2)
