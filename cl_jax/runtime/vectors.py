"""Small operations on rows of vectors."""

from typing import Any, TypeAlias

import numpy as np

# NumPy's, or for `unit` and `whitened` also JAX's, which this package cannot name.
Array: TypeAlias = Any


def unit(vectors: Array) -> Array:
    """Scales the last axis to length one. A zero vector stays zero."""
    return vectors / _squared_length(vectors).clip(1e-24)[..., None] ** 0.5


def whitened(features: Array, center: Array | None, whitener: Array | None) -> Array:
    """Computes (x - center) W. Without those, features are compared at unit length."""
    if center is None or whitener is None:
        return unit(features)
    return (features - center) @ whitener


def log_length(vectors: np.ndarray) -> np.ndarray:
    return np.log(_squared_length(vectors).clip(1e-12)) / 2


def logistic(odds: np.ndarray) -> np.ndarray:
    """Turns log-odds into chances, in a form that cannot overflow."""
    return np.exp(-np.logaddexp(0, -odds))


def softmax(scores: np.ndarray) -> np.ndarray:
    ratios = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return ratios / ratios.sum(axis=-1, keepdims=True)


def _squared_length(vectors: Array) -> Array:
    return (vectors * vectors).sum(axis=-1)
