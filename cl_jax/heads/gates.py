"""What tells a class's rows from rows of no class: a ridge regression, and the nearest such row.

Rows of no class have no common mean, so each class is set against those that lie nearest to it.
For an entity pair, the weights also vary with how far apart the entities are, and in which order.
The constants were tuned on training sentences of CoNLL04.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from flax import struct

from cl_jax.core.arrays import Array, by_class, unit

_RIDGE, _OFFSET, _BIAS = 0.4, 0.4, 0.8
_GAPS, _GAP_WIDTH = np.array([[-4, -2.75, -1.5, 1.5, 2.75, 4]], np.float32), 1.5
_SAFE_LEAD = 0.15  # Chosen on Banking77's training rows.
_AGAINST_A_ROW, _FEWEST_AGAINST, _MOST_AGAINST = 30, 200, 1500


@struct.dataclass
class Gates:
    """A margin is about 1 for a row of the class, and -1 for a row of none.

    Attributes:
      weights, offsets: `[classes, bands, width]` and `[classes, bands]`; see `_bands`.
      active: `[classes]`, false for a class that no row was set against.
      anchors, opposed: `[k, width]` rows of none in the head's own space, at unit length; and
        `[classes, k]`, which of them count against each class.
    """

    center: Array
    weights: Array
    offsets: Array
    active: Array
    anchors: Array
    opposed: Array

    def leads(
        self, points: Array, columns: Array, cosines: Array, kept: Array | bool = True
    ) -> Any:
        """How far each unit point's cosine to one class is from a safe lead over all anchors.

        It is zero, or else negative.
        """
        nearest = (points @ self.anchors.T * (self.opposed[columns] & kept)).max(axis=1)
        return (cosines - nearest - _SAFE_LEAD).clip(max=0)

    def margins(self, features: Array, gaps: Array, columns: Array) -> Any:
        """Each row's for one class, in NumPy or in JAX."""
        rows, count = unit(features - self.center), self.offsets.shape[1]
        by_band = (self.weights[columns] * rows[:, None]).sum(axis=2) + self.offsets[columns]
        return (by_band * _bands(gaps, count)).sum(axis=1)


class Evidence(NamedTuple):
    """Rows of classes and of none. Those of one sentence have the same `context`."""

    features: np.ndarray
    gaps: np.ndarray
    contexts: np.ndarray


class Sides(NamedTuple):
    """Which rows of the evidence a class has, and which are none of it.

    Attributes:
      misfits: none of it too, but of types that it does not join. A few serve for untyped rows.
    """

    own: np.ndarray
    against: np.ndarray
    misfits: np.ndarray


def fit(
    evidence: Evidence, classes: Sequence[Sides], anchors: np.ndarray, opposed: np.ndarray
) -> tuple[Gates, list[dict[int, float]]]:
    """Also returns, for each class, its rows' margins as if their sentences had been left out."""
    center = evidence.features.mean(axis=0, keepdims=True, dtype=np.float64).astype(np.float32)
    rows, count = unit(evidence.features - center), 1 + _GAPS.size * bool(evidence.gaps.any())
    weights = np.zeros((len(classes), count, rows.shape[1]), np.float32)
    offsets, held_out = np.zeros(weights.shape[:2], np.float32), list[dict[int, float]]()
    for column, (own, against, misfits) in enumerate(classes):
        most = min(max(_AGAINST_A_ROW * len(own), _FEWEST_AGAINST), _MOST_AGAINST)
        against = _nearest(rows, own, against, most)
        against = np.append(against, _nearest(rows, own, misfits, max(len(against) // 3, 60)))
        if not (len(own) and len(against)):
            held_out.append({})
            continue
        members, sizes = np.append(own, against), [len(own), len(against)]
        targets, shares = np.repeat([1.0, -1.0], sizes), np.repeat(np.power(sizes, -0.5), sizes)
        # A model of the first release does not know its rows' gaps.
        bands = _bands(evidence.gaps[members] * evidence.gaps[own].all(), count)
        kernel = (rows[members] @ rows[members].T + _OFFSET) * (bands @ bands.T) + _BIAS
        inverse = np.linalg.inv(kernel + np.diag(_RIDGE * shares.mean() / shares))
        dual = inverse @ targets
        weights[column] = (dual * bands.T) @ rows[members]
        offsets[column] = _OFFSET * dual @ bands
        offsets[column, 0] += _BIAS * dual.sum() / bands[0, 0]
        for group in by_class(evidence.contexts[members]).values():
            targets[group] -= np.linalg.solve(inverse[np.ix_(group, group)], dual[group])
        held_out.append(dict(zip(members.tolist(), targets.tolist(), strict=True)))
    active = np.array(list(map(bool, held_out)))
    return Gates(center, weights, offsets, active, anchors, opposed), held_out


def _nearest(rows: np.ndarray, own: np.ndarray, others: np.ndarray, most: int) -> np.ndarray:
    if len(others) <= most:
        return others
    return others[np.argsort(-rows[others] @ rows[own].sum(axis=0), kind="stable")[:most]]


def _bands(gaps: Any, count: int) -> Any:
    """`[n, count]`: a constant and, for entity pairs, how near the gap is to each of `_GAPS`."""
    library, constant = gaps.__array_namespace__(), gaps[:, None] * 0 + 1
    if count == 1:
        return constant
    near = unit(library.exp(-((gaps[:, None] - _GAPS) ** 2) / _GAP_WIDTH)) * (gaps[:, None] != 0)
    return library.concat([constant, near], axis=1) * 0.5**0.5
