"""A head of class summaries, which rows can join and leave exactly."""

import jax
import numpy as np
from flax import struct

from cl_jax.models.heads import whitening
from cl_jax.models.heads.head import Head
from cl_jax.models.heads.scorer import Geometry
from cl_jax.models.heads.summaries import Summaries


@struct.dataclass(frozen=True)
class Discriminant(Summaries, Head):
    """`Summaries` as a pytree, which scores on the devices."""

    shrinkage: float = struct.field(pytree_node=False, default=1.0)
    name_weight: float = struct.field(pytree_node=False, default=1.0)
    fewest_rows_for_gain: int = struct.field(
        pytree_node=False, default=whitening.FEWEST_ROWS_FOR_GAIN
    )
    lower_width: int = struct.field(pytree_node=False, default=0)

    def scores(self, features: jax.Array) -> jax.Array:
        return self.scorer().scores(features)

    def scorer(self) -> Geometry:
        return Geometry(*self.space)

    def centres(self) -> np.ndarray:
        return self.means
