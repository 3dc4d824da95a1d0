"""Calibration: the curves that turn scores into chances."""

from collections.abc import Callable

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

    def misfit(factors: np.ndarray) -> float:
        odds = inputs @ factors
        return float(weights @ np.logaddexp(0, np.where(truths, -odds, odds)))

    def slopes(factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = logistic(inputs @ factors)
        hessian = (inputs.T * (weights * chances * (1 - chances))) @ inputs
        return inputs.T @ (weights * (chances - truths)), hessian

    return _likeliest(misfit, slopes, usual, spread, lowest)


def mixture(
    parts: np.ndarray, usual: ArrayLike, spread: ArrayLike, weights: np.ndarray, lowest: ArrayLike
) -> np.ndarray:
    """Does the same for softmax(parts @ factors), of `[n, classes, k]` with the right class first.

    A class with a part of -inf is not there.
    """
    is_there = np.isfinite(parts).all(axis=2)
    leads = np.where(is_there[..., None], parts - parts[:, :1], 0)

    def odds(factors: np.ndarray) -> np.ndarray:
        return np.where(is_there, leads @ factors, -np.inf)

    def slopes(factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared = softmax(odds(factors))[..., None] * leads
        means = shared.sum(axis=1)
        squares = np.tensordot(weights[:, None, None] * shared, leads, ([0, 1], [0, 1]))
        return weights @ means, squares - (means.T * weights) @ means

    def misfit(factors: np.ndarray) -> float:
        return float(-weights @ np.log(softmax(odds(factors))[:, 0].clip(1e-300)))

    return _likeliest(misfit, slopes, usual, spread, lowest)


def _likeliest(
    misfit: Callable[[np.ndarray], float],
    slopes: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    usual: ArrayLike,
    spread: ArrayLike,
    lowest: ArrayLike,
) -> np.ndarray:
    """Runs Newton's method on the factors that no bound holds back."""
    means = fitted = np.array(usual, np.float64)
    bounds, pull = np.asarray(lowest, np.float64), np.asarray(spread, np.float64) ** -2

    def loss(factors: np.ndarray) -> float:
        return misfit(factors) + float(pull @ (factors - means) ** 2 / 2)

    for _ in range(_MOST_STEPS):
        gradient, hessian = slopes(fitted)
        gradient, hessian = gradient + pull * (fitted - means), hessian + np.diag(pull)
        free = (fitted > bounds) | (gradient < 0)
        step = np.zeros_like(fitted)
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        before = loss(fitted)
        while loss(moved := np.maximum(fitted - step, bounds)) > before:
            step /= 2
        change, fitted = np.abs(moved - fitted).max(), moved
        if change < _SETTLED:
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
