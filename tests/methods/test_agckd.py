import logging

import chex
import jax
import numpy as np
import optax
import pytest
from flax import traverse_util

from cl_jax._util.compiler import Arithmetic
from cl_jax.core.memory import most_typical
from cl_jax.training import loop
from tests.helpers import build, kernel_inputs, start, tasks, to_host


@pytest.fixture(scope="module")
def built(fewrel):
    return build("fewrel.py", fewrel)


@pytest.mark.parametrize("epochs", ["(1, 0, 1)", "(0, 1, 1)"], ids=["stage one", "stage two"])
def test_a_later_task_leaves_each_kernels_output_on_memory_unchanged(fewrel, tmp_path, epochs):
    built = build("fewrel.py", fewrel | {"method.ridge": "0.0", "method.epochs": epochs})
    trainer, (stream, state) = built.trainer, start(built, tmp_path)
    state = loop.learn(trainer, state, stream.task(0))
    before = to_host(state.weights)
    inputs = kernel_inputs(trainer, state, state.memory.rows)
    others = kernel_inputs(trainer, state, stream.task(1).rows)
    after = to_host(loop.learn(trainer, state, stream.task(1)).weights)

    def moved(rows, old, new):
        return np.abs(rows @ (new - old)).max()

    assert max(jax.tree.leaves(jax.tree.map(moved, inputs, before, after))) < 1e-5
    assert min(jax.tree.leaves(jax.tree.map(moved, others, before, after))) > 1e-3


def test_only_query_and_ffn_kernels_train_or_hold_optimizer_state(built, tmp_path):
    trainer, (stream, state) = built.trainer, start(built, tmp_path)
    state = loop.learn(trainer, state, stream.task(0))
    kernels = {name: {"kernel": 0} for name in ("query", "ffn_in", "ffn_out")}
    moments = optax.tree.get(state.optimizers["weights"], "mu")
    chex.assert_trees_all_equal_structs({"layers": kernels, "last_layer": kernels}, moments)

    # The params that the next evaluation runs on, against the encoder's own file.
    used = traverse_util.flatten_dict(to_host(trainer.encoder.params(state)))
    saved = traverse_util.flatten_dict(trainer.model.init(0, stream.train, Arithmetic()))
    changed = {path for path in saved if (used[path] != saved[path]).any()}
    assert changed == traverse_util.flatten_dict(moments).keys() < saved.keys()


def test_stage_two_replays_one_stored_row_a_class_with_the_new_rows(built, tmp_path):
    trainer, (stream, state) = built.trainer, start(built, tmp_path)
    state, task = loop.learn(trainer, state, stream.task(0)), stream.task(1)
    stage = trainer.method.phases(trainer.model, task)[1]
    typical = task.rows[most_typical(trainer.encoder.features(state, task.rows), task.rows.labels)]
    state = stage.start(trainer.encoder, state)
    assert state.memory.rows[2:].identities() == typical.identities()
    counts = np.bincount(stage.rows(state, task.rng()).labels)
    assert counts[[*stream.tasks[0], *stream.tasks[1]]].tolist() == [1, 1, 6, 6]


def test_algorithm_1(fewrel, tmp_path):
    built = build("fewrel.py", fewrel | {"method.epochs": "(1, 1, 0)"})
    stream, state = start(built, tmp_path)
    state = loop.learn(built.trainer, state, stream.task(0))
    old = to_host(state.prototypes.vectors)[stream.tasks[0]]
    state = loop.learn(built.trainer, state, stream.task(1))

    # Five rows a step. Stage one has memory and 10 new rows twice; stage two adds 2 to memory.
    assert optax.tree.get(state.optimizers["weights"], "count") == (4 + 3) + (5 + 3)
    stored = state.memory.rows
    assert stored.labels.tolist() == [*stream.tasks[0], *stream.tasks[1]]
    vectors = np.asarray(state.prototypes.vectors)[stored.labels]
    np.testing.assert_array_equal(vectors[:2], old)
    np.testing.assert_allclose(
        vectors[2:], built.trainer.encoder.features(state, stored[2:]), atol=1e-5
    )


@pytest.mark.slow
def test_stage_three_lowers_the_task_loss_by_moving_prototypes_alone(fewrel, tmp_path):
    changes = {"method.epochs": "(0, 0, 10)", "method.prototype_learning_rate": "0.01"}
    built = build("fewrel.py", fewrel | changes)
    stream, state = start(built, tmp_path)
    rows, weights = stream.task(0).rows, to_host(state.weights)
    features = built.trainer.encoder.features(state, rows)
    typical = most_typical(features, rows.labels)
    initial = state.prototypes.with_means(features[typical], rows.labels[typical])
    state = loop.learn(built.trainer, state, stream.task(0))
    before, after = (
        built.trainer.method.task_loss(features, rows.labels, prototypes, None).mean()
        for prototypes in (initial, state.prototypes)
    )
    assert after < before - 0.005
    chex.assert_trees_all_equal(to_host(state.weights), weights)


def test_memory_takes_the_row_nearest_its_class_mean_by_cosine():
    features = np.array([[1.0, 0.0], [9.0, 9.0], [0.0, 1.0], [5.0, 0.0], [1.0, 1.0], [0.0, 4.0]])
    assert most_typical(features, np.array([3, 3, 3, 1, 1, 1])).tolist() == [4, 1]


def test_a_new_task_compiles_nothing(fewrel, caplog):
    # With two rows a step, every batch of this data has the same length.
    built = build("fewrel.py", fewrel | {"method.batch_size": "2"})
    steps = tasks(built)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        next(steps)
        assert "Compiling" in caplog.text
        caplog.clear()
        assert len(list(steps)) == 7
    assert "Compiling" not in caplog.text


def test_a_step_reuses_the_buffers_of_weights_and_moments(built, tmp_path):
    stream, state = start(built, tmp_path)
    task = stream.task(0)
    phase = built.trainer.method.phases(built.trainer.model, task)[0]
    steps = built.trainer.train(
        phase.start(built.trainer.encoder, state), phase, task.rows, task.rng()
    )
    assert list(steps)
    assert all(
        x.is_deleted() for x in jax.tree.leaves((state.weights, state.optimizers["weights"]))
    )


@pytest.mark.slow
def test_without_correction_or_decomposition(fewrel, tmp_path):
    built = build("fewrel.py", fewrel | {"method.correction": "0", "method.decomposition": "0"})
    trainer = built.trainer
    stream, state = start(built, tmp_path)
    for index in range(2):
        state = loop.learn(trainer, state, stream.task(index))
    assert optax.tree.get(state.optimizers["weights"], "factors") is None
    assert optax.tree.get(state.optimizers["prototypes"], "count") == 0
    stored = state.memory.rows
    vectors = np.asarray(state.prototypes.vectors)[stored.labels]
    np.testing.assert_allclose(vectors, trainer.encoder.features(state, stored), atol=1e-5)


@pytest.mark.slow
def test_class_means_become_the_new_prototypes_and_leave_the_old(fewrel, tmp_path):
    built = build("fewrel.py", fewrel | {"method.class_means": "1", "method.epochs": "(1, 0, 0)"})
    stream, state = start(built, tmp_path)
    expected = {}
    for task in map(stream.task, range(2)):
        state = loop.learn(built.trainer, state, task)
        features, labels = built.trainer.encoder.features(state, task.rows), task.rows.labels
        expected |= {label: features[labels == label].mean(axis=0) for label in labels}
    vectors = np.asarray(state.prototypes.vectors)[list(expected)]
    np.testing.assert_allclose(vectors, list(expected.values()), atol=1e-5)
