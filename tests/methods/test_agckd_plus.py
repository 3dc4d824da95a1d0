import chex
import jax
import numpy as np
import pytest

from cl_jax.core.groups import class_means
from cl_jax.training import loop
from tests.helpers import build, kernel_inputs, start, to_host


@pytest.fixture(scope="module")
def plus(fewrel):
    return fewrel | {"method.name": "agckd_plus", "method.learning_rate": "3e-3"}


def second_task(overrides, folder):
    """The trainer, the stream, and the state after each of two tasks."""
    built = build("fewrel.py", overrides)
    stream, state = start(built, folder)
    first = to_host(state := loop.learn(built.trainer, state, stream.task(0)))
    return built.trainer, stream, first, to_host(loop.learn(built.trainer, state, stream.task(1)))


def test_old_means_follow_the_encoder_and_new_ones_are_exact(plus, tmp_path):
    trainer, stream, first, second = second_task(plus, tmp_path)
    old, new = stream.tasks[:2]
    true_old, true_new = (
        class_means(trainer.encoder.features(second, rows), rows.labels)
        for rows in (stream.task(0).rows, stream.task(1).rows)
    )
    stale, moved = (np.linalg.norm(state.extra.means[old] - true_old) for state in (first, second))
    assert moved < 0.8 * stale
    np.testing.assert_allclose(second.extra.means[new], true_new, atol=1e-5)
    assert second.memory.rows.labels.tolist() == [*old, *new]


@pytest.mark.slow
def test_correction_holds_back_the_stored_rows_and_drift_can_be_off(plus, tmp_path):
    def change(correction):
        options = {"method.correction": correction, "method.drift": "False"}
        trainer, stream, first, second = second_task(plus | options, tmp_path)
        old = stream.tasks[0]
        np.testing.assert_array_equal(second.extra.means[old], first.extra.means[old])
        inputs = kernel_inputs(trainer, first, first.memory.rows)
        before, after = (s.weights["last_layer"]["query"]["kernel"] for s in (first, second))
        return np.abs(inputs["last_layer"]["query"]["kernel"] @ (after - before)).mean()

    assert change("True") < 0.2 * change("False")


@pytest.mark.slow
def test_without_later_epochs_only_the_first_task_trains(plus, tmp_path):
    trainer, stream, first, second = second_task(plus | {"method.epochs": "0"}, tmp_path)
    chex.assert_trees_all_equal(first.weights, second.weights)
    pretrained = trainer.start(0, stream.train).weights
    assert all(
        jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), first.weights, pretrained))
    )
