import logging

import chex
import jax
import numpy as np
import optax
import pytest

from cl_jax import loop
from cl_jax.memory import most_typical
from tests.helpers import build, start, to_host


@pytest.fixture(scope="module")
def built(fewrel):
    return build("fewrel.py", fewrel | {"method.ridge": "0.0", "method.epochs": "(1, 0, 1)"})


def test_a_later_task_leaves_each_kernels_output_on_memory_unchanged(built, tmp_path):
    engine = built.engine
    stream, state = start(built, tmp_path)
    state = loop.learn(engine, state, stream.task(0))
    before = to_host(state.weights)
    inputs = engine._infer(engine._kernel_inputs, state, state.memory.rows)
    others = engine._infer(engine._kernel_inputs, state, stream.task(1).rows)
    after = to_host(loop.learn(engine, state, stream.task(1)).weights)

    def moved(rows, old, new):
        return np.abs(np.moveaxis(rows, 0, -2) @ (new - old)).max()

    assert max(jax.tree.leaves(jax.tree.map(moved, inputs, before, after))) < 1e-5
    assert min(jax.tree.leaves(jax.tree.map(moved, others, before, after))) > 1e-3


def test_only_query_and_ffn_kernels_train_or_hold_optimizer_state(built, tmp_path):
    stream, state = start(built, tmp_path)
    frozen = to_host(built.engine._frozen)
    state = loop.learn(built.engine, state, stream.task(0))
    kernels = {name: {"kernel": 0} for name in ("query", "ffn_in", "ffn_out")}
    expected = {"layers": kernels, "last_layer": kernels}
    moments = optax.tree.get(state.optimizers["weights"], "mu")
    chex.assert_trees_all_equal_structs(expected, state.weights, moments)
    chex.assert_trees_all_equal(to_host(built.engine._frozen), frozen)


def test_algorithm_1(fewrel, tmp_path):
    built = build("fewrel.py", fewrel | {"method.epochs": "(1, 1, 0)"})
    stream, state = start(built, tmp_path)
    state = loop.learn(built.engine, state, stream.task(0))
    old = to_host(state.prototypes.vectors)[stream.tasks[0]]
    state = loop.learn(built.engine, state, stream.task(1))

    # Five rows a step. Stage one has memory and 10 new rows twice; stage two adds 2 to memory.
    assert optax.tree.get(state.optimizers["weights"], "count") == (4 + 3) + (5 + 3)
    stored = state.memory.rows
    assert stored.labels.tolist() == [*stream.tasks[0], *stream.tasks[1]]
    vectors = np.asarray(state.prototypes.vectors)[stored.labels]
    np.testing.assert_array_equal(vectors[:2], old)
    np.testing.assert_allclose(vectors[2:], built.engine.features(state, stored[2:]), atol=1e-5)


def test_stage_three_lowers_the_task_loss_by_moving_prototypes_alone(fewrel, tmp_path):
    changes = {"method.epochs": "(0, 0, 10)", "method.prototype_learning_rate": "0.01"}
    built = build("fewrel.py", fewrel | changes)
    stream, state = start(built, tmp_path)
    rows, weights = stream.task(0).rows, to_host(state.weights)
    features = built.engine.features(state, rows)
    typical = most_typical(features, rows.labels)
    initial = state.prototypes.with_means(features[typical], rows.labels[typical])
    state = loop.learn(built.engine, state, stream.task(0))
    before, after = (
        built.engine.method.task_loss(features, rows.labels, prototypes, None).mean()
        for prototypes in (initial, state.prototypes)
    )
    assert after < before - 0.005
    chex.assert_trees_all_equal(to_host(state.weights), weights)


def test_memory_takes_the_row_nearest_its_class_mean_by_cosine():
    features = np.array([[1.0, 0.0], [9.0, 9.0], [0.0, 1.0], [5.0, 0.0], [1.0, 1.0], [0.0, 4.0]])
    assert most_typical(features, np.array([3, 3, 3, 1, 1, 1])).tolist() == [4, 1]


def test_a_new_task_compiles_nothing(fewrel, tmp_path, caplog):
    # With two rows a step, every batch of this data has the same length.
    built = build("fewrel.py", fewrel | {"method.batch_size": "2"})
    tasks = loop.run(built.engine, built.stream(0), tmp_path)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        next(tasks)
        assert "Compiling" in caplog.text
        caplog.clear()
        assert len(list(tasks)) == 7
    assert "Compiling" not in caplog.text


def test_a_step_reuses_the_buffers_of_weights_and_moments(built, tmp_path):
    stream, state = start(built, tmp_path)
    task = stream.task(0)
    phase = built.engine.method.phases(built.engine.model, task)[0]
    steps = built.engine.train(phase.start(built.engine, state), phase, task.rows, task.rng())
    (first, _), _ = steps
    assert all(
        x.is_deleted() for x in jax.tree.leaves((first.weights, first.optimizers["weights"]))
    )


def test_without_correction_or_decomposition(fewrel, tmp_path):
    built = build("fewrel.py", fewrel | {"method.correction": "0", "method.decomposition": "0"})
    engine = built.engine
    stream, state = start(built, tmp_path)
    for index in range(2):
        state = loop.learn(engine, state, stream.task(index))
    assert optax.tree.get(state.optimizers["weights"], "factors") is None
    assert optax.tree.get(state.optimizers["prototypes"], "count") == 0
    stored = state.memory.rows
    vectors = np.asarray(state.prototypes.vectors)[stored.labels]
    np.testing.assert_allclose(vectors, engine.features(state, stored), atol=1e-5)


def test_class_means_become_the_new_prototypes_and_leave_the_old(fewrel, tmp_path):
    built = build("fewrel.py", fewrel | {"method.class_means": "1", "method.epochs": "(1, 0, 0)"})
    stream, state = start(built, tmp_path)
    expected = {}
    for task in map(stream.task, range(2)):
        state = loop.learn(built.engine, state, task)
        features, labels = built.engine.features(state, task.rows), task.rows.labels
        expected |= {label: features[labels == label].mean(axis=0) for label in labels}
    vectors = np.asarray(state.prototypes.vectors)[list(expected)]
    np.testing.assert_allclose(vectors, list(expected.values()), atol=1e-5)
