"""How familiar a row looks: whether it belongs to any taught class at all."""

from typing import Any, NamedTuple, Self

import numpy as np
from flax import struct

from cl_jax.core.arrays import Array, unit
from cl_jax.heads.whitening import Geometry

# Tuned on Banking77's training rows, with a quarter of its classes left untaught.
_RIDGE, _ROW_LENGTH, _PROTOTYPE_LENGTH = 0.1, 0.5, 0.25
_RIVALS = 64  # The rest add nothing to a softmax.


class Trials(NamedTuple):
    """Rows with known classes, scored as if they had not been taught.

    Attributes:
      gold, rivals: `[n]` the own class's score, and `[n, k]` the best others, the best last.
      familiarity: `[n]`, with all classes.
      as_stranger: `[n]`, the familiarity with the row's own class hidden.
      mistaken: `[n]`, the column of the class that it is then taken for.
      cosines: `[n, 2]`, to its own class and to that one.
    """

    gold: np.ndarray
    rivals: np.ndarray
    familiarity: np.ndarray
    as_stranger: np.ndarray
    mistaken: np.ndarray
    cosines: np.ndarray


def gold_and_rivals(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    own, others = (np.arange(len(labels)), labels), np.array(scores, np.float64)
    others[own] = -np.inf
    best = np.partition(others, -min(_RIVALS, others.shape[1]), axis=1)[:, -_RIVALS:]
    return scores[own], np.sort(best, axis=1)


@struct.dataclass
class Familiarity:
    """A row is familiar if one prototype explains it.

    A row of an untaught class is often as near to some prototype, but it takes a blend of them to
    explain it, and it lies further out.

    Attributes:
      geometry: with prototypes of length one. `lengths` has the logarithms of their real lengths.
      span, fit: the directions that the prototypes span, and how much of each a ridge regression
        on them explains.
    """

    geometry: Geometry
    lengths: Array
    span: Array
    fit: Array

    @classmethod
    def of(cls, geometry: Geometry, ids: np.ndarray) -> Self:
        """For the listed classes, which become the columns 0, 1, ... in that order."""
        prototypes = np.asarray(geometry.prototypes, np.float64)[ids]
        directions = unit(prototypes)
        if len(ids) > directions.shape[1]:
            squares, columns = np.linalg.eigh(directions.T @ directions)
            span, squares = columns.T, squares.clip(0)
        else:
            _, singular, span = np.linalg.svd(directions, full_matrices=False)
            squares = singular**2
        own = Geometry(
            geometry.center, geometry.whitener, directions, np.asarray(geometry.gains)[ids]
        )
        return cls(own, _log_length(prototypes), span, squares / (squares + _RIDGE))

    def __call__(self, features: Array) -> Any:
        """`[n]`, in NumPy or in JAX."""
        rows, cosines, inside = self._placed(features)
        return self._of(rows, cosines, inside**2 @ self.fit)

    def trials(self, features: np.ndarray, labels: np.ndarray, caps: np.ndarray | None) -> Trials:
        """`labels` are columns. `caps` are the most that a row's cosine to its class may be."""
        rows, cosines, inside = self._placed(features.astype(np.float64))
        own, unexplained = (np.arange(len(labels)), labels), np.sqrt(1 - self.fit)
        # Sherman-Morrison gives the regression's fit without the row's own prototype.
        hidden = self.geometry.prototypes[labels] @ self.span.T * unexplained
        shared, blend = (hidden * inside * unexplained).sum(axis=1), inside**2 @ self.fit
        blend_of_others = blend - shared**2 / (_RIDGE - (hidden**2).sum(axis=1)).clip(1e-9)
        if caps is not None:
            capped = np.minimum(cosines[own], caps)
            blend, cosines[own] = blend - (cosines[own] ** 2 - capped**2) / (1 + _RIDGE), capped
        scores = gold_and_rivals(cosines * self.geometry.gains, labels)
        familiarity, to_own = self._of(rows, cosines, blend), cosines[own]
        cosines[own] = -np.inf
        mistaken = (cosines * self.geometry.gains).argmax(axis=1)
        both = np.column_stack([to_own, cosines[own[0], mistaken]])
        return Trials(
            *scores, familiarity, self._of(rows, cosines, blend_of_others), mistaken, both
        )

    def _placed(self, features: Array) -> tuple[Any, Any, Any]:
        rows = self.geometry.place(features)
        return rows, unit(rows) @ self.geometry.prototypes.T, unit(rows) @ self.span.T

    def _of(self, rows: Array, cosines: Array, blend: Array) -> Any:
        """`blend` is the share of each row's squared length that all prototypes explain."""
        gains = self.geometry.gains
        best = (cosines * gains[None]).argmax(axis=1)
        nearest = best.__array_namespace__().take_along_axis(cosines, best[:, None], axis=1)[:, 0]
        others = (blend - nearest.clip(-1) ** 2 / (1 + _RIDGE)).clip(0) ** 0.5
        # Among very few classes, the rivals of a hidden one point away; a real stranger's do not.
        closeness = (nearest * gains[best]).clip(0) - others
        return closeness - _ROW_LENGTH * _log_length(rows) - _PROTOTYPE_LENGTH * self.lengths[best]


def _log_length(vectors: Any) -> Any:
    return vectors.__array_namespace__().log((vectors**2).sum(axis=1).clip(1e-12)) / 2
