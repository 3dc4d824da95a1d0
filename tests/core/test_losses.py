"""Worked examples. Row 0's gold class has close rivals; row 1's has none."""

from math import exp, log

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cl_jax.core import losses
from cl_jax.models.heads.prototypes import Prototypes

SCORES = jnp.array([[0.5, 0.6, 0.35, 0.1, -jnp.inf], [0.0, 0.9, 0.3, 0.2, -jnp.inf]])
LABELS = jnp.array([0, 1])


def loss_among(gold, *rivals):
    return -log(exp(gold) / sum(map(exp, (gold, *rivals))))


CROSS_ENTROPY = np.array([loss_among(0.5, 0.6, 0.35, 0.1), loss_among(0.9, 0.0, 0.3, 0.2)])
SIMILARITY = np.array([loss_among(0.5, 0.6, 0.35), loss_among(0.9, 0.3)])


def test_equations_5_to_7():
    close = np.testing.assert_allclose
    close(losses.cross_entropy(SCORES, LABELS), CROSS_ENTROPY, rtol=1e-6)
    close(losses.similarity_loss(SCORES, LABELS, 0.2), SIMILARITY, rtol=1e-6)
    close(losses.general_loss(SCORES, LABELS, 0.2), CROSS_ENTROPY + SIMILARITY, rtol=1e-6)


def test_prototypes_are_means_and_scores_are_cosines():
    features = np.array([[2.0, 0.0], [4.0, 8.0], [0.0, -1.0]])
    prototypes = Prototypes.empty(3, 2).with_means(features, np.array([2, 2, 0]))
    np.testing.assert_array_equal(prototypes.vectors, [[0, -1], [0, 0], [3, 4]])
    np.testing.assert_allclose(prototypes.scores(jnp.array([[0.0, 5.0]])), [[-1, -np.inf, 0.8]])


def test_separation_is_the_mean_cosine_of_valid_pairs():
    vectors = jnp.array([[1.0, 0.0], [3.0, 4.0], [0.0, 2.0], [1.0, 1.0]])
    value = losses.separation_loss(vectors, jnp.array([True, True, True, False]))
    assert value == pytest.approx((0.6 + 0.0 + 0.8) / 3)


def test_a_single_class_and_empty_prototypes_give_zero_loss_and_gradient():
    def loss(vectors):
        scores = Prototypes(vectors, jnp.array([False, True])).scores(jnp.ones((1, 2)))
        return losses.general_loss(scores, jnp.array([1]), 0.2).sum()

    value, grad = jax.value_and_grad(loss)(jnp.array([[0.0, 0.0], [1.0, 2.0]]))
    assert value == 0
    np.testing.assert_array_equal(grad, 0)
