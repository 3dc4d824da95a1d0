"""Names for kinds of arrays, and small operations on labelled rows."""

from typing import Any, Literal, TypeAlias

import jax
import numpy as np

# On the host or on a device.
Array: TypeAlias = jax.Array | np.ndarray
# Any nest of containers with arrays as its leaves. Python's types cannot say more.
PyTree: TypeAlias = Any
# A network's weights: nested dicts of arrays, as in Flax.
Params: TypeAlias = dict[str, PyTree]
Metric: TypeAlias = Literal["cosine", "dot"]


def unit(vectors: Array) -> Any:
    """Scales the last axis to length one, in NumPy or in JAX. A zero vector stays zero."""
    squares = (vectors * vectors).sum(axis=-1, keepdims=True).clip(1e-24)
    return (
        vectors / np.sqrt(squares)
        if isinstance(squares, np.ndarray)
        else vectors * jax.lax.rsqrt(squares)
    )


def by_class(labels: np.ndarray) -> dict[int, np.ndarray]:
    """The indices of each class's rows, in order of class id."""
    order = np.argsort(labels, kind="stable")
    classes, firsts = np.unique(labels[order], return_index=True)
    return dict(zip(classes.tolist(), np.split(order, firsts[1:]), strict=False))


def class_means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean of `[n, ...]` values for each class in `labels`, in order of class id."""
    means = [values[members].mean(axis=0) for members in by_class(labels).values()]
    return np.stack(means) if means else values[:0]


def rank_in_class(labels: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows have its label."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks
