"""A class's features in summary: count, mean and scatter. Rows can join and leave exactly."""

import dataclasses
from typing import Self

import numpy as np

# A factor may grow this far past square before it is rewritten, so that most additions only append.
SPARE_ROWS = 64


@dataclasses.dataclass(frozen=True)
class Summary:
    """The count, mean and scatter of some features. All arithmetic is float64.

    Attributes:
      factor: `[rank, width]` F, with the scatter `sum (x - mean)^T (x - mean) = F^T F`.
    """

    count: int
    mean: np.ndarray
    factor: np.ndarray

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(0, np.zeros(width), np.zeros((0, width)))

    @classmethod
    def of(cls, features: np.ndarray) -> Self:
        """Summarizes `[n, width]` features in a factor of n - 1 rows."""
        x = features.astype(np.float64)
        mean = x.mean(axis=0)
        # A Householder reflection of the centred rows, which turns the first into zero.
        return cls(len(x), mean, x[1:] - mean - (x[0] - mean) / (1 + np.sqrt(len(x))))

    def __add__(self, other: "Summary") -> "Summary":
        if not self.count:
            return other
        count = self.count + other.count
        mean = (self.count * self.mean + other.count * other.mean) / count
        # S = S₁ + S₂ + n₁ n₂ / (n₁ + n₂) (m₁ - m₂)ᵀ (m₁ - m₂), so the factors stack.
        between = _between(self.count, self.mean, other)
        return Summary(count, mean, np.vstack([self.factor, other.factor, between]))

    def __sub__(self, part: "Summary") -> "Summary":
        """Takes out some, but not all, of the rows that were added."""
        mean, leaving = self.without(part, exact=True)
        # What leaves is A F for some A, so the new factor is (I - A^T A)^(1/2) F.
        basis, share = self._directions(leaving)
        lost = basis * (1 - np.sqrt(1 - share**2)) @ (basis.T @ self.factor)
        return Summary(self.count - part.count, mean, self.factor - lost)

    def without(self, part: "Summary", exact: bool) -> tuple[np.ndarray, np.ndarray]:
        """Gives the mean of the other rows, and a factor of the scatter that leaves with `part`.

        Unless `part` is `exact`ly some of the rows, no more scatter leaves than there is.
        """
        count = self.count - part.count
        mean = (self.count * self.mean - part.count * part.mean) / count
        leaving = np.vstack([part.factor, _between(count, mean, part)])
        if exact:
            return mean, leaving
        basis, share = self._directions(leaving)
        return mean, (basis * share).T @ self.factor

    def compact(self) -> "Summary":
        """Rewrites the factor with fewer rows than `count`, and few more than `width`."""
        factor = self.factor
        if len(factor) > len(self.mean) + SPARE_ROWS:
            factor = np.asarray(np.linalg.qr(factor, mode="r"))
        if len(factor) >= self.count > 0:
            _, singular, directions = np.linalg.svd(factor, full_matrices=False)
            factor = (singular[:, None] * directions)[: self.count - 1]
        return dataclasses.replace(self, factor=factor)

    def _directions(self, leaving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Solves leaving = A F, and gives A's right singular vectors and its singular values."""
        factor = self.factor.astype(np.float64)
        gram = factor @ factor.T
        gram += (1e-13 * np.trace(gram) + 1e-30) * np.eye(len(gram))
        mixture = np.linalg.solve(gram, factor @ leaving.T)
        basis, share, _ = np.linalg.svd(mixture, full_matrices=False)
        return basis, np.minimum(share, 1)


def _between(count: int, mean: np.ndarray, other: Summary) -> np.ndarray:
    """Gives the factor row of the scatter between two groups' means."""
    return np.sqrt(count * other.count / (count + other.count)) * (mean - other.mean)
