"""One vector a class, in a pytree of fixed shape."""

from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from cl_jax.losses import unit

Metric = Literal["cosine", "dot"]


@struct.dataclass
class Prototypes:
    """Class vectors. With the `dot` metric they are the rows of a linear classifier.

    Attributes:
      vectors: `[classes, width]`; a class's id is its row.
      valid: `[classes]`, true for the classes learnt so far.
    """

    vectors: Any
    valid: Any
    metric: Metric = struct.field(pytree_node=False, default="cosine")

    @classmethod
    def empty(cls, classes: int, width: int, metric: Metric = "cosine") -> Self:
        return cls(np.zeros((classes, width), np.float32), np.zeros(classes, bool), metric)

    def scores(self, features: jax.Array) -> jax.Array:
        """The d of Eq. 4, `[n, width] -> [n, classes]`, with `-inf` for classes not yet learnt."""
        vectors = self.vectors
        if self.metric == "cosine":
            features, vectors = unit(features), unit(vectors)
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


def class_means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean of `[n, ...]` values for each class in `labels`, in order of class id."""
    means = [values[labels == label].mean(axis=0) for label in np.unique(labels)]
    return np.stack(means) if means else values[:0]
