"""finetune, replay, cumulative and joint, on both models."""

import dataclasses

import chex
import jax
import numpy as np
import optax
import pytest

from cl_jax.core.groups import class_means
from cl_jax.core.memory import balanced_sample
from cl_jax.methods.replay import Replay
from cl_jax.runs import evaluation
from cl_jax.training import loop
from tests.helpers import build, kernel_inputs, random_rows, start, tasks, to_host


def run(config, overrides):
    built = build(config, overrides)
    *_, (state, records) = tasks(built)
    return built, state, records


@pytest.mark.parametrize(
    ("name", "stored", "remembers"),
    [("finetune", 0, False), ("replay", 24, True), ("cumulative", 84, True), ("joint", 0, True)],
)
@pytest.mark.slow
def test_the_transformer_forgets_only_without_replay(newsgroups, name, stored, remembers):
    _, state, records = run("newsgroups.py", newsgroups | {"method.name": name})
    assert len(records) == (1 if name == "joint" else 3)
    assert len(state.memory.rows) == stored
    accuracy = records[-1]["by_task"]["all_seen"]
    assert accuracy[-1] > 80
    assert accuracy[0] > 80 if remembers else accuracy[0] < 40


@pytest.fixture(scope="module")
def on_bert(fewrel):
    return fewrel | {"method.batch_size": "2", "method.buffer": "32"}


@pytest.fixture(scope="module")
def untrained(on_bert):
    return run("fewrel.py", on_bert | {"method.name": "frozen"})[2]


@pytest.mark.parametrize(
    ("name", "stored"), [("finetune", 0), ("replay", 32), ("cumulative", 80), ("joint", 0)]
)
@pytest.mark.slow
def test_bert_with_prototypes_learns_its_last_task(on_bert, untrained, name, stored):
    built, state, records = run("fewrel.py", on_bert | {"method.name": name})
    assert len(state.memory.rows) == stored
    assert "words" in state.weights
    last = built.stream(0).task(len(records) - 1).rows
    rows = state.memory.rows if name == "cumulative" else last
    means = state.prototypes.with_means(built.trainer.encoder.features(state, rows), rows.labels)
    np.testing.assert_allclose(state.prototypes.vectors, means.vectors, atol=1e-5)
    ours, frozen = records[-1], untrained[-1]
    if name == "finetune":  # It favours the last task, at the cost of the others.
        assert ours["by_task"]["all_seen"][-1] > frozen["by_task"]["all_seen"][-1]
    else:
        assert ours["accuracy"]["all_seen"] > frozen["accuracy"]["all_seen"]


def test_decay_shrinks_the_updates_linearly(newsgroups, tmp_path):
    moved = {}
    for decay in ("False", "True"):
        changes = {"method.decay": decay, "method.epochs": "4", "method.batch_size": "28"}
        built = build("newsgroups.py", newsgroups | changes)  # One step an epoch.
        stream, state = start(built, tmp_path)
        task = stream.task(0)
        (phase,) = built.trainer.method.phases(built.trainer.model, task)
        steps = built.trainer.train(
            phase.start(built.trainer.encoder, state), phase, task.rows, task.rng(), 3
        )
        moved[decay] = to_host(next(steps).state.prototypes.vectors)
    assert np.abs(moved["False"]).max() > 0.01
    np.testing.assert_allclose(moved["True"], moved["False"] / 4, atol=1e-7)


def test_the_buffer_is_as_even_as_the_classes_allow():
    labels = np.repeat([0, 1, 2], [50, 2, 20])
    chosen = balanced_sample(labels, 12, np.random.default_rng(0))
    assert np.bincount(labels[chosen]).tolist() == [5, 2, 5]
    assert len(set(chosen)) == 12


def test_a_balanced_epoch_draws_equally_on_each_class():
    rows = random_rows([3] * 12).replace(labels=np.repeat([0, 1], [10, 2]))
    assert np.bincount(Replay().epoch(rows, np.random.default_rng(0)).labels).tolist() == [6, 6]


