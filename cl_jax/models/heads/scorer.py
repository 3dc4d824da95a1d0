"""What scores features on the devices."""

import abc

import jax
import jax.numpy as jnp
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
    """A `whitening.Space` on the devices."""

    center: Array | None
    whitener: Array | None
    prototypes: Array
    gains: Array

    def scores(self, features: Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            cosines = unit(whitened(features, self.center, self.whitener)) @ unit(self.prototypes).T
        return jnp.where(self.gains[None] > 0, cosines * self.gains[None], -jnp.inf)
