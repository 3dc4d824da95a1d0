"""The scorer of words and of pairs: a quadratic form with few directions."""

from typing import NamedTuple

import numpy as np

KEYS = "center", "scale", "basis", "squares", "linear", "offsets"
# The kernel is (d² + 2cd) / (1 + 2c) of the product d, so 1 for two equal vectors of length one.
LINEAR_PART = 0.4


class Quadratic(NamedTuple):
    """Scores a standardized row x as (x B)² S + x L + offsets. It holds no taught row.

    S, L and the offsets are sums over one or two stages of fitting, which stay apart so that the
    first can be used again.

    Attributes:
      center, scale: what standardizes a row.
      basis: B, `[width, directions]`.
      squares, linear: `[stages, directions, targets]` and `[stages, width, targets]`.
      offsets: `[stages, targets]`.
    """

    center: np.ndarray
    scale: np.ndarray
    basis: np.ndarray
    squares: np.ndarray
    linear: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Quadratic":
        return cls(*(arrays[key].astype(np.float32) for key in KEYS))

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        arrays = dict(zip(KEYS, self, strict=True)) | {"basis": self.basis.astype(np.float16)}
        return {prefix + key: array for key, array in arrays.items()}

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Takes standardized rows."""
        curved = np.square(rows @ self.basis) @ self.squares.sum(axis=0)
        return curved + rows @ self.linear.sum(axis=0) + self.offsets.sum(axis=0)
