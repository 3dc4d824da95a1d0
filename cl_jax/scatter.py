"""A class's features in summary: count, mean and scatter. Rows can join and leave exactly."""

import dataclasses
from typing import Self

import numpy as np


@dataclasses.dataclass(frozen=True)
class Summary:
    """All arithmetic is float64.

    Attributes:
      factor: `[rank, width]` F, with the scatter `sum (x - mean)^T (x - mean) = F^T F`.
    """

    count: int
    mean: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray) -> Self:
        """Summarizes `[n, width]` features in a factor of n - 1 rows."""
        x = features.astype(np.float64)
        mean = x.mean(axis=0)
        # A Householder reflection of the centred rows, which turns the first into zero.
        return cls(len(x), mean, x[1:] - mean - (x[0] - mean) / (1 + np.sqrt(len(x))))

    def __add__(self, other: "Summary") -> "Summary":
        count = self.count + other.count
        mean = (self.count * self.mean + other.count * other.mean) / count
        return Summary(count, mean, np.vstack([self.factor, other.factor, self._between(other)]))

    def __sub__(self, part: "Summary") -> "Summary":
        """Takes out some, but not all, of the rows that were added."""
        count = self.count - part.count
        rest = Summary(
            count, (self.count * self.mean - part.count * part.mean) / count, self.factor
        )
        # What leaves is A F for some A, so the new factor is (I - A^T A)^(1/2) F.
        leaving, gram = np.vstack([part.factor, rest._between(part)]), self.factor @ self.factor.T
        gram += (1e-13 * np.trace(gram) + 1e-30) * np.eye(len(gram))
        mixture = np.linalg.solve(gram, self.factor @ leaving.T)
        basis, share, _ = np.linalg.svd(mixture, full_matrices=False)
        lost = 1 - np.sqrt(np.maximum(1 - share**2, 0))
        return dataclasses.replace(
            rest, factor=self.factor - basis * lost @ (basis.T @ self.factor)
        )

    def compact(self) -> "Summary":
        """The same summary with fewer factor rows than it has rows, and at most `width`."""
        factor = self.factor
        if len(factor) > len(self.mean):
            factor = np.asarray(np.linalg.qr(factor, mode="r"))
        if len(factor) >= self.count:
            _, singular, directions = np.linalg.svd(factor, full_matrices=False)
            factor = (singular[:, None] * directions)[: self.count - 1]
        return dataclasses.replace(self, factor=factor)

    def _between(self, other: "Summary") -> np.ndarray:
        """The factor row of the scatter between two groups' means."""
        weight = self.count * other.count / (self.count + other.count)
        return np.sqrt(weight) * (self.mean - other.mean)
