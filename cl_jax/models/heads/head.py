"""What a head is: the part of a model that knows the classes."""

import abc
from typing import ClassVar, Self

import numpy as np

from cl_jax.core.arrays import Array
from cl_jax.models.heads.scorer import Scorer
from cl_jax.runtime.errors import UserError


class Head(Scorer):
    """A scorer that can be edited. Subclass it as a `flax.struct.dataclass`.

    Its arrays have room for `Sizes.classes` classes, and a class's id is its place in them. An
    edit takes NumPy arrays, runs on the host, and returns a new head of the same shapes.

    Attributes:
      accumulates: whether `add` joins new rows to a class's earlier ones. If not, it replaces
        them; the learner then keeps a few rows of each class to learn it again from, and never
        calls `remove` or `merge`.
    """

    accumulates: ClassVar[bool] = True

    @abc.abstractmethod
    def add(self, features: np.ndarray, labels: np.ndarray) -> Self:
        """Learns `[n, width]` features of the `[n]` classes, which may be new."""

    def remove(self, features: np.ndarray, labels: np.ndarray) -> Self:
        """Takes out rows that were added. Each of their classes keeps at least one other."""
        raise self._lacks("remove")

    def merge(self, source: int, target: int) -> Self:
        """Gives all rows of one class to another."""
        raise self._lacks("merge")

    @abc.abstractmethod
    def forget(self, labels: np.ndarray) -> Self:
        """Empties classes, whose ids may then be used again."""

    @abc.abstractmethod
    def centres(self) -> Array:
        """`[classes, width]`: each class's place among the features."""

    def named(self, features: np.ndarray, labels: np.ndarray) -> Self:
        """Takes the features of the classes' names. By default they are not used."""
        return self

    def scorer(self) -> Scorer:
        """Gives what goes to the devices to score. A head that must be fitted does that here."""
        return self

    def _lacks(self, name: str) -> UserError:
        kind = type(self).__name__
        return UserError(f"{kind} has no `{name}`. Write one, or set `accumulates = False`.")
