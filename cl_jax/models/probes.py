"""A pretrained encoder that also scores each label by its best token."""

import dataclasses

import jax
import jax.numpy as jnp

from cl_jax.core.arrays import Params, unit
from cl_jax.core.rows import Batch
from cl_jax.models.pooling import members
from cl_jax.models.pretrained import Pretrained

PROBES = "probes"
_BELOW_ANY_SCORE = -100.0


@dataclasses.dataclass(frozen=True)
class Probed(Pretrained):
    """Its params have `[token width, probes]` weights under `PROBES`.

    A row's feature is the usual one, followed by each probe's highest product with a token.
    """

    probes: int = 0

    @classmethod
    def of(cls, model: Pretrained, probes: int) -> "Probed":
        """Saved models depend on the layer."""
        layer = max(model.depth * 2 // 3, 1)
        blueprint = dataclasses.replace(model.blueprint, states_layer=layer)
        return dataclasses.replace(cls(**vars(model)), blueprint=blueprint, probes=probes)

    @property
    def width(self) -> int:
        return self.blueprint.width + self.probes

    def token_states(self, params: Params, batch: Batch) -> jax.Array:
        """Gives what the probes see, `[packs, tokens, token width]`."""
        _, states = self._apply(params, batch)
        return unit(states)

    def features(
        self, params: Params, batch: Batch, key: jax.Array | None, axis_name: str | None
    ) -> jax.Array:
        features, states = self._apply(params, batch)
        products = unit(states) @ params[PROBES]  # [packs, tokens, probes]
        in_row = jnp.where(members(batch)[..., None], products[:, None], _BELOW_ANY_SCORE)
        return jnp.concatenate([features, in_row.max(axis=2)], axis=-1)
