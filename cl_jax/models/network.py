"""An architecture's layers, stacked and run on packed rows.

Axes: P packs, T tokens in a pack, R row slots in a pack, D width.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from cl_jax.core.arrays import unit
from cl_jax.core.rows import Batch
from cl_jax.models import layers
from cl_jax.models.architectures import Architecture
from cl_jax.models.features import Features, Place, Pooling

# The three stacks of layers in a network's params. Saved models depend on these names.
LOWER, UPPER, LAST = "lower_layers", "layers", "last_layer"
_CORRECTED = "query", "ffn_in", "ffn_out"


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """An architecture, and how it is run.

    Attributes:
      dtype: the dtype of the products. Weights, normalization and softmax stay float32.
    """

    architecture: Architecture
    pooling: Pooling
    features: Features = dataclasses.field(default_factory=Features)
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    @property
    def top(self) -> int:
        """The highest layer that is run."""
        return max((tap.layer for tap in self.features.taps), default=self.architecture.layers)

    def places(self, top: bool) -> set[Place]:
        """Where the top layer is read, or else where any other is."""
        tapped = {tap.place for tap in self.features.taps if (tap.layer == self.top) == top}
        return tapped or ({self.pooling} if top else set())


def _pool(place: Place, x: jax.Array, batch: Batch) -> jax.Array:
    """One vector for each row slot: `[P, T, D] -> [P, R, D]`."""
    if place == "readout":
        return jnp.take_along_axis(x, batch.readout[..., None], axis=1, mode="clip")
    if place == "mean":
        member = batch.slots[:, None, :] == jnp.arange(batch.readout.shape[1])[None, :, None]
    else:
        span = batch.entities[:, :, int(place.startswith("tail"))]
        if place.endswith("marker"):
            span = span[..., :1] + jnp.array([[[-1, 0]]])
        position = jnp.arange(x.shape[1])[None, None]
        member = (span[..., :1] <= position) & (position < span[..., 1:])
    share = member / jnp.maximum(member.sum(-1, keepdims=True), 1).astype(jnp.float32)
    return jnp.matmul(share, x.astype(jnp.float32), precision=jax.lax.Precision.HIGHEST)


@dataclasses.dataclass(frozen=True)
class _Tools:
    """The `Tools` of one layer on one batch. With `narrow`, only read-out tokens are needed."""

    module: "_Layer"
    batch: Batch
    narrow: bool
    dropout: nn.Dropout

    def dense(self, name: str, width: int, x: jax.Array) -> jax.Array:
        blueprint = self.module.blueprint
        if name in _CORRECTED:
            pooled = x if self.narrow else _pool(blueprint.pooling, x, self.batch)
            layers.record_input(self.module, (name,), pooled)
        return layers.dense(width, blueprint.dtype, name)(x)

    def norm(self, name: str, epsilon: float, x: jax.Array) -> jax.Array:
        return nn.LayerNorm(epsilon, dtype=jnp.float32, name=name)(x)

    def needed(self, x: jax.Array) -> jax.Array:
        return _pool("readout", x, self.batch) if self.narrow else x

    def attend(self, query: jax.Array, key: jax.Array, value: jax.Array, heads: int) -> jax.Array:
        slots = self.batch.slots
        asking = jnp.take_along_axis(slots, self.batch.readout, axis=1) if self.narrow else slots
        same_row = jnp.equal(asking[:, :, None], slots[:, None, :])
        return layers.attend(query, key, value, same_row, heads, self.dropout)[0]


class _Layer(nn.Module):
    """Returns the layer's output, and that output pooled at each place that is read."""

    blueprint: Blueprint
    train: bool
    top: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, batch: Batch) -> tuple[jax.Array, dict[Place, jax.Array]]:
        blueprint = self.blueprint
        places = blueprint.places(self.top)
        narrow = self.top and places | {blueprint.pooling} == {"readout"}
        dropout = nn.Dropout(blueprint.dropout, deterministic=not self.train)
        x = blueprint.architecture.layer(_Tools(self, batch, narrow, dropout), x)
        return x, {place: x if narrow else _pool(place, x, batch) for place in sorted(places)}


class Network(nn.Module):
    """Maps a packed batch to one feature for each row slot, `[P, R, D]`.

    All layers but the last are stacked and run by `scan`. The last stands apart, since it often
    needs only one token a row. Apply with `mutable="kernel_inputs"` to get each query and FFN
    kernel's input above the lower layers, pooled like the feature.
    """

    blueprint: Blueprint

    @nn.compact
    def __call__(self, batch: Batch, train: bool = False, lower_only: bool = False) -> jax.Array:
        """With `lower_only`, returns the lower layers' output, `[P, T, D]`, for `batch.states`."""
        blueprint, lower = self.blueprint, self.blueprint.features.frozen_layers

        def stack(name: str, length: int, *recorded: str) -> nn.Module:
            # The backward pass redoes cheap elementwise work rather than stack and reread it.
            products_only = jax.checkpoint_policies.dots_saveable
            return nn.scan(
                nn.remat(_Layer, policy=products_only, prevent_cse=False),
                variable_axes=dict.fromkeys(("params", *recorded), 0),
                split_rngs={"params": True, "dropout": True},
                in_axes=nn.broadcast,
                length=length,
            )(blueprint, train, name=name)

        if batch.states is None:
            x = blueprint.architecture.embed(batch)
            x = nn.Dropout(blueprint.dropout, deterministic=not train)(x)
            x = stack(LOWER, lower)(x, batch)[0] if lower else x
        else:
            x, batch = jnp.asarray(batch.states), batch._replace(states=None)
        if lower_only:
            return x
        if upper := blueprint.top - lower - 1:
            x, tapped = stack(UPPER, upper, "kernel_inputs")(x, batch)
        _, last = _Layer(blueprint, train, top=True, name=LAST)(x, batch)
        parts = []
        for at, layer, length in blueprint.features.taps:
            part = last[at] if layer == blueprint.top else tapped[at][layer - lower - 1]
            parts.append(part if length is None else length * unit(part))
        return jnp.concatenate(parts, axis=-1) if parts else last[blueprint.pooling]
