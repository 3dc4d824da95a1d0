"""Weighted ridge regression, with each row also scored as if it had not been taught.

It minimizes Σ weight (x · w + offset - y)² + penalty |w|² for each target. With H the matrix that
maps targets to fitted values, a group S of rows that is left out has the residuals
(I - H_SS)⁻¹ r_S, so holding rows out takes no second solve.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from cl_jax.core.arrays import by_class

# From `[groups, size]` places of rows to each group's block of I - H, without the offset's part.
_Unexplained = Callable[[np.ndarray], np.ndarray]


class Ridge(NamedTuple):
    """Each has a column for each target.

    Attributes:
      weights: one row for each feature; or, from `fit_dual`, for each taught row.
      held_out: one row for each taught row. It is zero where the row has no weight or no group.
    """

    weights: np.ndarray
    offsets: np.ndarray
    held_out: np.ndarray


def fit(
    rows: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    penalty: float,
    groups: np.ndarray | None = None,
) -> Ridge:
    """Solves in the space of the features or of the rows, whichever is smaller.

    Args:
      targets, weights: `[rows, targets]`. Targets with the same weights are solved together.
      groups: a number that rows share if they are held out together, or -1 for a row that is never
        held out. By default each row is held out alone.
    """
    if len(rows) <= rows.shape[1]:
        dual = fit_dual(rows @ rows.T, targets, weights, penalty, groups)
        return dual._replace(weights=rows.T @ dual.weights)
    fitted = _blank(rows.shape[1], targets, rows.dtype)
    for places, columns, shares, wanted in _problems(targets, weights, rows.dtype):
        roots = np.sqrt(shares)[:, None]
        x = rows[places]
        x_mean, y_mean = (shares @ values / shares.sum() for values in (x, wanted))
        x -= x_mean
        x *= roots
        factor = linalg.lu_factor(_penalized(x.T @ x, penalty).T, overwrite_a=True)
        solved = linalg.lu_solve(factor, x.T @ (roots * (wanted - y_mean)))
        fitted.weights[:, columns] = solved
        fitted.offsets[columns] = y_mean - x_mean @ solved
        residuals = roots * (wanted - y_mean) - x @ solved
        in_groups = _groups(groups, places)
        errors = _held_out(residuals, roots, in_groups, _primal_blocks(x, factor, in_groups), True)
        fitted.held_out[np.ix_(places, columns)] = (wanted - errors) * (in_groups >= 0)[:, None]
    return fitted


def fit_dual(
    gram: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    penalty: float,
    groups: np.ndarray | None = None,
    *,
    offset: bool = True,
) -> Ridge:
    """Does the same from the rows' `[n, n]` products with each other, or from any kernel."""
    fitted = _blank(len(gram), targets, gram.dtype)
    for places, columns, shares, wanted in _problems(targets, weights, gram.dtype):
        roots, parts = np.sqrt(shares)[:, None], offset * shares / shares.sum()
        kernel = gram[np.ix_(places, places)]
        to_mean, y_mean = kernel @ parts, parts @ wanted
        kernel -= to_mean[None] + (to_mean - parts @ to_mean)[:, None]
        inverse = linalg.inv(_penalized(kernel * roots * roots.T, penalty), overwrite_a=True)
        solved = inverse @ (roots * (wanted - y_mean))
        coefficients = roots * solved
        coefficients -= parts[:, None] * coefficients.sum(axis=0)  # This is only rounding.
        fitted.weights[np.ix_(places, columns)] = coefficients
        fitted.offsets[columns] = y_mean - to_mean @ coefficients
        in_groups = _groups(groups, places)
        blocks = _dual_blocks(penalty * inverse)
        errors = _held_out(penalty * solved, roots, in_groups, blocks, offset)
        fitted.held_out[np.ix_(places, columns)] = (wanted - errors) * (in_groups >= 0)[:, None]
    return fitted


def alike(weights: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups the columns that have the same weights. Yields each group's rows and columns."""
    groups: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(weights.any(axis=0)).tolist():
        groups.setdefault(weights[:, column].tobytes(), []).append(column)
    return ((np.flatnonzero(weights[:, own[0]]), np.array(own)) for own in groups.values())


def _blank(size: int, targets: np.ndarray, dtype: np.dtype) -> Ridge:
    count = targets.shape[1]
    return Ridge(*(np.zeros(shape, dtype) for shape in ((size, count), count, targets.shape)))


def _problems(
    targets: np.ndarray, weights: np.ndarray, dtype: np.dtype
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Yields the rows and the columns of each solve, with those rows' weights and targets."""
    for places, columns in alike(weights):
        shares = weights[places, columns[0]].astype(dtype)
        yield places, columns, shares, targets[np.ix_(places, columns)].astype(dtype)


def _groups(groups: np.ndarray | None, places: np.ndarray) -> np.ndarray:
    return places if groups is None else groups[places]


def _penalized(products: np.ndarray, penalty: float) -> np.ndarray:
    products.flat[:: len(products) + 1] += penalty
    return products


def _primal_blocks(
    x: np.ndarray, factor: tuple[np.ndarray, np.ndarray], groups: np.ndarray
) -> _Unexplained:
    is_tested = groups >= 0
    solved, among_tested = linalg.lu_solve(factor, x[is_tested].T).T, is_tested.cumsum() - 1
    return lambda rows: np.eye(rows.shape[1]) - solved[among_tested[rows]] @ x[rows].mT


def _dual_blocks(unexplained: np.ndarray) -> _Unexplained:
    return lambda rows: unexplained[rows[:, :, None], rows[:, None]]


def _held_out(
    residuals: np.ndarray,
    roots: np.ndarray,
    groups: np.ndarray,
    unexplained: _Unexplained,
    offset: bool,
) -> np.ndarray:
    """Takes residuals that are scaled by the weights' roots, and gives plain held-out ones."""
    errors = np.zeros_like(residuals)
    of_offset = offset * roots / np.linalg.norm(roots)
    members = [rows for group, rows in by_class(groups).items() if group >= 0]
    for size in {len(rows) for rows in members}:
        rows = np.array([own for own in members if len(own) == size])
        blocks = unexplained(rows) - of_offset[rows] @ of_offset[rows].mT
        blocks += 1e-6 * np.eye(size)  # A group may be all the rows that there are.
        errors[rows] = np.linalg.solve(blocks, residuals[rows]) / roots[rows]
    return errors
