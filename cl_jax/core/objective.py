"""A phase's loss over a whole batch."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cl_jax.core.arrays import PyTree


class LossInputs(NamedTuple):
    """One training batch of n rows, gathered from all devices, and what a loss compares it with.

    Attributes:
      features: `[n, width]`.
      labels: `[n]`.
      real: `[n]`, false where a copy of the first row only fills a short batch.
      targets: what `Phase.targets` gave for these rows, such as a teacher's features.
      key: a random key for this step, the same on every device.
      prototypes, auxiliary, extra: as in `State`. Gradients reach those that the phase trains.
      weights: the encoder's trainable params, in a phase that trains them; else None.
    """

    features: jax.Array
    labels: jax.Array
    real: jax.Array
    targets: PyTree
    key: jax.Array
    prototypes: PyTree
    auxiliary: PyTree
    extra: PyTree
    weights: PyTree = None

    def mean(self, values: jax.Array) -> jax.Array:
        """The mean of `[n]` values over the real rows."""
        return jnp.where(self.real, values, 0).sum() / self.real.sum(dtype=values.dtype)


@dataclasses.dataclass(frozen=True)
class Objective:
    """A loss that sees the whole batch, as a contrastive or a distillation loss must.

    Attributes:
      function: from `LossInputs` to the scalar to minimize.
    """

    function: Callable[[LossInputs], jax.Array]
