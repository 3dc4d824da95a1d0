"""A head of class summaries, which rows can join and leave exactly."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import jax
import numpy as np
from flax import struct

from cl_jax.core.arrays import by_class
from cl_jax.heads import whitening
from cl_jax.heads.head import Head
from cl_jax.heads.scatter import SPARE_ROWS, Summary
from cl_jax.heads.whitening import Geometry


@struct.dataclass
class Discriminant(Head):
    """Every class's `Summary`, in float32 arrays of fixed shape in which zeros mean empty.

    Attributes:
      factors: `[capacity, width]`, the classes' scatter factors end to end in order of id.
      ranks: `[classes]`, how many of those rows are each class's.
      names: `[classes, width]`, the feature of each class's name.
      shrinkage: how far the covariance is pulled to a sphere, for a given number of rows.
      name_weight: how many examples a class's name counts as, if the names tell the classes apart.
    """

    counts: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    ranks: np.ndarray
    names: np.ndarray
    shrinkage: float = struct.field(pytree_node=False, default=1.0)
    name_weight: float = struct.field(pytree_node=False, default=1.0)

    @classmethod
    def empty(cls, classes: int, rows: int, width: int, **settings: float) -> Self:
        heights = classes, min(rows, classes * (width + SPARE_ROWS)), classes
        means, factors, names = (np.zeros((height, width), np.float32) for height in heights)
        counts, ranks = np.zeros((2, classes), np.int32)
        return cls(counts, means, factors, ranks, names, **settings)

    def scores(self, features: jax.Array) -> jax.Array:
        return self.scorer().scores(features)

    def scorer(self) -> Geometry:
        return self._geometry

    def centres(self) -> np.ndarray:
        return self.means

    def add(self, features: np.ndarray, labels: np.ndarray) -> Self:
        return self._changed({c: self._summary(c) + new for c, new in _summaries(features, labels)})

    def remove(self, features: np.ndarray, labels: np.ndarray) -> Self:
        return self._changed({c: self._summary(c) - out for c, out in _summaries(features, labels)})

    def merge(self, source: int, target: int) -> Self:
        joined = self._summary(target) + self._summary(source)
        return self._changed({target: joined}).forget(np.array([source]))

    def forget(self, labels: np.ndarray) -> Self:
        nothing, width = np.zeros((len(labels), self.means.shape[1])), self.means.shape[1]
        return self._changed(dict.fromkeys(labels.tolist(), Summary.empty(width))).named(
            nothing, labels
        )

    def named(self, features: np.ndarray, labels: np.ndarray) -> Self:
        names = np.array(self.names)
        names[labels] = features
        return dataclasses.replace(self, names=names)

    def without(
        self, folds: Sequence[tuple[np.ndarray, np.ndarray]], exact: bool
    ) -> Iterator[Geometry]:
        """`remove(*fold).scorer()` for each fold of features and labels, in one pass over all.

        Args:
          exact: whether the features are the very ones that were added, not a later encoder's.
        """
        ids, size = self._ids, len(self.counts)
        exact &= self.shrinkage >= 0.01  # A smaller ridge may not cover a subtraction's rounding.
        left = [self.counts - np.bincount(labels, minlength=size) for _, labels in folds]
        for fold, counts, scatter in zip(folds, left, self._scatters(left), strict=True):
            means, weights, parts = self.means.astype(np.float64), whitening.row_weights(counts), []
            for label, out in _summaries(*fold):
                means[label], leaving = self._summary(label).without(out, exact)
                parts.append(leaving * weights[label] ** 0.5)
            before, leaving = np.trace(scatter), np.concatenate(parts)
            scatter -= leaving.T @ leaving
            scatter *= np.trace(scatter) > 1e-3 * before  # Or what is left is mostly rounding.
            yield self._fit(counts[ids], means[ids], scatter)

    @functools.cached_property
    def _ids(self) -> list[int]:
        """The classes, in an order that their ids do not decide, so nor do they the rounding."""
        return sorted(np.flatnonzero(self.counts).tolist(), key=lambda c: self.means[c].tobytes())

    @functools.cached_property
    def _factors(self) -> list[np.ndarray]:
        return np.split(self.factors, self.ranks.cumsum())[:-1]

    @functools.cached_property
    def _geometry(self) -> Geometry:
        if not (ids := self._ids):
            whitener = np.eye(self.means.shape[1], dtype=np.float32)
            return Geometry(self.means[:1], whitener, self.means, self.counts.astype(np.float32))
        (scatter,) = self._scatters([self.counts])
        return self._fit(self.counts[ids], self.means[ids].astype(np.float64), scatter)

    def _scatters(self, counts: Sequence[np.ndarray]) -> np.ndarray:
        weights = whitening.row_weights(np.array(counts)[:, self._ids])
        return whitening.shared_scatters([self._factors[label] for label in self._ids], weights)

    def _fit(self, counts: np.ndarray, means: np.ndarray, scatter: np.ndarray) -> Geometry:
        names = self.names[self._ids].astype(np.float64)
        own = whitening.fit(counts, means, names, scatter, self.shrinkage, self.name_weight)
        prototypes, gains = np.zeros_like(self.means), np.zeros(len(self.means), np.float32)
        prototypes[self._ids], gains[self._ids] = own.prototypes, own.gains
        return Geometry(own.center, own.whitener, prototypes, gains)

    def _summary(self, label: int) -> Summary:
        mean = self.means[label].astype(np.float64)
        return Summary(int(self.counts[label]), mean, self._factors[label])

    def _changed(self, classes: Mapping[int, Summary]) -> Self:
        counts, means, parts = np.array(self.counts), np.array(self.means), list(self._factors)
        for label, own in classes.items():
            counts[label], means[label], parts[label] = own.count, own.mean, own.compact().factor
        ranks = np.array([len(part) for part in parts], np.int32)
        # A model may hold more rows than it lists: a merge in format 1 counted some twice.
        factors = np.zeros((max(len(self.factors), ranks.sum()), means.shape[1]), np.float32)
        np.concatenate(parts, out=factors[: ranks.sum()], casting="same_kind")
        return dataclasses.replace(self, counts=counts, means=means, factors=factors, ranks=ranks)


def _summaries(features: np.ndarray, labels: np.ndarray) -> Iterator[tuple[int, Summary]]:
    return ((label, Summary.of(features[rows])) for label, rows in by_class(labels).items())