@pytest.mark.parametrize("name", ["finetune", "replay"])
@pytest.mark.slow
def test_correction_protects_pooled_inputs_while_other_weights_train(newsgroups, tmp_path, name):
    def second_task(correction):
        """How the weights changed, the first task's stored rows' inputs, and the last state."""
        changes = {"method.name": name, "method.correction": correction, "method.epochs": "1"}
        built = build("newsgroups.py", newsgroups | changes)
        trainer, (stream, state) = built.trainer, start(built, tmp_path)
        state = loop.learn(trainer, state, stream.task(0))
        stored, before = state.memory.rows, to_host(state.weights)
        inputs = kernel_inputs(trainer, state, stored)["layer_1"]["ffn_in"]["kernel"]
        state = loop.learn(trainer, state, stream.task(1))
        change = jax.tree.map(np.subtract, to_host(state.weights), before)
        return change, class_means(inputs, stored.labels), state

    (change, pooled, state), (free, *_) = second_task("True"), second_task("False")
    assert np.abs(change["words"]["embedding"]).max() > 1e-3
    assert np.abs(change["layer_1"]["ffn_in"]["bias"]).max() > 1e-3
    factor = optax.tree.get(state.optimizers["weights"], "factors")["layer_1"]["ffn_in"]["kernel"]
    assert np.linalg.matrix_rank(factor, tol=1e-4) == 2

    kernels = (own["layer_1"]["ffn_in"]["kernel"] for own in (change, free))
    projected, unprojected = (np.linalg.norm(pooled @ k) / np.linalg.norm(k) for k in kernels)
    assert projected < 0.25 * unprojected


@pytest.mark.parametrize("context", ["empty", "saved", "neighbour"])
def test_only_the_neighbour_context_lets_a_prediction_depend_on_its_batch(
    newsgroups, tmp_path, context
):
    built = build("newsgroups.py", newsgroups | {"model.test_context": context})
    _, state = start(built, tmp_path)
    together = built.trainer.encoder.features(state, built.test.rows)[:3]
    built.trainer.encoder.forget()
    alone = [built.trainer.encoder.features(state, built.test.rows[[row]])[0] for row in range(3)]
    assert np.allclose(together, alone, atol=1e-5) == (context != "neighbour")


@pytest.mark.slow
def test_evaluation_does_not_depend_on_the_order_of_the_test_file(newsgroups, tmp_path):
    built = build("newsgroups.py", newsgroups | {"method.name": "joint", "method.epochs": "1"})
    stream, state = start(built, tmp_path)
    state = loop.learn(built.trainer, state, stream.task(0))
    by_class = built.test
    assert (np.diff(by_class.rows.labels) >= 0).all()
    mixed = dataclasses.replace(
        by_class, rows=by_class.rows[np.random.default_rng(1).permutation(48)]
    )
    first, second = (test.rows[test.select(range(6), True)] for test in (by_class, mixed))
    np.testing.assert_array_equal(first.tokens, second.tokens)
    assert (np.diff(first.labels) == 0).mean() < 0.4
    results = [
        evaluation.evaluate(built.trainer.encoder, state, t, stream.tasks, True)
        for t in (by_class, mixed)
    ]
    assert results[0] == results[1]


@pytest.mark.slow
def test_the_paper_size_takes_a_training_step(encoder, messages, tmp_path):
    overrides = {"encoder.name": str(encoder), "data.dir": str(messages), "method.batch_size": "2"}
    built = build("newsgroups.py:paper", overrides)
    stream, state = start(built, tmp_path)
    task = stream.task(0)
    (phase,) = built.trainer.method.phases(built.trainer.model, task)
    steps = built.trainer.train(
        phase.start(built.trainer.encoder, state), phase, task.rows[:2], task.rng()
    )
    (loss,), state = (so_far := next(steps)).losses, so_far.state
    assert task.rows.tokens.shape[1] == state.prototypes.vectors.shape[1] == 512
    assert loss == pytest.approx(np.log(2))  # The head starts at zero, with two classes open.
    assert np.abs(state.prototypes.vectors[:2]).max() == pytest.approx(1e-4, rel=0.01)


@pytest.mark.slow
def test_a_linear_head_catches_up_before_the_encoder_trains(newsgroups, tmp_path):
    built = build("newsgroups.py", newsgroups | {"method.name": "finetune"})
    (stream, state), trainer = start(built, tmp_path), built.trainer
    state, task = loop.learn(trainer, state, stream.task(0)), stream.task(1)
    alone, both = trainer.method.phases(trainer.model, task)
    state, weights = alone.start(trainer.encoder, state), to_host(state.weights)
    losses = []
    for so_far in trainer.train(state, alone, task.rows[np.tile(range(28), 8)], task.rng()):
        state, losses = so_far.state, losses + so_far.losses
    assert losses[-1] < losses[0] / 2 and "weights" in both.trains
    chex.assert_trees_all_equal(to_host(state.weights), weights)
    assert build("newsgroups.py", newsgroups).trainer.method.head_epochs == 0
