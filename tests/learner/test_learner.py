import json
import shutil

import chex
import numpy as np
import pytest

from cl_jax import DataWarning, Learner, UserError
from cl_jax.learner.kinds.one_label.heads import TableHead
from tests.helpers import FILLER, TOPICS, assert_close, pair_rows, quick_first, text_rows

TEST = text_rows(TOPICS[:6], 4, seed=1)


def answers(learner, rows=TEST):
    return learner.predict(rows, top_k=3)


def assert_alike(first, second):
    for ours, theirs in zip(answers(first), answers(second), strict=True):
        assert ours["top"][0]["label"] == theirs["top"][0]["label"]
        assert ours["score"] == pytest.approx(theirs["score"], abs=2e-3)


def test_it_learns_and_abstains_on_what_it_was_not_taught(model):
    figures = model.evaluate(TEST)
    assert figures["accuracy_on_taught"] >= 75 and figures["untaught_rows"] == 8
    assert sum(figures["classes"][label]["abstained"] for label in TOPICS[4:6]) >= 5
    always = model.evaluate(TEST, abstain=False)
    assert always["abstained"] == 0
    assert (always["accuracy_on_taught"], always["accuracy"]) == (100, 66.67)
    assert not any(answer["label"] for answer in model.predict(TEST[-4:], threshold=1))


def test_a_few_rows_set_no_threshold(new):
    rows = text_rows(TOPICS[:5], 1)
    model = new("few", [*rows, (rows[0][0] + " worda", "topica")])
    assert model.evaluate(TEST)["abstained"] == 0


def test_teaching_in_parts_equals_teaching_at_once(new):
    parts = [text_rows(TOPICS[i : i + 2]) for i in (4, 0, 2)]
    at_once = new("once", [row for part in parts for row in part][::-1])
    assert answers(new("parts", *parts)) == answers(at_once)


def test_more_rows_for_old_classes(new):
    rows = text_rows(TOPICS[:4], 8)
    assert_alike(new("twice", rows[::2], rows[1::2]), new("once", rows))


def test_an_answer_depends_on_neither_batch_nor_order_nor_reload(model, tmp_path):
    rows = [*TEST, (" ".join(FILLER * 9), "long")]
    together = answers(model, rows)
    assert answers(model, rows[::-1]) == together[::-1]
    assert_close([answers(model, [row])[0] for row in rows[::4]], together[::4])
    assert answers(Learner(tmp_path / "model"), rows) == together


def test_a_long_text_is_read_past_its_first_window(model):
    late = [" ".join(FILLER * 4 + [topic] * 200) for topic in TOPICS[:4]]
    assert [answer["label"] for answer in model.predict(late, abstain=False)] == TOPICS[:4]


def test_a_row_taught_twice_counts_once(model):
    text, label = text_rows(TOPICS[:4])[0]
    with pytest.warns(DataWarning, match="1 row was already taught"):
        assert model.learn([(f" {text}\r\n", label)])["rows"] == 20
    with pytest.warns(DataWarning, match="20 rows were already taught"):
        assert not model.learn(text_rows(TOPICS[:4])[::-1])["changed"]
    with pytest.warns(DataWarning, match="2 rows were already taught or repeated"):
        assert model.learn([("worda", label)] * 3)["rows"] == 21


def test_doubtful_labels_get_a_warning(model):
    with pytest.warns(DataWarning, match="'topica' and 'Topic A' differ only in case or spacing"):
        model.learn([("worda", "Topic A")])
    with pytest.warns(DataWarning, match="'worda' has two labels, 'Topic A' and 'topicb'"):
        model.learn([("worda", "topicb")])


def test_forgetting_equals_never_having_learnt(model, new):
    model.forget("topicb", "topicd")
    never = new("never", text_rows(["topica", "topicc"]))
    assert answers(model) == answers(never)
    for learner in (model, never):
        learner.learn(text_rows(TOPICS[4:6]))
    assert answers(model) == answers(never)


