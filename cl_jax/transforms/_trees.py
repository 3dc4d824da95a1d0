"""Options that hold for each leaf, on the pytrees of Flax Linen, Flax NNX and Equinox."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import optax

# One value for all leaves, a pytree (or tree prefix) like the params, or a function to either.
PerLeaf = Any | Callable[[optax.Params], Any]


def per_leaf(option: PerLeaf, params: optax.Params) -> chex.ArrayTree:
    """Expands an option to one value for each leaf of `params`."""
    # A mask of an Equinox model is itself a model, and so is callable.
    tree = option(params) if callable(option) and type(option) is not type(params) else option
    try:
        return jax.tree.broadcast(tree, params)
    except ValueError as error:
        values = {name(path): value for path, value in jax.tree.leaves_with_path(tree)}
        if values.keys() == {name(path) for path, _ in jax.tree.leaves_with_path(params)}:
            return jax.tree.map_with_path(lambda path, _: values[name(path)], params)
        raise ValueError(
            f"mask, stacked and input_axis must have the structure of the params: {error}"
        ) from error


def input_axes(option: PerLeaf, params: optax.Params) -> chex.ArrayTree:
    """By default 0, but 1 in Equinox's `Linear`, whose weight is `[out, in]`."""
    if option is None:
        own = jax.tree.map(lambda node: int(_is_linear(node)), params, is_leaf=_is_linear)
        return jax.tree.broadcast(own, params)
    return per_leaf(option, params)


def name(path: jax.tree_util.KeyPath) -> str:
    """A path as `layers/0/kernel`, whatever its containers, and without NNX's last `.value`."""
    inside = path[:-1] if path[-1:] == (jax.tree_util.GetAttrKey("value"),) else path
    return jax.tree_util.keystr(inside, simple=True, separator="/")


def is_placeholder(params: optax.Params) -> bool:
    """Whether these are the leafless params with which `optax.tree_map_params` calls `init`."""
    return type(params).__module__.startswith("optax") and not jax.tree.leaves(params)


def _is_linear(node: object) -> bool:
    kinds = type(node).__mro__
    return any(k.__module__.startswith("equinox.nn") and k.__name__ == "Linear" for k in kinds)
