"""A linear discriminant from class summaries: cosines in the space that whitens their scatter.

The constants were tuned on FewRel sentences outside its benchmark, and on training rows of
Banking77 and 20 Newsgroups.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.linalg

from cl_jax.scatter import Summary

# Two things keep a large class from drowning a small one. In the shared covariance no class
# weighs more than so many rows.
_MOST_ROWS = 10
# And a mean of n rows is part noise, which lowers its cosines by about sqrt(1 + _NOISE / n).
_NOISE = 1.5
_LARGEST_RIDGE = 4.0


class Head(NamedTuple):
    """A feature's score for a class is `gain * cosine((x - center) @ whitener, prototype)`.

    Attributes:
      gains: `[class ids]`; zero for an id that has no class.
    """

    center: np.ndarray
    whitener: np.ndarray
    prototypes: np.ndarray
    gains: np.ndarray


def fit(
    classes: Mapping[int, Summary], names: np.ndarray, shrinkage: float, name_weight: float
) -> Head:
    """All classes are equally likely, whatever their counts.

    Args:
      names: `[class ids, width]`, the feature of each class's name.
    """
    labels = sorted(classes, key=lambda c: classes[c].mean.tobytes())  # Not by teaching order.
    summaries = [classes[label] for label in labels]
    whitener = _whitener(summaries, shrinkage)
    counts = np.array([[own.count] for own in summaries])
    means, named = np.stack([own.mean for own in summaries]), names[labels].astype(np.float64)
    # The origin counts as one more class, so that a lone class does not vanish.
    center = means.sum(axis=0, keepdims=True) / (len(means) + 1)
    named += means.mean(axis=0) - named.mean(axis=0)  # What all names share is only their style.
    means, named = (means - center) @ whitener, (named - center) @ whitener
    if _names_help(means, named):
        means = (counts * means + name_weight * named) / (counts + name_weight)
    prototypes, gains = np.zeros(names.shape), np.zeros(len(names))
    prototypes[labels], gains[labels] = means, np.sqrt(1 + _NOISE / counts[:, 0])
    return Head(*(part.astype(np.float32) for part in (center, whitener, prototypes, gains)))


def _whitener(classes: list[Summary], shrinkage: float) -> np.ndarray:
    """W, with `W W^T` the inverse of the shared covariance, shrunk and scaled to a mean of one."""
    width, freedom = len(classes[0].mean), np.array([own.count - 1 for own in classes])
    weights = np.minimum(freedom, _MOST_ROWS) / np.maximum(freedom, 1)  # Of one row.
    factor = np.vstack([own.factor * w**0.5 for own, w in zip(classes, weights, strict=True)])
    covariance = factor.T @ factor
    if (variance := np.trace(covariance) / width) <= 1e-12 * classes[0].mean.var():
        return np.eye(width)
    effective_rows = (weights @ freedom) ** 2 / (weights**2 @ freedom)
    ridge = max(shrinkage, 1e-6) * np.clip((width / effective_rows) ** 1.5, 0.01, _LARGEST_RIDGE)
    covariance /= variance * (1 + ridge)
    covariance[np.diag_indices(width)] += ridge / (1 + ridge)
    return scipy.linalg.lapack.dtrtri(scipy.linalg.cholesky(covariance))[0]


def _names_help(means: np.ndarray, names: np.ndarray) -> bool:
    """Whether a name is much nearer to its own class than chance would have it, unlike "007"."""
    cosines = unit(names) @ unit(means).T
    ahead = (cosines >= cosines.diagonal()[:, None]).sum() - len(names)
    return bool(ahead < 0.25 * len(names) * (len(names) - 1))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
