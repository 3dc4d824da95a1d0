"""A model of documents whose encoder trains."""

import shutil

import jax
import numpy as np
import pytest

from cl_jax import Learner, UserError
from cl_jax.data import packing
from cl_jax.learner.kinds.documents import examples, features, kind, objective
from cl_jax.learner.kinds.documents.quadratic import TRAINED
from cl_jax.learner.kinds.documents.schedule import waiting_sentences
from cl_jax.learner.kinds.documents.training import Training
from cl_jax.runtime import export as runtime
from tests.helpers import assert_close, documents

TEST = documents(10, seed=1)
TEXTS = [" ".join(document["tokens"]) for document in TEST]
SETTINGS = {"first_epochs": 2, "epochs": 2, "learning_rate": 3e-3}


def of_another_relation(count):
    found = documents(count, seed=2)
    for document in found:
        document["tokens"][0] = "topice"
        document["relations"] = [{"head": 0, "tail": 2, "type": "fears"}]
    return found


@pytest.fixture(scope="module")
def trained(encoder, tmp_path_factory):
    learner = Learner(tmp_path_factory.mktemp("trained") / "model", encoder=encoder)
    learner.learn(documents(120), method="agckd_plus", settings=SETTINGS)
    return learner


@pytest.fixture
def copy(trained, encoder, tmp_path):
    shutil.copytree(trained._folder.store.folder, tmp_path / "copy")
    learner = Learner(tmp_path / "copy", encoder=encoder)
    learner._folder.encoders = list(trained._folder.encoders)
    return learner


def opened(learner):
    version = learner._folder.version()
    return version, learner._folder.encoder(version.settings)


def test_it_trains_the_upper_kernels_finds_triples_and_exports_them(trained, tmp_path):
    version, encoder = opened(trained)
    moves = jax.tree.map(
        lambda x, y: np.abs(x - y).max(),
        encoder.in_jax.trained(version),
        encoder.in_jax.blank.weights,
    )
    assert moves.keys() <= {"layers", "last_layer"} and min(jax.tree.leaves(moves)) > 1e-3
    assert trained.evaluate(TEST, raw=True)["f1"] == 100
    trained.export(tmp_path / "export")
    assert_close(runtime.load(tmp_path / "export").extract(TEXTS), trained.extract(TEXTS), 2e-3)
    stored = b"".join(p.read_bytes() for p in (tmp_path / "export").glob("*.*"))
    assert " ".join(documents(1)[0]["tokens"]).encode() not in stored


def test_scores_are_fitted_on_sentences_that_it_did_not_train_on(trained):
    version, _ = opened(trained)
    unseen = [row for row in version.table.values() if TRAINED not in row.arrays]
    assert 0 < len(unseen) < len(version.table) / 4
    assert 0 < version.rule.held_out_rows <= sum(not row.is_sentence for row in unseen)


def test_training_scores_the_features_that_the_rule_reads(trained):
    version, encoder = opened(trained)
    some = examples.of(version, version.table.by_digest(), encoder)[:9]
    passes = features.reader(version, encoder).passes
    params, model = passes.network.params, encoder.in_jax.model
    batch = next(examples.batches(some, model.window, np.arange(len(some))))
    states, attention, _ = jax.jit(model.insides)(params, batch)
    row, pack, start = list(packing.places(batch))[1]
    tokens, spans = some[row].tokens, some[row].entities
    found = jax.jit(objective.pair_features)(
        states[pack], attention[pack], batch.slots[pack], spans + start
    )
    wanted = passes.pair_features([tuple(tokens)] * len(spans), spans.tolist())
    assert start > 0 and len(spans) > 1
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_few_sentences_count_at_once_and_wait_to_train(copy):
    before, _ = opened(copy)
    assert "trains once 32 sentences are waiting" in copy.learn(of_another_relation(6))["advice"]
    after, _ = opened(copy)
    assert all(np.array_equal(after.state[key], x) for key, x in before.state.items())
    assert copy.evaluate(of_another_relation(20)[6:])["recall"] == 100


