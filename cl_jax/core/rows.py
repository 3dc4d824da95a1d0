"""Tokenized examples on the host (`Rows`), and as a model receives them (`Batch`)."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from cl_jax.core.arrays import Array


@struct.dataclass
class Rows:
    """Examples as NumPy arrays. Index with an array or a slice to select some.

    Attributes:
      tokens: `[n, max_length]` token ids, padded with zeros.
      lengths: `[n]` tokens in each row.
      readout: `[n]` position of the token whose vector is the row's feature.
      type_start: `[n]` position from which the token type is 1.
      labels: `[n]` class ids, from 0.
      entities: `[n, 2, 2]` the start and end of the head and of the tail; zeros in a plain text.
    """

    tokens: np.ndarray
    lengths: np.ndarray
    readout: np.ndarray
    type_start: np.ndarray
    labels: np.ndarray
    entities: np.ndarray

    @classmethod
    def from_tokens(
        cls,
        tokens: Sequence[Sequence[int]],
        labels: ArrayLike,
        max_length: int,
        readout: ArrayLike = 0,
        type_start: ArrayLike | None = None,
        entities: ArrayLike = 0,
    ) -> "Rows":
        """Pads token lists into rows. By default, rows are read at position 0 and are of type 0."""
        padded = np.zeros((len(tokens), max_length), np.int32)
        for target, row in zip(padded, tokens, strict=True):
            target[: len(row)] = row
        counts = [len(row) for row in tokens]
        columns = counts, readout, counts if type_start is None else type_start, labels
        lengths, at, second, classes = (np.full(len(tokens), c, np.int32) for c in columns)
        return cls(
            padded, lengths, at, second, classes, np.full((len(tokens), 2, 2), entities, np.int32)
        )

    def identities(self) -> list[bytes]:
        """For each row, a digest of all that a model sees of it."""
        marks = np.column_stack([self.readout, self.type_start, self.entities.reshape(-1, 4)])
        return [
            hashlib.blake2b(
                row_marks.tobytes() + tokens[:length].tobytes(), digest_size=16
            ).digest()
            for row_marks, tokens, length in zip(marks, self.tokens, self.lengths, strict=True)
        ]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: np.ndarray | slice | Sequence[int]) -> "Rows":
        return jax.tree.map(lambda column: column[index], self)

    def __add__(self, other: "Rows") -> "Rows":
        return jax.tree.map(lambda *columns: np.concatenate(columns), self, other)


class Batch(NamedTuple):
    """Rows laid end to end in P packs of T tokens, with R row slots in each pack.

    Attributes:
      tokens: `[P, T]` token ids.
      positions: `[P, T]` position of each token in its own row.
      types: `[P, T]` token types.
      slots: `[P, T]` the slot of the row that a token belongs to, or -1 for padding.
      readout: `[P, R]` where in the pack each slot's feature is read.
      entities: `[P, R, 2, 2]` where in the pack each slot's head and tail start and end.
      rows: `[P, R]` index of the row in each slot, or -1 for an empty, weightless slot.
      states: `[P, T, D]` the output of the frozen lower layers, if it is known already.
      grid: `[P, R, L]` where in the pack each slot's tokens are, then -1. If it is given, attention
        compares the L by L tokens of each row, rather than the T by T of each pack.
    """

    tokens: Array
    positions: Array
    types: Array
    slots: Array
    readout: Array
    entities: Array
    rows: Array
    states: Array | None = None
    grid: Array | None = None
