"""A model's params in two parts: those that train, and those that are frozen."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import traverse_util

from cl_jax.core.arrays import Params, PyTree
from cl_jax.models.protocol import Lower


def partition(
    params: Params, trainable: Callable[[Params], PyTree], lower: Lower | None
) -> tuple[Params, Params]:
    """Splits nested dicts by a method's mask. Integer leaves never train."""
    flat = traverse_util.flatten_dict(params)
    selected = traverse_util.flatten_dict(jax.tree.broadcast(trainable(params), params))
    trains = {
        path: leaf
        for path, leaf in flat.items()
        if selected[path]
        and jnp.issubdtype(leaf.dtype, jnp.inexact)
        and not (lower and lower.owns(path[0]))
    }
    frozen = {path: leaf for path, leaf in flat.items() if path not in trains}
    return traverse_util.unflatten_dict(trains), traverse_util.unflatten_dict(frozen)


def merge(weights: Params, frozen: Params) -> Params:
    flat = traverse_util.flatten_dict(weights) | traverse_util.flatten_dict(frozen)
    return traverse_util.unflatten_dict(flat)
