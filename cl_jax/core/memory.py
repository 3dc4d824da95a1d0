"""Stored training rows, and the ways to choose them."""

from typing import Self

import jax
import numpy as np
from flax import struct

from cl_jax.core.groups import by_class, rank_in_class
from cl_jax.core.rows import Rows


@struct.dataclass
class Memory:
    """A fixed number of row slots, so that every checkpoint of a run has the same shapes."""

    slots: Rows
    valid: np.ndarray

    @classmethod
    def empty(cls, capacity: int, max_length: int) -> Self:
        return cls(Rows.from_tokens([[]] * capacity, 0, max_length), np.zeros(capacity, bool))

    @property
    def rows(self) -> Rows:
        return self.slots[self.valid]

    @property
    def capacity(self) -> int:
        return len(self.valid)

    def holding(self, rows: Rows) -> "Memory":
        """The same memory with `rows` as its whole content."""
        if len(rows) > self.capacity:
            raise ValueError(f"{len(rows)} rows do not fit a memory of {self.capacity}.")
        spare = jax.tree.map(np.zeros_like, self.slots[len(rows) :])
        return Memory(rows + spare, np.arange(self.capacity) < len(rows))


def most_typical(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each class, the index of the row with the largest cosine to the class's mean."""
    chosen = []
    for members in by_class(labels).values():
        of_class = features[members]
        closeness = of_class @ of_class.mean(axis=0) / np.linalg.norm(of_class, axis=1)
        chosen.append(members[closeness.argmax()])
    return np.array(chosen, int)


def balanced_sample(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Indices of up to `size` random rows, shared among the classes as evenly as they allow."""
    order = rng.permutation(len(labels))
    return order[np.argsort(rank_in_class(labels[order]), kind="stable")[:size]]