@pytest.mark.parametrize("target", ["topicp", "topicb"])
def test_renaming_or_merging_equals_teaching_so(model, new, target):
    model.rename("topica", target)
    rows = [(text, target if c == "topica" else c) for text, c in text_rows(TOPICS[:4])]
    assert_alike(model, new("direct", rows))


def test_moving_rows_equals_teaching_them_so(new):
    right = text_rows(TOPICS[:4], 6)
    model = new("mended", [(right[0][0], "topicb"), (right[7][0], "typo"), *right[1:7], *right[8:]])
    with pytest.warns(DataWarning, match="'typo' has no rows left"):
        model.relabel(right)
    assert model.info()["classes"] == dict.fromkeys(TOPICS[:4], 6)
    assert_alike(model, new("direct", right))


def many(topic, count, skip=0):
    return [f"{topic} {topic} {a} {b}" for a in FILLER for b in FILLER][skip : skip + count]


def assert_same_statistics(first, second):
    """Above 20 rows a class the calibration's sample may differ, but the head may not."""

    def statistics(learner):
        version = learner._folder.version()
        head = TableHead(version, learner._folder.encoder(version.settings)).summaries
        factors = np.split(head.factors, head.ranks.cumsum())
        return head.counts, head.means, [factor.T @ factor for factor in factors]

    chex.assert_trees_all_close(statistics(first), statistics(second), atol=3e-4)
    ranked = ([a["top"][0]["label"] for a in answers(m)] for m in (first, second))
    assert next(ranked) == next(ranked)


@pytest.mark.parametrize("count", [40, 150])  # Fewer rows than a feature has numbers, and more.
def test_moving_rows_of_large_classes_is_exact(new, count):
    right = [(text, topic) for topic in TOPICS[:3] for text in many(topic, count)]
    model = new("mended", [(text, "topicb") for text, _ in right[:30]] + right[30:])
    model.relabel(right[:30])
    assert_same_statistics(model, new("direct", right))


@pytest.mark.filterwarnings("ignore:.*two labels")
@pytest.mark.parametrize("own", [0, 30])
def test_a_text_under_both_merged_labels_counts_once(new, own):
    shared, apart, later = many("topica", 100), many("topicb", own), many("topica", 100, 100)
    other = [(text, "topicc") for text in many("topicc", 10)]
    model = new("merged", [(t, "topica") for t in shared] + other)
    model.learn([(text, "topicb") for text in shared + apart])
    assert model.rename("topicb", "topica")["rows"] == 110 + own
    model.learn([(text, "topica") for text in later])
    direct = new("direct", [(text, "topica") for text in shared + apart + later] + other)
    assert_same_statistics(model, direct)


def test_diff_says_what_broke_and_who_took_it(model):
    stolen = [row for row in TEST if row[1] == "topica"]
    model.learn([(text, "thief") for text, _ in stolen])
    figures = model.diff(TEST[:12], abstain=False)
    worst = figures["classes"]["topica"]
    assert (figures["before"], figures["after"]) == (1, 2)
    assert worst["taken_by"] == [{"label": "thief", "rows": worst["broke"]}] and worst["broke"] >= 3
    assert figures["largest_drop"] == -worst["change"] == 25 * worst["broke"]
    assert figures["not_checked"] == ["thief", "topicd"]
    broken = [flip for flip in figures["flipped"] if flip["change"] == "broke"]
    assert {(flip["text"], flip["label"]) for flip in broken} <= set(stolen)


def test_rollback_and_prune(model, tmp_path):
    first = answers(model)
    model.learn(text_rows(TOPICS[4:5]))
    second = answers(model)
    assert model.rollback()["version"] == 1 and answers(model) == first != second
    assert model.learn(text_rows(TOPICS[5:6]))["version"] == 3
    assert model.predict(TEST, top_k=3, version=2) == second
    assert model.prune(keep=2) == [2]
    assert {path.stem for path in (tmp_path / "model/versions").iterdir()} == {"1", "3"}
    assert model.rollback()["version"] == 1


