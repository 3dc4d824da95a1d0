import numpy as np
import pytest

from cl_jax.learner.fitting import curve, ridge


def direct(rows, targets, weights, penalty):
    """Solves the normal equations, with an offset that is not penalized."""
    x = np.column_stack([rows, np.ones(len(rows))])
    normal = (x.T * weights) @ x + penalty * np.diag([1] * rows.shape[1] + [0])
    solved = np.linalg.solve(normal, (x.T * weights) @ targets)
    return solved[:-1], solved[-1]


def problem(width):
    rng = np.random.default_rng(0)
    weights = rng.random((15, 3)) + 0.1
    weights[:, 1] = weights[:, 0]
    weights[12:, 2] = 0
    return rng.normal(3, size=(15, width)), rng.random((15, 3)), weights


@pytest.mark.parametrize("width", [4, 30], ids=["by features", "by rows"])
def test_held_out_scores_are_those_of_a_fit_without_the_row(width, monkeypatch):
    monkeypatch.setattr(ridge, "_ROWS_AT_ONCE", 5)
    rows, targets, weights = problem(width)
    fitted = ridge.fit(rows, targets, weights, 0.3)
    for column, (wanted, counts) in enumerate(zip(targets.T, weights.T, strict=True)):
        factors, offset = direct(rows, wanted, counts, 0.3)
        np.testing.assert_allclose(fitted.weights[:, column], factors, atol=1e-8)
        assert fitted.offsets[column] == pytest.approx(offset)
        for row in np.flatnonzero(counts):
            factors, offset = direct(rows, wanted, counts * (np.arange(15) != row), 0.3)
            expected = rows[row] @ factors + offset
            assert fitted.held_out[row, column] == pytest.approx(expected, abs=1e-3)
    assert not fitted.held_out[12:, 2].any()


def test_a_group_is_held_out_together():
    rows, targets, weights = problem(30)
    groups = np.arange(15) // 3
    fitted = ridge.fit_dual(rows @ rows.T, targets, weights, 0.3, groups)
    for column, (wanted, counts) in enumerate(zip(targets.T, weights.T, strict=True)):
        factors, offset = direct(rows, wanted, counts * (groups != 1), 0.3)
        expected = rows[3:6] @ factors + offset
        np.testing.assert_allclose(fitted.held_out[3:6, column], expected, atol=1e-3)


def test_a_curve_finds_the_factors_that_made_the_rows_and_keeps_to_its_bounds():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(20_000, 2))
    truths = rng.random(20_000) < 1 / (1 + np.exp(-inputs @ [2, -1]))
    assert curve.fit(inputs, truths, (0, 0), (9, 9)) == pytest.approx([2, -1], abs=0.1)
    assert curve.fit(inputs, truths, (0, 0), (9, 9), lowest=0)[1] == 0
    assert curve.fit(inputs[:0], truths[:0], (3, 4), (9, 9)).tolist() == [3, 4]
