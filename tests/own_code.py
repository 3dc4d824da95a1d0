"""A method from outside the package, for the runner to import by name."""

import dataclasses

import jax.numpy as jnp

from cl_jax.methods.agckd import Agckd


@dataclasses.dataclass(frozen=True)
class Diverges(Agckd):
    past_classes: int = 4

    def general_loss(self, features, labels, to, extra):
        poison = jnp.where(to.valid.sum() > self.past_classes, jnp.nan, 1.0)
        return poison * super().general_loss(features, labels, to, extra)