def test_capacity_grows(new):
    rows = [
        (f"{a} {a} {b} {b} {c}", f"{a}/{b}") for a in TOPICS for b in FILLER[:3] for c in FILLER
    ]
    model = new("large", rows[:200], rows[200:])
    assert len(model.info()["classes"]) == 48
    assert answers(model) == answers(new("once", rows))


def test_a_frozen_model_stores_no_text(base):
    arrays = base._folder.store.read(base._folder.store.find())
    assert not any(array.size for name, array in arrays.items() if name.endswith("tokens"))


def test_entity_pairs(encoder, tmp_path):
    model = Learner(tmp_path / "pairs", encoder=encoder)
    model.learn(pair_rows(TOPICS[:4]))
    test = pair_rows(TOPICS[:4], seed=1)
    assert model.evaluate(test, abstain=False)["accuracy"] >= 80
    far = {"text": f"<e2>worda</e2> {' '.join(FILLER * 30)} <e1>topicc</e1>"}
    assert model.predict([far], abstain=False)[0]["label"] == "topicc"
    with pytest.raises(UserError, match="record 1: this model reads entity pairs"):
        model.predict(["worda"])


@pytest.mark.parametrize("method", quick_first("agckd_plus", "agckd", "cumulative"))
def test_a_trained_method_takes_every_edit(encoder, tmp_path, method):
    model, rows = Learner(tmp_path / "m", encoder=encoder), text_rows(TOPICS[:4], 6)
    model.learn(rows[:10], method=method, settings={"learning_rate": 1e-4})
    model.learn([(rows[10][0], "topica"), *rows[11:]])
    model.relabel(rows[10:11])
    assert model.evaluate(TEST[:16], abstain=False)["accuracy"] >= 75
    assert answers(Learner(tmp_path / "m")) == answers(model)
    model.rename("topicc", "topicd")
    model.forget("topica")
    assert model.info()["classes"] == {"topicb": 6, "topicd": 12}
    given = {answer["label"] for answer in model.predict(TEST, abstain=False)}
    assert given == {"topicb", "topicd"}
    weights = "weights.last_layer.query.kernel"
    first, last = (model._folder.version(number).state[weights] for number in (1, None))
    assert np.abs(first - last).max() > 1e-5


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda m: m.learn([("worda", "new"), ("wordb", "")]), "record 2: the label is empty"),
        (lambda m: m.learn([]), "no rows"),
        (lambda m: m.learn(pair_rows(["topica"])), "this model reads plain texts"),
        (lambda m: m.learn(TEST, method="agckd"), "The model's method is analytic"),
        (lambda m: m.learn(TEST, settings={"epochs": 2}), "analytic has no setting epochs"),
        (lambda m: m.relabel([("worda", "topica")]), "record 1: 'worda' was never taught"),
        (lambda m: m.forget("topica", "topicz"), "no class 'topicz'"),
        (lambda m: m.forget(*TOPICS[:4]), "leave the model no class"),
        (lambda m: m.rename("topica", " "), "label is empty"),
        (lambda m: m.rollback(), "Version 1 is the first"),
        (lambda m: m.diff(TEST, before=7), "no version 7"),
    ],
)
def test_a_refusal_leaves_the_model_as_it_was(model, act, message):
    before = answers(model), model.info()
    with pytest.raises(UserError, match=message):
        act(model)
    assert (answers(model), model.info()) == before


def test_another_encoder_is_refused_and_a_copy_is_not(model, encoder, tmp_path):
    copy = shutil.copytree(encoder, tmp_path / "copy")
    assert Learner(tmp_path / "model", encoder=copy).predict(TEST[:1]) == model.predict(TEST[:1])
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"layer_norm_eps": 1}))
    with pytest.raises(UserError, match=r"has another config\.json"):
        Learner(tmp_path / "model", encoder=copy).predict(TEST)
