"""From a pack's token vectors to one vector for each of its rows.

Axes: P packs, T tokens in a pack, R row slots in a pack, D width.
"""

import jax
import jax.numpy as jnp

from cl_jax.core.rows import Batch
from cl_jax.data.recipe import Mode
from cl_jax.models import recipe as recipes
from cl_jax.models.blueprint import Blueprint
from cl_jax.models.features import Place


def pool(place: Place, x: jax.Array, batch: Batch) -> jax.Array:
    """One vector for each row slot: `[P, T, D] -> [P, R, D]`."""
    if place == "readout":
        return jnp.take_along_axis(x, batch.readout[..., None], axis=1, mode="clip")
    if place == "mean":
        return _mean(members(batch), x)
    span = jnp.asarray(batch.entities)[:, :, int(place.startswith("tail"))]
    if place.endswith("marker"):
        span = span[..., :1] + jnp.array([[[-1, 0]]])
    position = jnp.arange(x.shape[1])[None, None]
    return _mean((span[..., :1] <= position) & (position < span[..., 1:]), x)


def members(batch: Batch) -> jax.Array:
    """`[P, R, T]`."""
    return jnp.equal(batch.slots[:, None, :], jnp.arange(batch.readout.shape[1])[None, :, None])


def _mean(member: jax.Array, x: jax.Array) -> jax.Array:
    share = member / jnp.maximum(member.sum(-1, keepdims=True), 1).astype(jnp.float32)
    return jnp.matmul(share, x.astype(jnp.float32), precision=jax.lax.Precision.HIGHEST)


def embedding(blueprint: Blueprint, x: jax.Array, batch: Batch) -> jax.Array:
    """The recipe's pooling and steps: `[P, T, D] -> [P, R, width]`."""
    recipe, member = blueprint.recipe, members(batch)
    if recipe.prefix and not recipe.pools_prefix:
        member &= batch.positions[:, None, :] >= blueprint.lead

    def pooled(mode: Mode) -> jax.Array:
        if mode == "cls" and recipe.prefix and recipe.cls_follows_prefix:
            return _mean(member & (batch.positions[:, None, :] == blueprint.lead), x)
        if mode == "cls":
            return pool("readout", x, batch)
        if mode == "max":
            return jnp.where(member[..., None], x[:, None], -1e4).max(axis=2)
        size = member.sum(-1, keepdims=True).astype(jnp.float32)
        return _mean(member, x) if mode == "mean" else _mean(member, x) * jnp.sqrt(size)

    return recipes.apply(
        recipe, jnp.concatenate([pooled(mode) for mode in recipe.pooling], axis=-1)
    )
