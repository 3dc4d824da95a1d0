"""What scores features on the devices."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from cl_jax.core.arrays import Array, unit
from cl_jax.runtime.vectors import whitened


class Scorer(abc.ABC):
    """A pytree that scores features."""

    @abc.abstractmethod
    def scores(self, features: jax.Array) -> jax.Array:
        """`[n, width] -> [n, classes]`, under `jit`. A class not yet learnt scores `-inf`."""


@struct.dataclass
class Geometry(Scorer):
    """Scores a feature x for a class as gain · cos((x - center) W, prototype).

    Attributes:
      center, whitener: `[1, width]` and W, `[width, width]`; None to compare features as they are.
      gains: `[classes]`; zero for an id that has no class.
    """

    center: Array | None
    whitener: Array | None
    prototypes: Array
    gains: Array

    @classmethod
    def of_centres(cls, centres: Array) -> "Geometry":
        """Compares features with `[classes, width]` points by their plain cosine."""
        return cls(None, None, unit(np.asarray(centres)), np.ones(len(centres), np.float32))

    def place(self, features: Array) -> Any:
        """Moves features into the prototypes' space, in NumPy or in JAX."""
        return whitened(features, self.center, self.whitener)

    def scores(self, features: Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            cosines = unit(self.place(features)) @ unit(self.prototypes).T
        return jnp.where(self.gains[None] > 0, cosines * self.gains[None], -jnp.inf)
