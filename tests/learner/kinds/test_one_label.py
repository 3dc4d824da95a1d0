"""The rule's algebra against direct solutions, and its statistics against simulation."""

import numpy as np
import pytest

from cl_jax.learner.kinds.one_label import calibration, familiarity, gates
from cl_jax.runtime.rules.gates import Gates, bands
from cl_jax.runtime.rules.rule import Inputs
from cl_jax.runtime.vectors import unit
from tests.models.test_discriminant import fitted


def test_hiding_a_class_equals_never_having_it():
    rng = np.random.default_rng(0)
    head, x = fitted([rng.normal(size=(3, 8)) for _ in range(5)]), rng.normal(size=(7, 8))
    trials = familiarity.trials(familiarity.of_classes(head, np.arange(5)), x, np.full(7, 2))
    without = familiarity.of_classes(head, np.array([0, 1, 3, 4]))
    np.testing.assert_allclose(trials.stranger_familiarity, without.of(without.place(x)), atol=1e-7)


def test_scores_are_calibrated_on_fresh_rows():
    rng = np.random.default_rng(0)
    means = 0.55 * rng.normal(size=(25, 48))
    head = fitted([mean + rng.normal(size=(10, 48)) for mean in means[:20]])
    space = familiarity.of_classes(head, np.arange(20))

    def draw(count, classes):
        labels = rng.integers(classes, size=count)
        return means[labels] + rng.normal(size=(count, 48)), labels

    rule = calibration.fit(familiarity.trials(space, *draw(1000, 20))).replace(space=space)
    x, labels = draw(10_000, 25)
    fits = np.ones((len(x), 20), bool)
    _, probabilities = rule.probabilities(Inputs([""] * len(x), x, np.zeros(len(x)), fits))
    best, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    for low in (0.1, 0.4, 0.7):
        band = (best >= low) & (best < low + 0.3)
        assert right[band].mean() == pytest.approx(best[band].mean(), abs=0.08)
    assert (best[right] >= rule.threshold).mean() == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("band_count", [1, 7])
def test_a_gate_is_the_weighted_ridge_regression_on_its_kernels_features(band_count):
    rng = np.random.default_rng(0)
    points, gaps = unit(rng.normal(size=(30, 5))), rng.choice([-3.0, -1.2, 1.4, 3.5], 30)
    targets, sentences = np.repeat([1.0, -1.0], [8, 22]), rng.integers(10, size=30)
    row_bands, weights = bands(gaps, band_count), gates.row_weights(targets)
    with_offset = np.column_stack([points, np.full(30, gates.BAND_OFFSET**0.5)])
    by_band = (row_bands[:, :, None] * with_offset[:, None]).reshape(30, -1)
    explicit = np.column_stack([by_band, np.ones(30)])

    def predictions(kept):
        x, w = explicit[kept], weights[kept]
        normal = (x.T * w) @ x + gates.RIDGE * np.diag([1] * by_band.shape[1] + [0])
        return explicit @ np.linalg.solve(normal, (x.T * w) @ targets[kept])

    found = gates.regression(points, row_bands, targets, sentences)
    gate = Gates(None, None, None, np.zeros((1, 5)), found.weights[None], found.offsets[None])
    margins = gate.margins(points, gaps, np.zeros(30, int))
    np.testing.assert_allclose(margins, predictions(np.ones(30, bool)), atol=1e-6)
    held_out = [predictions(sentences != sentence)[n] for n, sentence in enumerate(sentences)]
    np.testing.assert_allclose(found.held_out_margins, held_out, atol=1e-4)
