"""What a head says of a row: its score for each class, and how familiar it looks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cl_jax.discriminant import Head, unit

# Tuned on Banking77's training rows, with a quarter of its classes left untaught.
_RIDGE, _ROW_LENGTH, _PROTOTYPE_LENGTH = 0.1, 0.5, 0.25


class Trials(NamedTuple):
    """Rows with known classes, scored as if they had not been taught.

    Attributes:
      gold, rivals: `[n]` the own class's score, and `[n, k]` the best others, the best last.
      familiarity: `[n]`, with all classes.
      as_stranger: `[n]`, the familiarity with the row's own class hidden.
    """

    gold: np.ndarray
    rivals: np.ndarray
    familiarity: np.ndarray
    as_stranger: np.ndarray


class Judge:
    """A head in float64, on the listed class ids. A result's columns are in that order.

    A row is familiar if one prototype explains it. A row of an untaught class is often as near to
    some prototype, but it takes a blend of them to explain it, and it lies further out.
    """

    def __init__(self, head: Head, ids: Sequence[int]) -> None:
        self._center, self._whitener = (part.astype(np.float64) for part in head[:2])
        prototypes, self._gains = head.prototypes[ids].astype(np.float64), head.gains[ids]
        self._prototypes, self._lengths = unit(prototypes), _log_length(prototypes)
        _, singular, self._span = np.linalg.svd(self._prototypes, full_matrices=False)
        self._fit = singular**2 / (singular**2 + _RIDGE)  # Of a ridge regression, by direction.

    def __call__(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores `[n, classes]` and familiarity `[n]`."""
        rows = (features - self._center) @ self._whitener
        cosines, inside = unit(rows) @ self._prototypes.T, unit(rows) @ self._span.T
        return cosines * self._gains, self._familiarity(rows, cosines, inside**2 @ self._fit)

    def trials(self, features: np.ndarray, labels: np.ndarray, caps: np.ndarray | None) -> Trials:
        """`labels` are columns. `caps` are the most that a row's cosine to its class may be."""
        rows, own = (features - self._center) @ self._whitener, (np.arange(len(labels)), labels)
        cosines, inside = unit(rows) @ self._prototypes.T, unit(rows) @ self._span.T
        # Sherman-Morrison gives the regression's fit without the row's own prototype.
        hidden = (self._prototypes @ self._span.T)[labels] * np.sqrt(1 - self._fit)
        shared = (hidden * inside * np.sqrt(1 - self._fit)).sum(axis=1)
        blend = inside**2 @ self._fit
        blend_of_others = blend - shared**2 / (_RIDGE - (hidden**2).sum(axis=1)).clip(1e-9)
        if caps is not None:
            capped = np.minimum(cosines[own], caps)
            blend, cosines[own] = blend - (cosines[own] ** 2 - capped**2) / (1 + _RIDGE), capped
        familiarity, gold = self._familiarity(rows, cosines, blend), (cosines * self._gains)[own]
        cosines[own] = -np.inf
        rivals = np.sort(cosines * self._gains, axis=1)[:, -64:]  # The rest add nothing.
        return Trials(gold, rivals, familiarity, self._familiarity(rows, cosines, blend_of_others))

    def _familiarity(self, rows: np.ndarray, cosines: np.ndarray, blend: np.ndarray) -> np.ndarray:
        """`blend` is the share of each row's squared length that all prototypes explain."""
        best = (cosines * self._gains).argmax(axis=1)
        nearest = cosines[np.arange(len(rows)), best]
        others = np.sqrt(np.maximum(blend - nearest.clip(-1) ** 2 / (1 + _RIDGE), 0))
        # Among very few classes, the rivals of a hidden one point away; a real stranger's do not.
        closeness = np.maximum(nearest * self._gains[best], 0) - others
        return closeness - _ROW_LENGTH * _log_length(rows) - _PROTOTYPE_LENGTH * self._lengths[best]


def _log_length(vectors: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(np.linalg.norm(vectors, axis=1), 1e-6))
