"""Fitting a linear discriminant: cosines in the space that whitens the classes' shared covariance.

The constants were tuned on FewRel sentences outside its benchmark, and on training rows of
Banking77 and 20 Newsgroups.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # It loads `linalg` only when that is used.

from cl_jax.core.groups import by_class
from cl_jax.runtime.vectors import unit, whitened

# Two things keep a large class from drowning a small one. In the shared covariance no class
# weighs more than so many rows.
_MOST_ROWS = 10
# And a mean of n rows is part noise, which lowers its cosines by about sqrt(1 + _NOISE / n).
_NOISE = 1.5
# That gain overshoots for a smaller class than this. Its name has taken out much of the noise
# already, so one row under a mistyped label would beat the real class.
FEWEST_ROWS_FOR_GAIN = 4
# A lower layer shows a text's form more than its meaning, and a name has another form than a row.
_LOWER_WEIGHT_FOR_NAMES = 0.25
_LARGEST_RIDGE = 4.0
_ROWS_AT_ONCE = 1024


class Space(NamedTuple):
    """A feature x scores gain · cos((x - center) W, prototype) for a class.

    Attributes:
      center, whitener: `[1, width]` and W, `[width, width]`; None to compare features as they are.
      gains: `[classes]`; zero for an id that has no class.
    """

    center: np.ndarray | None
    whitener: np.ndarray | None
    prototypes: np.ndarray
    gains: np.ndarray

    @classmethod
    def of_centres(cls, centres: np.ndarray) -> "Space":
        """Compares features with `[classes, width]` points by their plain cosine."""
        return cls(None, None, unit(centres), np.ones(len(centres), np.float32))

    def place(self, features: np.ndarray) -> np.ndarray:
        return whitened(features, self.center, self.whitener)


class Tuning(NamedTuple):
    """`Summaries` describes each setting."""

    shrinkage: float
    name_weight: float
    fewest_rows_for_gain: int
    lower_width: int


def row_weights(counts: np.ndarray) -> np.ndarray:
    """Says what one row of each class weighs in the shared scatter."""
    freedom = np.maximum(counts - 1, 0)
    return np.minimum(freedom, _MOST_ROWS) / np.maximum(freedom, 1)


def shared_scatters(factors: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Sums w_c F_cᵀ F_c over the classes, for each row of `[k, classes]` weights.

    Classes with the same weights are multiplied out together, and once for all k.
    """
    width = factors[0].shape[1]
    totals = np.zeros((len(weights), width, width))
    distinct, group_of_class = np.unique(weights, axis=1, return_inverse=True)
    for group, classes in by_class(group_of_class.ravel()).items():
        block_of_class = np.cumsum([len(factors[c]) for c in classes]) // (4 * _ROWS_AT_ONCE)
        for places in by_class(block_of_class).values():
            block = np.concatenate([factors[c] for c in classes[places]], dtype=np.float64)
            scatter = block.T @ block
            for total, weight in zip(totals, distinct[:, group], strict=True):
                scipy.linalg.blas.daxpy(scatter.ravel(), total.ravel(), a=weight)
    return totals


def fit(
    counts: np.ndarray, means: np.ndarray, names: np.ndarray, scatter: np.ndarray, tuning: Tuning
) -> Space:
    """Fits the geometry in which all classes are equally likely, whatever their counts.

    With a name weight of w, a prototype is (n · mean + w · name) / (n + w), whitened.

    Args:
      means, names: `[classes, width]` in float64; each class's mean, and the feature of its name.
      scatter: the shared scatter under `row_weights(counts)`. It is overwritten.
    """
    has_rows = counts > 0
    names = names + _style_of_rows(means[has_rows], names[has_rows], others=not has_rows.all())
    means = np.where(has_rows[:, None], means, names)
    whitener = _whitener(scatter, counts, tuning.shrinkage, noise=1e-12 * means[0].var())
    if not has_rows.any():
        whitener[: tuning.lower_width] *= _LOWER_WEIGHT_FOR_NAMES
    # The origin counts as one more class, so that a lone class does not vanish.
    center = means.sum(axis=0, keepdims=True) / (len(means) + 1)
    prototypes = (means - center) @ whitener
    names = (names - center) @ whitener
    if _names_help(prototypes[has_rows], names[has_rows]):
        rows = np.maximum(counts, 1)[:, None]
        prototypes = (rows * prototypes + tuning.name_weight * names) / (rows + tuning.name_weight)
    gains = np.sqrt(1 + _NOISE / np.maximum(counts, tuning.fewest_rows_for_gain))
    return Space(*(part.astype(np.float32) for part in (center, whitener, prototypes, gains)))


def _style_of_rows(means: np.ndarray, names: np.ndarray, others: bool) -> np.ndarray:
    """Gives how rows differ from names in general: the mean over the classes that have both.

    If `others` have only a name, it is shrunk, since from a few classes it is mostly their topics.
    """
    return (means - names).sum(axis=0) / (len(means) + (2 if others else 0))


def _whitener(
    scatter: np.ndarray, counts: np.ndarray, shrinkage: float, noise: float
) -> np.ndarray:
    """Gives W with W Wᵀ = ((S / s + r I) / (1 + r))⁻¹, where s is the mean of S's diagonal.

    The ridge r = shrinkage · (width / effective rows)^1.5 fades as rows arrive.
    """
    width = len(scatter)
    variance = np.trace(scatter) / width
    if variance <= noise:
        return np.eye(width)
    freedom = counts - 1
    weights = row_weights(counts)
    effective_rows = (weights @ freedom) ** 2 / (weights**2 @ freedom)
    ridge = max(shrinkage, 1e-6) * np.clip((width / effective_rows) ** 1.5, 0.01, _LARGEST_RIDGE)
    scatter /= variance * (1 + ridge)
    scatter[np.diag_indices(width)] += ridge / (1 + ridge)
    upper = scipy.linalg.cholesky(scatter.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.lapack.dtrtri(upper, overwrite_c=True)[0]


def _names_help(means: np.ndarray, names: np.ndarray) -> bool:
    """Says whether names are much nearer to their classes than chance would have, unlike "007"."""
    means = unit(means)
    names = unit(names)
    nearer_classes = -len(names)  # Each name's own class is counted below too.
    for start in range(0, len(names), _ROWS_AT_ONCE):
        cosines = names[start : start + _ROWS_AT_ONCE] @ means.T
        nearer_classes += (cosines >= cosines.diagonal(start)[:, None]).sum()
    return bool(nearer_classes < 0.25 * len(names) * (len(names) - 1))
