"""BERT in Flax Linen, on packed rows.

Axes: P packs, T tokens in a pack, R row slots in a pack, D width.
"""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from cl_jax.losses import unit
from cl_jax.models import layers
from cl_jax.rows import Batch

Place = Literal["readout", "mean", "head", "tail"]


class Tap(NamedTuple):
    """A part of a feature: the output of a layer, from 1, at a place, scaled to a length."""

    place: Place
    layer: int
    length: float


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The sizes of a BERT, and how it is run.

    Attributes:
      pooling: a row's feature is the vector at its read-out position, or the mean of its tokens.
      taps: if given, the feature is these end to end. On the last layer, only at `pooling`.
      lower: how many layers lie in a stack of their own, below any tap. If they are frozen, the
        backward pass ends above them.
      dtype: the dtype of the products. Weights, normalization and softmax stay float32.
    """

    vocabulary: int
    width: int
    layers: int
    heads: int
    ffn_width: int
    positions: int
    token_types: int = 2
    epsilon: float = 1e-12
    dropout: float = 0.0
    pooling: Literal["readout", "mean"] = "readout"
    taps: tuple[Tap, ...] = ()
    lower: int = 0
    dtype: Any = jnp.float32


def _pool(place: Place, x: jax.Array, batch: Batch) -> jax.Array:
    """One vector for each row slot: `[P, T, D] -> [P, R, D]`."""
    if place == "readout":
        return jnp.take_along_axis(x, batch.readout[..., None], axis=1, mode="clip")
    if place == "mean":
        member = batch.slots[:, None, :] == jnp.arange(batch.readout.shape[1])[None, :, None]
    else:
        span, position = (
            batch.entities[:, :, int(place == "tail")],
            jnp.arange(x.shape[1])[None, None],
        )
        member = (span[..., :1] <= position) & (position < span[..., 1:])
    share = member / jnp.maximum(member.sum(-1, keepdims=True), 1).astype(jnp.float32)
    return jnp.matmul(share, x.astype(jnp.float32), precision=jax.lax.Precision.HIGHEST)


class _Layer(nn.Module):
    """One encoder layer, which also returns its output pooled at the places that are tapped.

    With `readout_only` it maps `[P, T, D]` to `[P, R, D]`.
    """

    config: BertConfig
    train: bool
    readout_only: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, batch: Batch) -> tuple[jax.Array, dict[Place, jax.Array]]:
        config = self.config
        dense = functools.partial(layers.dense, dtype=config.dtype)
        norm = functools.partial(nn.LayerNorm, epsilon=config.epsilon, dtype=jnp.float32)
        dropout = nn.Dropout(config.dropout, deterministic=not self.train)

        def trained(name: str, width: int, inputs: jax.Array) -> jax.Array:
            pooled = inputs if self.readout_only else _pool(config.pooling, inputs, batch)
            layers.record_input(self, (name,), pooled)
            return dense(width, name=name)(inputs)

        key, value = dense(config.width, name="key")(x), dense(config.width, name="value")(x)
        slots = batch.slots
        if self.readout_only:
            x, slots = _pool("readout", x, batch), jnp.take_along_axis(slots, batch.readout, axis=1)
        same_row = slots[:, :, None] == batch.slots[:, None, :]
        query = trained("query", config.width, x)
        mixed, _ = layers.attend(query, key, value, same_row, config.heads, dropout)
        x = norm(name="attention_norm")(x + dropout(dense(config.width, name="mix")(mixed)))

        hidden = _gelu(trained("ffn_in", config.ffn_width, x))
        x = norm(name="ffn_norm")(x + dropout(trained("ffn_out", config.width, hidden)))
        places = {tap.place for tap in config.taps if tap.layer < config.layers}
        return x, {} if self.readout_only else {place: _pool(place, x, batch) for place in places}


def _gelu(x: jax.Array) -> jax.Array:
    # The same function as jax.nn.gelu(approximate=False), whose erfc is slower on a CPU.
    return 0.5 * x * (1 + jax.lax.erf(x * 2**-0.5))


class Bert(nn.Module):
    """Maps a packed batch to one feature for each row slot, `[P, R, D]`.

    All layers but the last are stacked under `lower_layers` and `layers`, and run by `scan`. The
    last, `last_layer`, computes its query and FFN at the read-out positions only. Apply with
    `mutable="kernel_inputs"` to get each query and FFN kernel's input above the lower layers,
    pooled like the feature.
    """

    config: BertConfig

    @nn.compact
    def __call__(self, batch: Batch, train: bool = False) -> jax.Array:
        config = self.config
        x = nn.Embed(config.vocabulary, config.width, name="words")(batch.tokens)
        x += nn.Embed(config.positions, config.width, name="positions")(batch.positions)
        x += nn.Embed(config.token_types, config.width, name="types")(batch.types)
        x = nn.LayerNorm(config.epsilon, name="embedding_norm")(x)
        x = nn.Dropout(config.dropout, deterministic=not train)(x)

        def stack(name: str, length: int, *recorded: str) -> nn.Module:
            # The backward pass redoes cheap elementwise work rather than stack and reread it.
            products_only = jax.checkpoint_policies.dots_saveable
            return nn.scan(
                nn.remat(_Layer, policy=products_only, prevent_cse=False),
                variable_axes=dict.fromkeys(("params", *recorded), 0),
                split_rngs={"params": True, "dropout": True},
                in_axes=nn.broadcast,
                length=length,
            )(config, train, name=name)

        if config.lower:
            x, _ = stack("lower_layers", config.lower)(x, batch)
        if upper := config.layers - config.lower - 1:
            x, tapped = stack("layers", upper, "kernel_inputs")(x, batch)
        readout_only = config.pooling == "readout"
        x, _ = _Layer(config, train, readout_only, name="last_layer")(x, batch)
        last = x if readout_only else _pool(config.pooling, x, batch)
        parts = [
            length
            * unit(last if layer == config.layers else tapped[place][layer - config.lower - 1])
            for place, layer, length in config.taps
        ]
        return jnp.concatenate(parts, axis=-1) if parts else last
