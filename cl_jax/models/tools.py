"""The `Tools` that an architecture builds its layer from."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from cl_jax.core.arrays import Array, PyTree
from cl_jax.core.rows import Batch
from cl_jax.models import layers, operators
from cl_jax.models.blueprint import Blueprint
from cl_jax.models.pooling import pool

_CORRECTED = "query", "ffn_in", "ffn_out"


@dataclasses.dataclass(frozen=True)
class PackedTools:
    """The `Tools` of one layer on one batch.

    Attributes:
      narrow: whether only read-out tokens are needed.
      attention: the weights of each call of `attend`, `[packs, heads, queries, keys]`.
    """

    module: nn.Module
    blueprint: Blueprint
    batch: Batch
    narrow: bool
    dropout: layers.Dropout
    index: Array
    shared: PyTree
    attention: list[jax.Array] = dataclasses.field(default_factory=list)

    @property
    def positions(self) -> tuple[jax.Array, jax.Array]:
        return self._needed(self.batch.positions), jnp.asarray(self.batch.positions)

    @property
    def distances(self) -> jax.Array:
        # A row's tokens lie side by side, so every pack has the same distances.
        places = jnp.arange(self.batch.tokens.shape[1])[None]
        return places[:, None, :] - (self.batch.readout if self.narrow else places)[:, :, None]

    def dense(self, name: str, width: int, x: jax.Array, bias: bool = True) -> jax.Array:
        blueprint = self.blueprint
        if name in _CORRECTED and self.module.is_mutable_collection("kernel_inputs"):
            pooled = x if self.narrow else pool(blueprint.pooling, x, self.batch)
            layers.record_input(self.module, (name,), pooled)
        return layers.dense(width, blueprint.dtype, name, bias)(x)

    def norm(self, name: str, epsilon: float, x: jax.Array, bias: bool = True) -> jax.Array:
        return layers.normalize(name, epsilon, x, bias)

    def needed(self, x: jax.Array) -> jax.Array:
        return pool("readout", x, self.batch) if self.narrow else x

    def attend(
        self,
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        heads: int,
        bias: jax.Array | None = None,
    ) -> jax.Array:
        if self.batch.grid is not None and bias is None and not self.narrow:
            return self._attend_in_grid(query, key, value, heads)
        visible = self._same_row()
        mixed, weights = layers.attend(query, key, value, visible, heads, self.dropout, bias)
        self.attention.append(weights)
        return mixed

    def _attend_in_grid(
        self, query: jax.Array, key: jax.Array, value: jax.Array, heads: int
    ) -> jax.Array:
        """Unpacks the rows for attention alone, where a pack wastes most of its work."""
        batch, grid = self.batch, jnp.asarray(self.batch.grid)
        packs, slots, length = grid.shape

        def taken(x: jax.Array, places: Array) -> jax.Array:
            return jnp.take_along_axis(x, places.reshape(packs, -1, 1), axis=1, mode="clip")

        def by_row(x: jax.Array) -> jax.Array:
            return taken(x, grid).reshape(packs * slots, length, -1)

        visible = grid.reshape(packs * slots, 1, length) >= 0
        query, key, value = by_row(query), by_row(key), by_row(value)
        mixed, _ = layers.attend(query, key, value, visible, heads, self.dropout)
        cells = batch.slots * length + batch.positions
        return taken(mixed.reshape(packs, slots * length, -1), cells)

    def _same_row(self) -> jax.Array:
        return jnp.equal(self._needed(self.batch.slots)[:, :, None], self.batch.slots[:, None, :])

    def _needed(self, values: Array) -> jax.Array:
        array = jnp.asarray(values)
        return (
            jnp.take_along_axis(array, self.batch.readout, 1, mode="clip") if self.narrow else array
        )


class UnrolledTools(PackedTools):
    """The same in float32 and from `operators`, for a blueprint that is `unrolled`."""

    def dense(self, name: str, width: int, x: jax.Array, bias: bool = True) -> jax.Array:
        stored: PyTree = self.module.get_variable("params", name)
        return operators.linear(x, stored["kernel"].T, *([stored["bias"]] if bias else []))

    def norm(self, name: str, epsilon: float, x: jax.Array, bias: bool = True) -> jax.Array:
        stored: PyTree = self.module.get_variable("params", name)
        return operators.layer_norm(
            x, epsilon, stored["scale"], *([stored["bias"]] if bias else [])
        )

    def attend(
        self,
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        heads: int,
        bias: jax.Array | None = None,
    ) -> jax.Array:
        if self.blueprint.attention_layers:  # The fused operator does not show its weights.
            return super().attend(query, key, value, heads, bias)
        hidden = jnp.where(self._same_row(), 0.0, -1e30)[:, None]
        parts = (x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value))
        mixed = operators.attention(*parts, hidden if bias is None else hidden + bias)
        return mixed.reshape(query.shape)
