import numpy as np
import pytest

from cl_jax.learner.fitting import precision


@pytest.mark.parametrize("spread", [0.0, 0.3])
def test_a_promise_is_broken_no_more_often_than_its_confidence_allows(spread):
    """A row with the score s is right with the chance 0.89 + spread (s - 0.65), at most 1."""
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 2001)

    def chance(scores):
        return (0.89 + spread * (scores - 0.65)).clip(max=1)

    thresholds = []
    for _ in range(400):
        scores = rng.random(600)
        thresholds.append(precision.threshold(scores, rng.random(600) < chance(scores), 0.9, 0.9))
    found = [value for value in thresholds if value is not None]
    assert sum(chance(grid[grid >= value]).mean() < 0.9 for value in found) <= 0.1 * 400
    if spread:  # The best threshold is about 0.37.
        assert len(found) > 320 and 0.4 < np.median(found) < 0.6


def test_known_sizes_and_intervals():
    assert [precision.rows_needed(0.95, 0.9, errors) for errors in (0, 1)] == [45, 77]
    assert precision.threshold(np.arange(45.0), np.ones(45, bool), 0.95, 0.9) == 0
    assert precision.threshold(np.arange(44.0), np.ones(44, bool), 0.95, 0.9) is None
    assert precision.threshold(np.ones(99), np.arange(99) < 90, 0.95, 0.9) is None  # All are tied.
    assert precision.interval(8, 10) == pytest.approx((0.4439, 0.9748), abs=1e-4)