def test_a_later_relation_trains_away_from_what_earlier_entities_need(copy):
    before, encoder = opened(copy)
    copy.learn(of_another_relation(50))
    after, _ = opened(copy)
    assert copy.evaluate(TEST, raw=True)["recall"] == 100

    earlier = examples.of(before, before.table.by_digest(), encoder)[:9]
    batch = next(examples.batches(earlier, encoder.in_jax.model.window, np.arange(len(earlier))))
    at_people = batch._replace(readout=batch.readout + 1)
    inputs = jax.jit(encoder.in_jax.model.kernel_inputs, static_argnums=2)(
        features.reader(before, encoder).passes.network.params, at_people, None
    )
    rows = np.asarray(inputs["last_layer"]["ffn_in"]["kernel"])[batch.rows >= 0]
    key = "weights.last_layer.ffn_in.kernel"
    update = after.state[key] - before.state[key]
    like_any = np.linalg.norm(rows) * np.linalg.norm(update) / rows.shape[1] ** 0.5
    assert update.any() and np.linalg.norm(rows @ update) < 0.1 * like_any


def test_a_dry_run_trains_nothing(copy, monkeypatch):
    monkeypatch.delattr(Training, "run")
    assert copy.learn(of_another_relation(50), dry_run=True)["classes"] == 3


def test_a_corrected_sentence_waits_again_but_never_counts_as_unseen(copy):
    corrected = documents(10)
    for document in corrected:
        document["relations"][0]["type"] = "likes"
    before, _ = opened(copy)
    copy.learn(corrected, replace=True)
    after, _ = opened(copy)
    assert not waiting_sentences(before.table) and waiting_sentences(after.table)
    assert after.table.having(TRAINED, after.table) == before.table.having(TRAINED, before.table)


def test_forgotten_sentences_leave_no_text(copy):
    gone = documents(60)[:2]
    texts = [" ".join(document["tokens"]).encode() for document in gone]

    def on_disk():
        store = copy._folder.store
        stored = b"".join(array.tobytes() for array in store.read(store.find()).values())
        return [text in stored for text in texts]

    assert on_disk() == [True, True] and copy.info()["keeps_rows"]
    copy.forget(rows=gone)
    assert on_disk() == [False, False]


@pytest.mark.slow
@pytest.mark.parametrize("lacking", ["relations", "types"])
def test_it_trains_on_entities_alone_and_on_untyped_pairs(new, lacking):
    taught = documents(50)
    for document in taught:
        if lacking == "relations":
            del document["relations"]
        else:
            document["entities"] = [
                {"start": e["start"], "end": e["end"]} for e in document["entities"]
            ]
    model = new("model")
    model.learn(taught, method="agckd_plus", settings=SETTINGS, format="documents")
    state = opened(model)[0].state
    assert state and all(np.isfinite(array).all() for array in state.values())
    assert bool(model.info()["classes"]) != bool(model.info()["entity_types"])


def test_a_setting_that_documents_do_not_use_is_refused(new):
    with pytest.raises(UserError, match=r"no setting boost .* It has learning_rate"):
        new("model").learn(documents(4), method="agckd_plus", settings={"boost": 2})


def test_learn_says_once_that_training_would_pay(extractor, new, monkeypatch):
    monkeypatch.setattr(kind, "_SENTENCES_THAT_REPAY_TRAINING", 8)
    model = new("model")
    model._folder.encoders = list(extractor._folder.encoders)
    taught = documents(12)
    advice = [model.learn(taught[at : at + 4]).get("advice") for at in (0, 4, 8)]
    assert advice[0] is advice[2] is None and "--method agckd_plus" in advice[1]


def test_the_first_training_takes_the_first_epochs_even_after_a_small_file(new):
    model = new()
    model.learn(documents(6), method="agckd_plus", settings={"first_epochs": 1, "epochs": 0})
    assert not model._folder.version().state
    model.learn(documents(60, seed=3))
    assert model._folder.version().state
