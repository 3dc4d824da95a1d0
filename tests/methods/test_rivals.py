"""SCKD, CEAR and ERDA: each loss on a worked example, and each method on a tiny benchmark."""

import collections
import json
from math import e, log

import numpy as np
import pytest

from cl_jax import Learner, cli, configs
from cl_jax.core.rows import Rows
from cl_jax.method import LossInputs, Prototypes
from cl_jax.methods import cear, erda, sckd
from cl_jax.runs import results
from tests.helpers import TOPICS, arguments, build, pair_rows, tasks, text_rows

approx = pytest.approx
TWO, ALL = np.array([True, True, False]), np.ones(3, bool)
QUICK = {
    "sckd": {
        "epochs": (2, 1, 20),
        "hidden": 32,
        "classifier_learning_rate": 2e-2,
        "learning_rate": 1e-4,
    },
    "cear": {"epochs": (2, 2), "hidden": 32, "classifier_learning_rate": 3e-2},
    "erda": {},
}


def array(*rows):
    return np.array(rows, np.float32)


def test_sckd_draws_agree_with_their_mean():
    logits = array([[log(3), 0]], [[0, log(3)]])  # Chances of 3/4 and 1/4, around one half.
    assert sckd.agreement_loss(logits) == approx([0.75 * log(1.5) + 0.25 * log(0.5)])


def test_sckd_triplets_are_chosen_by_the_guide_and_measured_from_the_anchor():
    pool, owners = array([1], [4], [6], [9], [5]), np.array([0, 0, 1, 1, -1])
    anchors, labels = array([5], [5]), np.array([0, 0])
    losses = sckd.triplet_loss(anchors, array([5], [0]), labels, pool, owners)
    assert losses == approx([4 - 1 + 1, 1 - 1 + 1])
    assert not sckd.triplet_loss(anchors, anchors, labels, pool[:2], owners[:2]).any()


def test_sckd_distils_features_and_old_classes_alone():
    assert sckd.cosine_loss(array([3, 4]), array([2, 0])) == approx([0.4])
    student, teacher = array([[2 * log(3), 0, 50]]), array([[0, 0, 50]])
    assert sckd.prediction_loss(student, teacher, TWO) == approx([-0.5 * log(0.75 * 0.25)])


def test_sckd_swaps_only_entities_that_are_alike():
    rows = Rows.from_tokens([[2, 7, 8, 3], [2, 5, 6, 3]], [0, 1], 8, entities=[[1, 2], [2, 3]])
    swaps = sckd.Sckd().swaps(rows, array([1, 0, 0, 1], [-1, 0, 1, 0.1]))
    assert [own.tokens[0, :4].tolist() for own in swaps.values()] == [[2, 6, 8, 3], [2, 5, 7, 3]]
    assert not sckd.Sckd().swaps(rows, array([1, 0, 0, 1], [-1, 0, 1, 1]))


def test_cear_focal_distillation():
    student, teacher, likeness = array([log(3), 0, 9]), array([0, log(4), 9]), array([0, 0, 9])
    loss = cear.Cear(focus=2).focal_loss(student, teacher, likeness, array([0, 0, 0]), [2], TWO)
    assert loss == approx([-((2 / 3) ** 2) * 0.5 * (0.2 * log(0.75) + 0.8 * log(0.25))])


def test_cear_replay_loss_and_prediction():
    """With the gold class alone as old, both distillation terms vanish."""
    norm = {"scale": array([0, 0]), "bias": array([1, 0])}  # So h is (1, 0),
    eye = {"kernel": np.eye(2, dtype=np.float32)}  # and so is q.
    top = {"projection": eye, "norm": norm, "contrast_in": eye, "contrast_out": eye}
    top["classifier"] = {"kernel": array([1, 0, 9], [0, 0, 0])}
    table = array([0.6, 0.8], [0.8, 0.6], [1, 0])
    extra = {"end": top, "old": np.array([True, False, False]), "now": {"P": table, "Q": table}}
    seen, x, method = Prototypes(table, TWO), array([1, 2]), cear.Cear()
    batch = LossInputs(x, np.array([0]), np.array([True]), x, None, seen, top, extra)
    expected = log(1 + 1 / e) + log(1 + e**2) + 0.5 * (0.1 - 0.6 + 0.8)
    assert method.replay_loss(batch) == approx(expected, rel=1e-5)
    first = (e / (1 + e) + 1 / (1 + e**2)) / 2
    assert method.scores(seen, extra, x)[0] == approx([first, 1 - first, -np.inf], rel=1e-5)


