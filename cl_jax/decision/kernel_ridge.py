"""Kernel ridge regression, with each sentence also scored as if it had not been taught."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from cl_jax.core.arrays import by_class
from cl_jax.runtime.one_pass.passes import Part
from cl_jax.runtime.vectors import quadratic_kernel

# A feature's variance is pulled toward its part's mean, as if by so many rows.
_ROWS_OF_PULL = 10
_NEWTON_STEPS = 50


class Ridge(NamedTuple):
    """All three have a column for each target. An unchecked row has zeros."""

    coefficients: np.ndarray
    offsets: np.ndarray
    held_out: np.ndarray


def standardizer(features: np.ndarray, parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    """Gives the center and scale at which rows have a length of about one, without their flags."""
    ends = np.cumsum([part.size for part in parts])
    variances = np.split(features.var(axis=0, dtype=np.float64), ends[:-1])
    pull = _ROWS_OF_PULL / (_ROWS_OF_PULL + len(features))
    total_weight = sum(part.weight for part in parts if not part.flag)

    def scale(part: Part, variance: np.ndarray) -> np.ndarray:
        if part.flag:
            return np.full(part.size, part.weight**0.5)
        steadied = (1 - pull) * variance + pull * variance.mean() + 1e-8
        return np.sqrt(part.weight / total_weight / part.size / steadied)

    center = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    return center, np.concatenate(list(map(scale, parts, variances)), dtype=np.float32)


def fit(
    rows: np.ndarray,
    targets: np.ndarray,
    checked: np.ndarray,
    sentences: np.ndarray,
    ridge: float,
    typical: np.ndarray | None = None,
) -> Ridge:
    """Solves A = (K + λI)⁻¹ (Y - mean) on the rows that were checked for each target.

    With G = (K + λI)⁻¹, the rows S of one sentence would score Y_S - (G_SS)⁻¹ A_S if left out.

    Args:
      targets, checked: `[rows, targets]`. Targets with the same checked rows share one solution.
      sentences: a number that the rows of one sentence share.
      typical: `[rows, targets]`, the rows that give the mean, if not all that were checked. A row
        that is like no taught one scores that mean.
    """
    coefficients, held_out = np.zeros((2, *targets.shape), np.float32)
    typical = checked if typical is None else checked & typical
    offsets = ((targets & typical).sum(axis=0) / np.maximum(typical.sum(axis=0), 1)).astype(
        np.float32
    )
    groups: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(checked.any(axis=0)).tolist():
        groups.setdefault(checked[:, column].tobytes(), []).append(column)
    for columns in map(np.array, groups.values()):
        places = np.flatnonzero(checked[:, columns[0]])
        wanted = targets[np.ix_(places, columns)].astype(np.float32)
        inverse = _inverse_kernel(rows[places], ridge)
        solved = inverse @ (wanted - offsets[columns])
        coefficients[np.ix_(places, columns)] = solved
        for members in by_class(sentences[places]).values():
            residuals = np.linalg.solve(inverse[np.ix_(members, members)], solved[members])
            held_out[np.ix_(places[members], columns)] = wanted[members] - residuals
    return Ridge(coefficients, offsets, held_out)


def _inverse_kernel(rows: np.ndarray, ridge: float) -> np.ndarray:
    kernel = quadratic_kernel(rows, rows)
    kernel.flat[:: len(kernel) + 1] += ridge
    return np.asarray(linalg.inv(kernel, overwrite_a=True, check_finite=False))


def logistic(
    clues: np.ndarray, truths: np.ndarray, weights: np.ndarray, usual: np.ndarray, pull: np.ndarray
) -> np.ndarray:
    """Minimizes Σ weight · log loss + Σ pull (w - usual)² / 2, by Newton's method."""
    fitted = usual.astype(np.float64)
    for _ in range(_NEWTON_STEPS):
        chances = special.expit(clues @ fitted)
        gradient = clues.T @ (weights * (chances - truths)) + pull * (fitted - usual)
        hessian = (clues.T * weights * chances * (1 - chances)) @ clues + np.diag(pull)
        step = np.linalg.solve(hessian, gradient)
        fitted -= step / max(np.abs(step).max(), 1)  # A full step from far away can overshoot.
    return fitted
