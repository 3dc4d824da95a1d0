"""The simplest head: one vector a class."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from cl_jax.core.arrays import Array, Metric, unit
from cl_jax.core.groups import class_means
from cl_jax.models.heads.head import Head


@struct.dataclass
class Prototypes(Head):
    """Class vectors. With the `dot` metric they are the rows of a linear classifier.

    A vector may be trained, so it does not know its rows, and takes none out.

    Attributes:
      vectors: `[classes, width]`; a class's id is its row.
      valid: `[classes]`, true for the classes learnt so far.
    """

    vectors: Array
    valid: Array
    metric: Metric = struct.field(pytree_node=False, default="cosine")
    accumulates: ClassVar[bool] = False

    @classmethod
    def empty(cls, classes: int, width: int, metric: Metric = "cosine") -> Self:
        return cls(np.zeros((classes, width), np.float32), np.zeros(classes, bool), metric)

    def scores(self, features: Array) -> jax.Array:
        """The d of Eq. 4, `[n, width] -> [n, classes]`, with `-inf` for classes not yet learnt."""
        vectors = self.vectors
        if self.metric == "cosine":
            features = unit(features)
            vectors = unit(vectors)
        scores = jnp.matmul(features, vectors.T, precision=jax.lax.Precision.HIGHEST)
        return jnp.where(self.valid[None], scores, -jnp.inf)

    def with_classes(self, labels: np.ndarray) -> "Prototypes":
        """Marks classes as learnt, and leaves their vectors for training to set."""
        valid = np.array(self.valid)
        valid[labels] = True
        return Prototypes(self.vectors, valid, self.metric)

    def with_means(self, features: np.ndarray, labels: np.ndarray) -> "Prototypes":
        """Eq. 2: sets the prototype of each class in `labels` to the mean of its features."""
        vectors = np.array(self.vectors)
        vectors[np.unique(labels)] = class_means(features, labels)
        return Prototypes(vectors, self.valid, self.metric).with_classes(labels)

    def add(self, features: np.ndarray, labels: np.ndarray) -> "Prototypes":
        return self.with_means(features, labels)

    def merge(self, source: int, target: int) -> "Prototypes":
        """Puts the target halfway between the two."""
        both = np.asarray(self.vectors)[[source, target]]
        return self.forget(np.array([source])).with_means(both, np.array([target, target]))

    def forget(self, labels: np.ndarray) -> "Prototypes":
        vectors = np.array(self.vectors)
        vectors[labels] = 0
        valid = np.array(self.valid)
        valid[labels] = False
        return Prototypes(vectors, valid, self.metric)

    def centres(self) -> Array:
        return self.vectors
