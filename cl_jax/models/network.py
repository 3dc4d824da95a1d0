"""An architecture's layers, stacked and run on packed rows.

Axes: P packs, T tokens in a pack, R row slots in a pack, D width.
"""

import operator
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cl_jax.core.arrays import Array, Params, PyTree, unit
from cl_jax.core.rows import Batch
from cl_jax.models.blueprint import Blueprint
from cl_jax.models.features import Place
from cl_jax.models.layers import Dropout
from cl_jax.models.pooling import embedding, pool
from cl_jax.models.tools import PackedTools, UnrolledTools

# The three stacks of layers in a network's params. Saved models depend on these names.
LOWER, UPPER, LAST = "lower_layers", "layers", "last_layer"
Until = Literal["lower", "tokens", "features"]


class _Layer(nn.Module):
    """Returns the layer's output, and that output pooled at each place that is read."""

    blueprint: Blueprint
    train: bool
    top: bool = False

    @nn.compact
    def __call__(
        self, x: jax.Array, index: Array, batch: Batch, shared: PyTree
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        blueprint, architecture = self.blueprint, self.blueprint.architecture
        places = blueprint.places(self.top)
        narrow = self.top and places | {blueprint.pooling} == {"readout"}
        dropout = Dropout(blueprint.dropout, deterministic=not self.train)
        kind = UnrolledTools if blueprint.unrolled else PackedTools
        tools = kind(self, blueprint, batch, narrow, dropout, index, shared)
        x = architecture.layer(tools, x)
        if self.top and blueprint.whole:
            x = architecture.finish(tools, x)
        if blueprint.attention_layers:
            return x, {"states": x, "attention": tools.attention[0]}

        def read(place: Place) -> jax.Array:
            if place == "mean" and self.top and blueprint.embeds:
                return embedding(blueprint, x, batch)
            return x if narrow else pool(place, x, batch)

        outputs: dict[str, jax.Array] = {place: read(place) for place in sorted(places)}
        return x, outputs | {"states": x} if blueprint.states_layer else outputs


class Network(nn.Module):
    """Maps a packed batch to one feature for each row slot, `[P, R, D]`.

    All layers but the last are stacked and run by `scan`. The last stands apart, since it often
    needs only one token a row. Apply with `mutable="kernel_inputs"` to get each query and FFN
    kernel's input above the lower layers, pooled like the feature.
    """

    blueprint: Blueprint

    @nn.compact
    def __call__(self, batch: Batch, train: bool = False, until: Until = "features") -> PyTree:
        """Until `lower` or `tokens`, it gives the lower or the top layers' output, `[P, T, D]`."""
        blueprint, lower = self.blueprint, self.blueprint.features.frozen_layers

        shared = blueprint.architecture.shared()

        def stack(name: str, x: jax.Array, indices: range, *recorded: str) -> PyTree:
            if blueprint.unrolled:
                read = []
                for index in indices:
                    layer = _Layer(blueprint, train, name=f"layer_{index}")
                    x, of_layer = layer(x, np.array(index, np.int32), batch, shared)
                    read.append(of_layer)
                return x, {place: [of_layer[place] for of_layer in read] for place in read[0]}
            # The backward pass redoes cheap elementwise work rather than stack and reread it.
            products_only = jax.checkpoint_policies.dots_saveable
            return nn.scan(
                nn.remat(_Layer, policy=products_only, prevent_cse=False),
                variable_axes=dict.fromkeys(("params", *recorded), 0),
                split_rngs={"params": True, "dropout": True},
                in_axes=(0, nn.broadcast, nn.broadcast),
            )(blueprint, train, name=name)(x, np.array(indices, np.int32), batch, shared)

        if batch.states is None:
            x = blueprint.architecture.embed(batch)
            x = Dropout(blueprint.dropout, deterministic=not train)(x)
            x = stack(LOWER, x, range(lower))[0] if lower else x
        else:
            x, batch = jnp.asarray(batch.states), batch._replace(states=None)
        if until == "lower":
            return x
        tapped: PyTree = {}
        if upper := range(lower, blueprint.top - 1):
            x, tapped = stack(UPPER, x, upper, "kernel_inputs")
        top = _Layer(blueprint, train, top=True, name=LAST)
        x, last = top(x, np.array(blueprint.top - 1, np.int32), batch, shared)
        if until == "tokens":
            return x

        def output(at: str, layer: int) -> jax.Array:
            return last[at] if layer == blueprint.top else tapped[at][layer - lower - 1]

        if blueprint.attention_layers:
            attention = [output("attention", layer) for layer in blueprint.attention_layers]
            return output("states", blueprint.states_layer), jnp.concatenate(attention, axis=1), x
        parts = []
        for at, layer, length in blueprint.features.taps:
            part = output(at, layer)
            parts.append(part if length is None else length * unit(part))
        features = jnp.concatenate(parts, axis=-1) if parts else last[blueprint.pooling]
        if blueprint.states_layer:
            return features, output("states", blueprint.states_layer)
        return features


def unstacked(params: Params) -> Params:
    """A network's params as an `unrolled` one takes them, on the host."""
    others, stacks = dict(params), [params[name] for name in (LOWER, UPPER) if name in params]
    layers = [
        jax.tree.map(operator.itemgetter(index), stack)
        for stack in jax.device_get(stacks)
        for index in range(len(jax.tree.leaves(stack)[0]))
    ]
    others = {name: others[name] for name in others.keys() - {LOWER, UPPER}}
    return others | {f"layer_{index}": layer for index, layer in enumerate(layers)}