def test_cear_stores_a_row_near_each_centre():
    h = array([0], [1], [2], [20], [21], [22], [5])
    chosen = cear.near_centres(h, np.array([0] * 6 + [1]), 2, np.random.default_rng(0))
    assert chosen.tolist() == [1, 4, 6]


def test_erda_margins_and_corrupted_rows():
    to = Prototypes(np.eye(3, dtype=np.float32), ALL)
    x = array([0.6, 0.64, 0.48], [0.8, 0.6, 0], [0.6, 0.8, 0])
    base = log(1 + e**0.04 + e**-0.12) + (0.24 + 0.08) / 3 + 0.24
    targets = np.array([np.nan, 0.75, 0.75], np.float32)
    batch = LossInputs(x, np.zeros(3, int), ALL, targets, None, to, None, None)
    assert erda.loss(batch) == approx(base + 0.1 * (0.06 + 0) / 2, rel=1e-5)


def test_erda_retrieves_the_same_pair_or_else_the_nearest():
    def rows(*pairs):
        return Rows.from_tokens(pairs, np.arange(len(pairs)) + 5, 4, entities=[[0, 1], [1, 2]])

    asking, corpus = rows([1, 2], [8, 9]), rows([1, 2, 3], [1, 2, 4], [2, 1], [6, 7])
    features = array([1, 0.2], [0.3, -1]), array([1, -0.3], [-1, 0.3], [0.2, 1], [-0.2, -1])
    found = erda.Erda().retrieve(asking, corpus, *features)
    assert (found.tokens[:, :3].tolist(), found.labels.tolist()) == ([[1, 2, 3], [6, 7, 0]], [5, 6])
    assert erda.Erda(nearest_threshold=0.96).retrieve(asking, corpus, *features).labels == [5]


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.slow
def test_each_learns_and_keeps_old_classes(fewrel, name):
    own = {f"method.{key}": str(value) for key, value in QUICK[name].items()}
    built = build("fewrel.py", fewrel | own | {"method.name": name, "method.batch_size": "5"})
    state, records = collections.deque(tasks(built), 1).pop()
    stored = state.memory.rows
    assert (
        np.mean(built.trainer.encoder.scores(state, stored).argmax(axis=1) == stored.labels) > 0.4
    )
    if name != "sckd":  # A random encoder's markers tell too little to generalize from one row.
        assert np.mean(records[-1]["by_task"]["all_seen"][:-1]) > 3 * 100 / 16
    assert len(state.memory.rows) == {"sckd": 16, "cear": 80, "erda": 32}[name]


@pytest.mark.parametrize("name", ["sckd", "erda"])
@pytest.mark.slow
def test_each_serves_the_learner_on_plain_texts(encoder, tmp_path, name):
    model = Learner(tmp_path / "model", encoder=encoder, method=name)
    for topics in (TOPICS[:2], TOPICS[2:4]):
        model.learn(text_rows(topics), settings=QUICK[name] | {"batch_size": 4})
    model.forget("topica")
    test = text_rows(TOPICS[1:4], seed=1)
    assert Learner(tmp_path / "model").evaluate(test, abstain=False)["accuracy"] >= 70


@pytest.mark.slow
def test_erda_says_whether_it_retrieved(fewrel, tmp_path, capsys):
    (corpus := tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, pair_rows(TOPICS))))
    plain = fewrel | {"method.name": "erda", "method.epochs": "(1,0)"}
    for name, own in (("without", plain), ("with", plain | {"method.corpus": corpus})):
        assert cli.main(arguments("fewrel.py", own, tmp_path / name)) == 0
        assert ("erda (no retrieval)" in capsys.readouterr().out) == (name == "without")
    first, second = (results.read(tmp_path / name) for name in ("without", "with"))
    assert (first["unlabelled"]["rows"], second["unlabelled"]["rows"]) == (0, 80)
    assert first["runs"][0]["offsets"] != second["runs"][0]["offsets"]
    corpus.write_text(corpus.read_text().partition("\n")[2])
    assert cli.main(arguments("fewrel.py", own, tmp_path / "with")) == 2
    assert "unlabelled.rows=80" in capsys.readouterr().err


def test_a_method_brings_its_dropout_and_its_settings_for_tacred():
    fewrel, tacred = (configs.load(name, {"method.name": "cear"}) for name in ("fewrel", "tacred"))
    assert (fewrel.dropout, fewrel.method["focus"], tacred.method["focus"]) == (0.1, 1.25, 2)
    own = configs.load("tacred", {"method.name": "cear", "method.focus": "3", "dropout": "0"})
    assert (own.dropout, own.method["focus"], configs.load("fewrel").dropout) == (0, 3, 0)
