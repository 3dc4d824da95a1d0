"""Pieces that the encoders share."""

import flax.linen as nn
import jax
import jax.numpy as jnp


def attend(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    visible: jax.Array,
    heads: int,
    dropout: nn.Dropout,
) -> tuple[jax.Array, jax.Array]:
    """Multi-head attention of `[B, Q, D]` queries over `[B, K, D]` keys and values.

    `visible` is `[B, Q or 1, K]`. Returns the output and the weights, `[B, heads, Q, K]`.
    """

    def split(x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)

    scaled = split(query) * (query.shape[-1] // heads) ** -0.5
    logits = jnp.einsum("bhqd,bhkd->bhqk", scaled, split(key), preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(jnp.where(visible[:, None], logits, -1e30))
    mixed = dropout(weights).astype(value.dtype) @ split(value)
    return mixed.swapaxes(1, 2).reshape(query.shape), weights


def record_input(module: nn.Module, name: str, rows: jax.Array) -> None:
    """Stores a kernel's input in the `kernel_inputs` collection, at the kernel's own path."""
    if module.is_mutable_collection("kernel_inputs") and not module.is_initializing():
        module.put_variable("kernel_inputs", name, {"kernel": rows.astype(jnp.float32)})
