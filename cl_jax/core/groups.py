"""Small operations on labelled rows, in NumPy."""

import numpy as np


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
