"""Small operations on rows of vectors. Each works on NumPy's arrays and on JAX's."""

from typing import Any, TypeAlias

# NumPy's or JAX's. This package cannot name the latter.
Array: TypeAlias = Any
_LINEAR_PART = 0.4


def unit(vectors: Array) -> Array:
    """Scales the last axis to length one. A zero vector stays zero."""
    return vectors / _squared_length(vectors).clip(1e-24)[..., None] ** 0.5


def log_length(vectors: Array) -> Array:
    return vectors.__array_namespace__().log(_squared_length(vectors).clip(1e-12)) / 2


def logistic(odds: Array) -> Array:
    """Turns log-odds into chances, in a form that cannot overflow."""
    return (1 + odds.__array_namespace__().tanh(odds / 2)) / 2


def whitened(features: Array, center: Array | None, whitener: Array | None) -> Array:
    """Computes (x - center) W. Without those, features are compared at unit length."""
    if center is None or whitener is None:
        return unit(features)
    return (features - center) @ whitener


def _squared_length(vectors: Array) -> Array:
    return (vectors * vectors).sum(axis=-1)


def quadratic_kernel(rows: Array, support: Array) -> Array:
    """Gives k(x, y) = (d² + 2cd) / (1 + 2c) with d = x · y, as `[rows, support]`.

    It is 1 for two equal vectors of length one. Saved models depend on c.
    """
    dots = rows @ support.T
    return dots * (dots + 2 * _LINEAR_PART) / (1 + 2 * _LINEAR_PART)
