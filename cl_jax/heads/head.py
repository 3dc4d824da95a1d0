"""What a head is: the part of a model that knows the classes."""

import abc
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from cl_jax.core.arrays import Array
from cl_jax.heads.scorer import Geometry, Scorer
from cl_jax.runtime.errors import UserError

Fold = tuple[np.ndarray, np.ndarray]  # The features and labels of some rows.


class Shortcuts(Scorer):
    """What a packaged head can tell the learner. The defaults suit any head, so it is not public.

    Attributes:
      learns_from_names: whether a class can be scored from its name before it has a row.
    """

    learns_from_names: ClassVar[bool] = False

    @property
    def scores_by_geometry(self) -> bool:
        """Whether its scores are those of `geometry`, so that they need not be computed twice."""
        return False

    def geometry(self, centres: Array) -> Geometry:
        """Gives the space in which rows are compared, given the method's class centres."""
        return Geometry.of_centres(centres)

    def geometries_without(self, folds: Sequence[Fold], exact: bool) -> Iterator[Geometry] | None:
        """Gives its geometry without each fold, if it has a faster way than `remove`.

        Args:
          exact: whether the features are the very ones that were added, not a later encoder's.
        """
        return None

    def trimmed(self) -> Self:
        """Drops spare room that is not worth storing."""
        return self

    def at_revision(self, revision: int) -> Self:
        """Scores as it did when a version of this `Settings.revision` was saved."""
        return self


class Head(Shortcuts):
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
