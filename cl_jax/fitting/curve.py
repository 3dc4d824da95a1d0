"""Calibration: the curves that turn scores into chances."""

import numpy as np
from numpy.typing import ArrayLike

from cl_jax.runtime.vectors import logistic, softmax

_MOST_STEPS = 100
_SETTLED = 1e-7


def fit(
    inputs: np.ndarray,
    truths: np.ndarray,
    usual: ArrayLike,
    spread: ArrayLike,
    *,
    weights: np.ndarray | None = None,
    lowest: ArrayLike = -np.inf,
) -> np.ndarray:
    """Runs a logistic regression of `[n]` truths on `[n, k]` inputs, and gives its k factors.

    A few rows are often separable, so each factor has a normal prior.

    Args:
      usual, spread: each prior's mean and standard deviation.
      lowest: a bound on each factor, such as zero where more of an input can never be worse.
    """
    weights = np.ones(len(truths)) if weights is None else weights
    means = fitted = np.array(usual, np.float64)
    lowest = np.asarray(lowest, np.float64)
    pull = np.asarray(spread, np.float64) ** -2

    def loss(factors: np.ndarray) -> float:
        odds = inputs @ factors
        misfit = weights @ np.logaddexp(0, np.where(truths, -odds, odds))
        return float(misfit + pull @ (factors - means) ** 2 / 2)

    for _ in range(_MOST_STEPS):  # Newton's method, on the factors that no bound holds back.
        chances = logistic(inputs @ fitted)
        gradient = inputs.T @ (weights * (chances - truths)) + pull * (fitted - means)
        hessian = (inputs.T * (weights * chances * (1 - chances))) @ inputs + np.diag(pull)
        free = (fitted > lowest) | (gradient < 0)
        step = np.zeros_like(fitted)
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        before = loss(fitted)
        while loss(moved := np.maximum(fitted - step, lowest)) > before:
            step /= 2
        fitted = moved
        if np.abs(step).max() < _SETTLED:
            break
    return fitted


def sharpness(scores: np.ndarray, usual: float, weights: np.ndarray | None = None) -> float:
    """Fits s in softmax(s · scores), where each row's right class is in its first column.

    Its prior is that log s lies about one from log `usual`. A score of -inf stands for no class.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    leads = np.where(np.isfinite(scores), scores - scores[:, :1], 0)
    low, high = 0.0, 7.0
    while high - low > 1e-3:  # Bisects for the log s at which the loss has no slope.
        middle = (low + high) / 2
        factor = np.exp(middle)
        slope = factor * weights @ (softmax(factor * scores) * leads).sum(axis=1)
        low, high = (low, middle) if slope + middle > np.log(usual) else (middle, high)
    return float(np.exp(low))
