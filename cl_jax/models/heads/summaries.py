"""Every class's summary, which rows can join and leave exactly, and the space that they give."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from cl_jax.core.groups import by_class
from cl_jax.models.heads import whitening
from cl_jax.models.heads.scatter import SPARE_ROWS, Summary
from cl_jax.models.heads.whitening import Space

Fold = tuple[np.ndarray, np.ndarray]  # The features and labels of some rows.


@dataclasses.dataclass(frozen=True)
class Summaries:
    """Every class's `Summary`, in float32 arrays of fixed shape in which zeros mean empty.

    Attributes:
      factors: `[capacity, width]`, the classes' scatter factors end to end in order of id.
      ranks: `[classes]`, how many of those rows are each class's.
      names: `[classes, width]`, the feature of each class's name. A class may have only that.
      shrinkage: how far the covariance is pulled to a sphere, for a given number of rows.
      name_weight: how many examples a class's name counts as, if the names tell the classes apart.
      fewest_rows_for_gain: a smaller class gets no more gain than one of so many rows.
      lower_width: how many of a text's first features are from below the encoder's own embedding.
    """

    counts: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    ranks: np.ndarray
    names: np.ndarray
    shrinkage: float = 1.0
    name_weight: float = 1.0
    fewest_rows_for_gain: int = whitening.FEWEST_ROWS_FOR_GAIN
    lower_width: int = 0

    @classmethod
    def of(cls, summaries: Sequence[Summary], names: np.ndarray, **settings: float) -> Self:
        """The classes' ids are their places in the list."""
        return cls(
            counts=np.array([summary.count for summary in summaries], np.int32),
            means=np.array([summary.mean for summary in summaries], np.float32),
            factors=np.concatenate([summary.factor for summary in summaries], dtype=np.float32),
            ranks=np.array([len(summary.factor) for summary in summaries], np.int32),
            names=names,
            **settings,  # type: ignore[arg-type]
        )

    @classmethod
    def empty(cls, classes: int, rows: int, width: int, **settings: float) -> Self:
        return cls(
            counts=np.zeros(classes, np.int32),
            means=np.zeros((classes, width), np.float32),
            factors=np.zeros((min(rows, classes * (width + SPARE_ROWS)), width), np.float32),
            ranks=np.zeros(classes, np.int32),
            names=np.zeros((classes, width), np.float32),
            **settings,  # type: ignore[arg-type]
        )

    def add(self, features: np.ndarray, labels: np.ndarray) -> Self:
        arriving = _summaries(features, labels)
        return self._with({label: self.summary(label) + rows for label, rows in arriving})

    def remove(self, features: np.ndarray, labels: np.ndarray) -> Self:
        leaving = _summaries(features, labels)
        return self._with({label: self.summary(label) - rows for label, rows in leaving})

    def merge(self, source: int, target: int) -> Self:
        joined = self.summary(target) + self.summary(source)
        return self._with({target: joined}).forget(np.array([source]))

    def forget(self, labels: np.ndarray) -> Self:
        width = self.means.shape[1]
        emptied = self._with(dict.fromkeys(labels.tolist(), Summary.empty(width)))
        return emptied.named(np.zeros((len(labels), width)), labels)

    def named(self, features: np.ndarray, labels: np.ndarray) -> Self:
        names = np.array(self.names)
        names[labels] = features
        return dataclasses.replace(self, names=names)

    def spaces_without(self, folds: Sequence[Fold], exact: bool) -> Iterator[Space]:
        """Gives `remove(*fold).space` for each fold, from one pass over all factors.

        Args:
          exact: whether the features are the very ones that were added, not a later encoder's.
        """
        exact &= self.shrinkage >= 0.01  # A smaller ridge may not cover a subtraction's rounding.
        left = [
            self.counts - np.bincount(labels, minlength=len(self.counts)) for _, labels in folds
        ]
        for fold, counts, scatter in zip(folds, left, self._scatters(left), strict=True):
            means = self.means.astype(np.float64)
            weights = whitening.row_weights(counts)
            leaving_factors = []
            for label, rows in _summaries(*fold):
                means[label], factor = self.summary(label).without(rows, exact)
                leaving_factors.append(factor * weights[label] ** 0.5)
            leaving = np.concatenate(leaving_factors)
            trace_before = np.trace(scatter)
            scatter -= leaving.T @ leaving
            if np.trace(scatter) <= 1e-3 * trace_before:  # What is left is mostly rounding.
                scatter[:] = 0
            yield self._fit(counts, means, scatter)

    def trimmed(self) -> Self:
        """Drops spare room that is not worth storing."""
        return dataclasses.replace(self, factors=self.factors[: self.ranks.sum()])

    @functools.cached_property
    def _ids(self) -> list[int]:
        """Lists the classes in an order that their ids do not decide, so nor does the rounding."""
        in_use = np.flatnonzero((self.counts > 0) | self.names.any(axis=1)).tolist()
        return sorted(in_use, key=lambda c: (self.means[c].tobytes(), self.names[c].tobytes()))

    @functools.cached_property
    def _factors(self) -> list[np.ndarray]:
        return np.split(self.factors, self.ranks.cumsum())[:-1]

    @functools.cached_property
    def space(self) -> Space:
        if not self._ids:
            whitener = np.eye(self.means.shape[1], dtype=np.float32)
            return Space(self.means[:1], whitener, self.means, self.counts.astype(np.float32))
        (scatter,) = self._scatters([self.counts])
        return self._fit(self.counts, self.means, scatter)

    def _scatters(self, counts: Sequence[np.ndarray]) -> np.ndarray:
        weights = whitening.row_weights(np.array(counts)[:, self._ids])
        return whitening.shared_scatters([self._factors[label] for label in self._ids], weights)

    def _fit(self, counts: np.ndarray, means: np.ndarray, scatter: np.ndarray) -> Space:
        ids = self._ids
        fitted = whitening.fit(
            counts[ids],
            means[ids].astype(np.float64),
            self.names[ids].astype(np.float64),
            scatter,
            whitening.Tuning(
                self.shrinkage, self.name_weight, self.fewest_rows_for_gain, self.lower_width
            ),
        )
        prototypes = np.zeros_like(self.means)
        prototypes[ids] = fitted.prototypes
        gains = np.zeros(len(self.means), np.float32)
        gains[ids] = fitted.gains
        return Space(fitted.center, fitted.whitener, prototypes, gains)

    def summary(self, label: int) -> Summary:
        mean = self.means[label].astype(np.float64)
        return Summary(int(self.counts[label]), mean, self._factors[label])

    def _with(self, summaries: Mapping[int, Summary]) -> Self:
        counts = np.array(self.counts)
        means = np.array(self.means)
        parts = list(self._factors)
        for label, summary in summaries.items():
            counts[label] = summary.count
            means[label] = summary.mean
            parts[label] = summary.compact().factor
        ranks = np.array([len(part) for part in parts], np.int32)
        # A model may hold more rows than it lists: a merge in format 1 counted some twice.
        factors = np.zeros((max(len(self.factors), ranks.sum()), means.shape[1]), np.float32)
        np.concatenate(parts, out=factors[: ranks.sum()], casting="same_kind")
        return dataclasses.replace(self, counts=counts, means=means, factors=factors, ranks=ranks)


def _summaries(features: np.ndarray, labels: np.ndarray) -> Iterator[tuple[int, Summary]]:
    return ((label, Summary.of(features[rows])) for label, rows in by_class(labels).items())
