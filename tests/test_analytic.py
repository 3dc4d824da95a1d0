"""Class summaries, the discriminant on them, and the method that keeps both."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_jax import discriminant, loop
from cl_jax.learner import calibration
from cl_jax.learner.evidence import Judge
from cl_jax.scatter import Summary
from tests.helpers import build, start


def assert_summarizes(summary, x):
    assert summary.count == len(x) and len(summary.factor) <= min(len(x) - 1, x.shape[1])
    np.testing.assert_allclose(summary.mean, x.mean(axis=0), atol=1e-9)
    centred = x - x.mean(axis=0)
    np.testing.assert_allclose(summary.factor.T @ summary.factor, centred.T @ centred, atol=1e-7)


@given(st.integers(1, 12), st.integers(1, 12), st.booleans())
def test_rows_join_and_leave_a_summary_exactly(first, second, repeated):
    x = np.random.default_rng(0).normal(3, 1, (first + second, 6))
    if repeated:
        x[1::2] = x[0]
    a, b = Summary.of(x[:first]).compact(), Summary.of(x[first:])
    assert_summarizes(whole := (a + b).compact(), x)
    assert_summarizes((whole - b).compact(), x[:first])


def fitted(groups, names=None):
    classes = {label: Summary.of(x).compact() for label, x in enumerate(groups)}
    names = np.zeros((len(groups), groups[0].shape[1])) if names is None else names
    return discriminant.fit(classes, names, shrinkage=1, name_weight=1)


def recall(head, groups):
    judge = Judge(head, list(range(len(groups))))
    return [(judge(x)[0].argmax(axis=1) == label).mean() for label, x in enumerate(groups)]


def test_shared_noise_is_discounted():
    rng = np.random.default_rng(0)
    means, loud = rng.normal(size=(4, 12)), 30 * rng.normal(size=(1, 12))

    def draw():
        return [
            m + 0.3 * rng.normal(size=(60, 12)) + rng.normal(size=(60, 1)) * loud for m in means
        ]

    head, test = fitted(draw()), draw()
    plain = head._replace(whitener=np.eye(12), prototypes=means - head.center)
    assert np.mean(recall(head, test)) > 0.75 > 0.5 > np.mean(recall(plain, test))


def test_a_class_of_ten_thousand_rows_does_not_drown_one_of_five():
    rng = np.random.default_rng(0)
    means = 0.5 * rng.normal(size=(6, 64))

    def draw(*counts):
        return [mean + rng.normal(size=(n, 64)) for mean, n in zip(means, counts, strict=True)]

    train, test = draw(10_000, *[5] * 5), draw(*[400] * 6)
    head = fitted(train)
    heads = head, fitted([x[:5] for x in train]), head._replace(gains=np.ones(6))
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


def test_hiding_a_class_equals_a_judge_without_it():
    rng = np.random.default_rng(0)
    head, x = fitted([rng.normal(size=(3, 8)) for _ in range(5)]), rng.normal(size=(7, 8))
    trials = Judge(head, [0, 1, 2, 3, 4]).trials(x, np.full(7, 2), caps=None)
    np.testing.assert_allclose(trials.as_stranger, Judge(head, [0, 1, 3, 4])(x)[1], atol=1e-7)


def test_scores_are_calibrated_on_fresh_rows():
    rng = np.random.default_rng(0)
    means = 0.55 * rng.normal(size=(25, 48))
    judge = Judge(
        fitted([mean + rng.normal(size=(10, 48)) for mean in means[:20]]), list(range(20))
    )

    def draw(count, classes):
        labels = rng.integers(classes, size=count)
        return means[labels] + rng.normal(size=(count, 48)), labels

    scale = calibration.fit([judge.trials(*draw(1000, 20), caps=None)])
    x, labels = draw(10_000, 25)
    scores = scale.scores(*judge(x))
    best, right = scores.max(axis=1), scores.argmax(axis=1) == labels
    for low in (0.1, 0.4, 0.7):
        band = (best >= low) & (best < low + 0.3)
        assert right[band].mean() == pytest.approx(best[band].mean(), abs=0.08)
    assert (best[right] >= scale.threshold).mean() == pytest.approx(0.95, abs=0.02)


def test_any_order_equals_learning_at_once_and_removal_equals_never(fewrel, tmp_path):
    built = build("fewrel.py", fewrel | {"method.name": "analytic"})
    engine, (stream, blank) = built.engine, start(built, tmp_path)

    def after(*tasks):
        state, own = blank, loop.Stream(stream.train, stream.names, stream.test, tasks, (0,))
        for index in range(len(tasks)):
            state = loop.learn(engine, state, own.task(index))
        return state

    def scores(state):
        return engine.scores(state, stream.test.rows)

    at_once = after(range(6))
    assert np.isfinite(scores(at_once)).sum(axis=1).tolist() == [6] * len(stream.test.rows)
    np.testing.assert_array_equal(scores(after([4, 5], [0], [2, 1, 3])), scores(at_once))
    rest = {label: own for label, own in at_once.extra.summaries().items() if label != 2}
    removed = engine.method.holding(at_once, rest)
    np.testing.assert_array_equal(scores(removed), scores(after([0, 1, 3, 4, 5])))
