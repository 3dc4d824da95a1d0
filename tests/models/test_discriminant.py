"""Class summaries, and the discriminant on them."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_jax.models.heads.discriminant import Discriminant
from cl_jax.models.heads.scatter import SPARE_ROWS, Summary
from cl_jax.models.heads.scorer import Geometry


def assert_summarizes(summary, x):
    assert summary.count == len(x) and len(summary.factor) <= min(
        len(x) - 1, x.shape[1] + SPARE_ROWS
    )
    np.testing.assert_allclose(summary.mean, x.mean(axis=0), atol=1e-9)
    centred = x - x.mean(axis=0)
    np.testing.assert_allclose(summary.factor.T @ summary.factor, centred.T @ centred, atol=1e-7)


@given(st.integers(1, 90), st.integers(1, 12), st.booleans())
def test_rows_join_and_leave_a_summary_exactly(first, second, repeated):
    x = np.random.default_rng(0).normal(3, 1, (first + second, 6))
    if repeated:
        x[1::2] = x[0]
    a, b = Summary.of(x[:first]).compact(), Summary.of(x[first:])
    assert_summarizes(whole := (a + b).compact(), x)
    assert_summarizes((whole - b).compact(), x[:first])


def added(groups, names=None):
    x, labels = np.concatenate(groups), np.repeat(range(len(groups)), list(map(len, groups)))
    head = Discriminant.empty(len(groups), len(x), x.shape[1]).add(x, labels)
    return head if names is None else head.named(names, np.arange(len(groups)))


def fitted(groups, names=None):
    return added(groups, names).scorer()


def recall(head, groups):
    return [(head.scores(x).argmax(axis=1) == label).mean() for label, x in enumerate(groups)]


@pytest.mark.parametrize("exact", [True, False])
def test_a_fold_is_the_head_without_its_rows(exact):
    rng = np.random.default_rng(0)
    groups = [rng.normal(size=(n, 8)) + rng.normal(size=8) for n in (3, 12, 100, 1)]
    folds = [(np.stack([x[n] for x in groups[:3]]), np.arange(3)) for n in (0, 1)]
    x = rng.normal(size=(20, 8))
    for n, space in enumerate(added(groups).spaces_without(folds, exact)):
        never = fitted([*(np.delete(own, n, axis=0) for own in groups[:3]), groups[3]])
        np.testing.assert_allclose(Geometry(*space).scores(x), never.scores(x), atol=1e-4)


def test_shared_noise_is_discounted():
    rng = np.random.default_rng(0)
    means, loud = rng.normal(size=(4, 12)), 30 * rng.normal(size=(1, 12))

    def draw():
        return [
            m + 0.3 * rng.normal(size=(60, 12)) + rng.normal(size=(60, 1)) * loud for m in means
        ]

    head, test = fitted(draw()), draw()
    plain = head.replace(whitener=np.eye(12), prototypes=means - head.center)
    assert np.mean(recall(head, test)) > 0.75 > 0.5 > np.mean(recall(plain, test))


def test_a_class_of_ten_thousand_rows_does_not_drown_one_of_five():
    rng = np.random.default_rng(0)
    means = 0.5 * rng.normal(size=(6, 64))

    def draw(*counts):
        return [mean + rng.normal(size=(n, 64)) for mean, n in zip(means, counts, strict=True)]

    train, test = draw(10_000, *[5] * 5), draw(*[400] * 6)
    head = fitted(train)
    heads = head, fitted([x[:5] for x in train]), head.replace(gains=np.ones(6))
    beside_large, beside_small, uncorrected = (np.mean(recall(h, test)[1:]) for h in heads)
    assert beside_large > max(beside_small - 0.03, uncorrected)


def test_names_count_only_if_they_tell_the_classes_apart():
    rng = np.random.default_rng(0)
    means = rng.normal(size=(20, 16))
    groups = [mean + rng.normal(size=(2, 16)) for mean in means]
    without = fitted(groups).prototypes
    assert np.array_equal(fitted(groups, rng.normal(size=means.shape)).prototypes, without)
    test = [mean + rng.normal(size=(100, 16)) for mean in means]
    assert np.mean(recall(fitted(groups, means + 9), test)) > np.mean(recall(fitted(groups), test))


def test_one_row_under_a_twin_name_does_not_take_its_class():
    rng = np.random.default_rng(0)
    means = 0.5 * rng.normal(size=(20, 256))
    groups = [mean + rng.normal(size=(12, 256)) for mean in means]
    twins = [mean + rng.normal(size=(1, 256)) for mean in means[:5]]
    names = means + 0.7 * rng.normal(size=means.shape)
    head = added([*groups, *twins], names=np.concatenate([names, names[:5]]))
    test = np.concatenate([mean + rng.normal(size=(100, 256)) for mean in means[:5]])

    def share_taken(rows):
        own = dataclasses.replace(head, fewest_rows_for_gain=rows)
        return (own.scorer().scores(test).argmax(axis=1) >= 20).mean()

    assert share_taken(head.fewest_rows_for_gain) < 0.1 < 0.3 < share_taken(1)
