"""Weighted ridge regression, with each row also scored as if it had not been taught.

It minimizes Σ weight (x · w + offset - y)² + penalty |w|² for each target. With H the matrix that
maps targets to fitted values, a group S of rows that is left out has the residuals
(I - H_SS)⁻¹ r_S, so holding rows out takes no second solve.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from cl_jax.core.groups import by_class

_ROWS_AT_ONCE = 2048
# What is held out may be all the rows that there are.
_LEAST_UNEXPLAINED = 1e-6


class Ridge(NamedTuple):
    """Each has a column for each target.

    Attributes:
      weights: one row for each feature; or, from `fit_dual`, for each taught row.
      held_out: one row for each taught row. It is zero where the row has no weight.
    """

    weights: np.ndarray
    offsets: np.ndarray
    held_out: np.ndarray


def fit(
    rows: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    penalty: float,
    *,
    hold_out: bool = True,
) -> Ridge:
    """Solves in the space of the features or of the rows, whichever is smaller.

    Args:
      targets, weights: `[rows, targets]`. Targets with the same weights are solved together, and
        all share the products of the rows that they have in common.
      hold_out: False saves time if `held_out` will not be read.
    """
    if len(rows) <= rows.shape[1]:
        dual = fit_dual(rows @ rows.T, targets, weights, penalty)
        return dual._replace(weights=rows.T @ dual.weights)
    fitted = _blank(rows.shape[1], targets, rows.dtype)
    center, common = rows.mean(axis=0), weights.min(axis=1).astype(rows.dtype)
    of_common = _products(rows, center, common)
    for places, columns, shares, wanted in _problems(targets, weights, rows.dtype):
        row_weights = weights[:, columns[0]].astype(rows.dtype)
        x_mean, y_mean = row_weights @ rows / shares.sum(), shares @ wanted / shares.sum()
        products = of_common + _products(rows, center, row_weights - common)
        products -= np.outer(x_mean - center, shares.sum() * (x_mean - center)).T
        factor = scipy.linalg.cho_factor(_penalized(products, penalty), overwrite_a=True)
        solved = scipy.linalg.cho_solve(
            factor, rows.T @ (row_weights[:, None] * (targets[:, columns] - y_mean))
        )
        fitted.weights[:, columns] = solved
        fitted.offsets[columns] = y_mean - x_mean @ solved
        if hold_out:
            x = rows[places] - x_mean
            whitened = scipy.linalg.solve_triangular(factor[0], x.T, trans="T")
            leverages = shares * (np.square(whitened).sum(axis=0) + 1 / shares.sum())
            errors = (wanted - y_mean - x @ solved) / (1 - leverages + _LEAST_UNEXPLAINED)[:, None]
            fitted.held_out[np.ix_(places, columns)] = wanted - errors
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
    """Does the same from the rows' `[n, n]` products with each other, or from any kernel.

    Args:
      groups: a number that rows share if they are held out together. By default each is alone.
    """
    fitted = _blank(len(gram), targets, gram.dtype)
    for places, columns, shares, wanted in _problems(targets, weights, gram.dtype):
        roots, parts = np.sqrt(shares)[:, None], offset * shares / shares.sum()
        kernel = gram[np.ix_(places, places)]
        to_mean, y_mean = kernel @ parts, parts @ wanted
        kernel -= to_mean[None] + (to_mean - parts @ to_mean)[:, None]
        inverse = scipy.linalg.inv(_penalized(kernel * roots * roots.T, penalty), overwrite_a=True)
        solved = inverse @ (roots * (wanted - y_mean))
        coefficients = roots * solved
        coefficients -= parts[:, None] * coefficients.sum(axis=0)  # This is only rounding.
        fitted.weights[np.ix_(places, columns)] = coefficients
        fitted.offsets[columns] = y_mean - to_mean @ coefficients
        in_groups = places if groups is None else groups[places]
        errors = _held_out(penalty * solved, roots, in_groups, penalty * inverse, offset)
        fitted.held_out[np.ix_(places, columns)] = wanted - errors
    return fitted


def alike(weights: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups the columns that have the same weights. Yields each group's rows and columns."""
    groups: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(weights.any(axis=0)).tolist():
        groups.setdefault(weights[:, column].tobytes(), []).append(column)
    return (
        (np.flatnonzero(weights[:, columns[0]]), np.array(columns)) for columns in groups.values()
    )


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


def _products(rows: np.ndarray, center: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Gives the upper triangle of Σ weight (x - center)(x - center)ᵀ, with no copy of all rows."""
    add_products = scipy.linalg.get_blas_funcs("syrk", [rows])
    total = np.zeros((len(center), len(center)), rows.dtype, order="F")
    places = np.flatnonzero(weights)
    for start in range(0, len(places), _ROWS_AT_ONCE):
        some = places[start : start + _ROWS_AT_ONCE]
        scaled = (rows[some] - center) * np.sqrt(weights[some, None])
        total = add_products(1, scaled.T, beta=1, c=total, overwrite_c=True)
    return total


def _penalized(products: np.ndarray, penalty: float) -> np.ndarray:
    products.flat[:: len(products) + 1] += penalty
    return products


def _held_out(
    residuals: np.ndarray,
    roots: np.ndarray,
    groups: np.ndarray,
    unexplained: np.ndarray,
    offset: bool,
) -> np.ndarray:
    """Takes residuals that are scaled by the weights' roots, and gives plain held-out ones.

    `unexplained` is I - H, without the offset's part.
    """
    errors = np.zeros_like(residuals)
    of_offset = offset * roots / np.linalg.norm(roots)
    members = by_class(groups).values()
    for size in {len(rows) for rows in members}:
        rows = np.array([group for group in members if len(group) == size])
        blocks = unexplained[rows[:, :, None], rows[:, None]] - of_offset[rows] @ of_offset[rows].mT
        blocks += _LEAST_UNEXPLAINED * np.eye(size)
        errors[rows] = np.linalg.solve(blocks, residuals[rows]) / roots[rows]
    return errors
