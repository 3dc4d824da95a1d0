"""Fitting a linear discriminant: cosines in the space that whitens the classes' shared scatter.

The constants were tuned on FewRel sentences outside its benchmark, and on training rows of
Banking77 and 20 Newsgroups.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from flax import struct

from cl_jax.core.arrays import Array, by_class, unit
from cl_jax.heads.head import Scorer

# Two things keep a large class from drowning a small one. In the shared covariance no class
# weighs more than so many rows.
_MOST_ROWS = 10
# And a mean of n rows is part noise, which lowers its cosines by about sqrt(1 + _NOISE / n).
_NOISE = 1.5
_LARGEST_RIDGE = 4.0
_AT_ONCE = 1024


@struct.dataclass
class Geometry(Scorer):
    """A feature's score for a class is `gain * cosine((x - center) @ whitener, prototype)`.

    Attributes:
      center, whitener: `[1, width]` and `[width, width]`; None to compare features as they are.
      gains: `[classes]`; zero for an id that has no class.
    """

    center: Array | None
    whitener: Array | None
    prototypes: Array
    gains: Array

    def place(self, features: Array) -> Any:
        """Features in the prototypes' space, in NumPy or in JAX."""
        if self.center is None or self.whitener is None:
            return unit(features)
        return (features - self.center) @ self.whitener

    def scores(self, features: Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            cosines = unit(self.place(features)) @ unit(self.prototypes).T
        return jnp.where(self.gains[None] > 0, cosines * self.gains[None], -jnp.inf)


def row_weights(counts: np.ndarray) -> np.ndarray:
    """What one row of each class weighs in the shared scatter."""
    return np.minimum(counts - 1, _MOST_ROWS) / np.maximum(counts - 1, 1)


def shared_scatters(factors: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """`[k, width, width]`: the classes' scatters, summed under each of `[k, classes]` weights.

    Classes with the same weights are multiplied out together, and once for all k.
    """
    width = factors[0].shape[1]
    totals = np.zeros((len(weights), width, width))
    distinct, kinds = np.unique(weights, axis=1, return_inverse=True)
    for kind, members in by_class(kinds.ravel()).items():
        blocks = np.cumsum([len(factors[member]) for member in members]) // (4 * _AT_ONCE)
        for some in by_class(blocks).values():
            block = np.concatenate([factors[member] for member in members[some]], dtype=np.float64)
            scatter = block.T @ block
            for total, weight in zip(totals, distinct[:, kind], strict=True):
                scipy.linalg.blas.daxpy(scatter.ravel(), total.ravel(), a=weight)
    return totals


def fit(
    counts: np.ndarray,
    means: np.ndarray,
    names: np.ndarray,
    scatter: np.ndarray,
    shrinkage: float,
    name_weight: float,
) -> Geometry:
    """All classes are equally likely, whatever their counts.

    Args:
      means, names: `[classes, width]` in float64; each class's mean, and the feature of its name.
      scatter: the shared scatter under `row_weights(counts)`. It is overwritten.
    """
    whitener = _whitener(scatter, counts, shrinkage, noise=1e-12 * means[0].var())
    # The origin counts as one more class, so that a lone class does not vanish.
    center = means.sum(axis=0, keepdims=True) / (len(means) + 1)
    names = names + means.mean(axis=0) - names.mean(axis=0)  # What all names share is their style.
    means, names = (means - center) @ whitener, (names - center) @ whitener
    if _names_help(means, names):
        means = (counts[:, None] * means + name_weight * names) / (counts[:, None] + name_weight)
    parts = center, whitener, means, np.sqrt(1 + _NOISE / counts)
    return Geometry(*(part.astype(np.float32) for part in parts))


def _whitener(
    scatter: np.ndarray, counts: np.ndarray, shrinkage: float, noise: float
) -> np.ndarray:
    """W, with `W W^T` the inverse of the shared covariance, shrunk and scaled to a mean of one."""
    width, freedom, weights = len(scatter), counts - 1, row_weights(counts)
    if (variance := np.trace(scatter) / width) <= noise:
        return np.eye(width)
    effective_rows = (weights @ freedom) ** 2 / (weights**2 @ freedom)
    ridge = max(shrinkage, 1e-6) * np.clip((width / effective_rows) ** 1.5, 0.01, _LARGEST_RIDGE)
    scatter /= variance * (1 + ridge)
    scatter[np.diag_indices(width)] += ridge / (1 + ridge)
    upper = scipy.linalg.cholesky(scatter.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.lapack.dtrtri(upper, overwrite_c=True)[0]


def _names_help(means: np.ndarray, names: np.ndarray) -> bool:
    """Whether a name is much nearer to its own class than chance would have it, unlike "007"."""
    means, names, ahead = unit(means), unit(names), -len(names)
    for start in range(0, len(names), _AT_ONCE):
        cosines = names[start : start + _AT_ONCE] @ means.T
        ahead += (cosines >= cosines.diagonal(start)[:, None]).sum()
    return bool(ahead < 0.25 * len(names) * (len(names) - 1))
