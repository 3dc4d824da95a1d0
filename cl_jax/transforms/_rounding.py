"""Keeping a projection true when the weights have fewer bits than float32.

Adding an update to such a weight rounds the sum. The rounding error is not projected, and it is
often as large as the update. So each step's error joins the next step's update, and the weights
never stray from the exact sum of their updates by more than one rounding.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from cl_jax.transforms import _trees
from cl_jax.transforms._trees import PerLeaf, per_leaf


def carry_rounding(mask: PerLeaf) -> optax.GradientTransformation:
    """Its state is each masked kernel's rounding error so far, or `None` if that is float32."""

    def init(params: optax.Params) -> chex.ArrayTree:
        if _trees.is_placeholder(params):
            return params

        def no_error(kernel: Any, selected: bool) -> jax.Array | None:
            is_short = selected and jnp.finfo(kernel.dtype).bits < 32
            return jnp.zeros_like(kernel, jnp.float32) if is_short else None

        return jax.tree.map(no_error, params, per_leaf(mask, params))

    def update(
        updates: optax.Updates, errors: Any, params: optax.Params | None = None
    ) -> tuple[optax.Updates, chex.ArrayTree]:
        if not jax.tree.leaves(errors):
            return updates, errors
        if params is None:
            raise ValueError(
                "Kernels in bfloat16 or float16 are protected only if update() is given the params."
            )
        steps = jax.tree.map(_step, updates, errors)
        return steps, jax.tree.map(_error, updates, errors, steps, params)

    return optax.GradientTransformation(init, update)


def _step(update: jax.Array, error: jax.Array | None) -> jax.Array:
    return update if error is None else _rounded(update + error, update).astype(update.dtype)


def _error(
    update: jax.Array, error: jax.Array | None, step: jax.Array, kernel: jax.Array
) -> jax.Array | None:
    if error is None:
        return None
    before = kernel.astype(error.dtype)
    return update + error - (_rounded(before + step, kernel) - before)


def _rounded(x: jax.Array, like: jax.Array) -> jax.Array:
    """XLA may skip a cast to fewer bits and back, but not this."""
    number = jnp.finfo(like.dtype)
    # It flushes float16's subnormal numbers to zero, unless the exponent keeps float32's bits.
    return jax.lax.reduce_precision(x, max(number.nexp, 8), number.nmant)
