"""Options that hold for each leaf, on the pytrees of Flax Linen, Flax NNX and Equinox."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import chex
import jax
import optax

# One value for all leaves, a pytree (or tree prefix) like the params, or a function to either.
PerLeaf = Any | Callable[[optax.Params], Any]
_ATTENTION_OUTPUTS = {"out", "o", "wo", "o_proj", "out_proj", "attn_vec_einsum"}


def per_leaf(option: PerLeaf, params: optax.Params) -> chex.ArrayTree:
    """Expands an option to one value for each leaf of `params`."""
    tree = option(params) if _is_function(option, params) else option
    try:
        return jax.tree.broadcast(tree, params)
    except ValueError as error:
        values = {name(path): value for path, value in jax.tree.leaves_with_path(tree)}
        if values.keys() == {name(path) for path, _ in jax.tree.leaves_with_path(params)}:
            return jax.tree.map_with_path(lambda path, _: values[name(path)], params)
        raise ValueError(
            f"mask, stacked and input_axis must have the structure of the params: {error}"
        ) from error


@dataclasses.dataclass(frozen=True)
class Axes:
    """The axes of a kernel that meet its input. Unlike a tuple, it is a leaf of a pytree."""

    numbers: tuple[int, ...]

    def __iter__(self) -> Iterator[int]:
        return iter(self.numbers)

    def __str__(self) -> str:
        return str(self.numbers if len(self.numbers) > 1 else self.numbers[0])


def input_axes(option: PerLeaf, stacked: PerLeaf, params: optax.Params) -> chex.ArrayTree:
    """Gives each leaf its `Axes`."""
    if option is None:
        return _usual_axes(per_leaf(stacked, params), params)

    def is_axes(node: object) -> bool:
        return type(node) is tuple and all(type(item) is int for item in node)

    given = option(params) if _is_function(option, params) else option
    try:
        return jax.tree.map(lambda axis: Axes((axis,)), per_leaf(given, params))
    except ValueError:  # So a tuple in it is no part of the params' structure.
        as_axes = jax.tree.map(lambda x: Axes(x if is_axes(x) else (x,)), given, is_leaf=is_axes)
        return per_leaf(as_axes, params)


def _usual_axes(stacked: chex.ArrayTree, params: optax.Params) -> chex.ArrayTree:
    in_linear = jax.tree.map(_is_linear, params, is_leaf=_is_linear)

    def axes(path: jax.tree_util.KeyPath, kernel: Any, stack: bool, is_linear: bool) -> Axes:
        if is_linear:  # Its weight is [out, in].
            return Axes((1,))
        has_heads = len(getattr(kernel, "shape", ())) - stack == 3
        joins_heads = has_heads and not _ATTENTION_OUTPUTS.isdisjoint(name(path).split("/")[-2:])
        return Axes((0, 1) if joins_heads else (0,))

    return jax.tree.map_with_path(axes, params, stacked, jax.tree.broadcast(in_linear, params))


def _is_function(option: PerLeaf, params: optax.Params) -> bool:
    """A mask of an Equinox model is itself a model, and so is callable."""
    return callable(option) and type(option) is not type(params)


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
