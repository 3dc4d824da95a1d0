"""The parts of a layer as named functions, for inference. An export knows them by these names."""

import jax
import jax.numpy as jnp


@jax.jit
def linear(x: jax.Array, weight: jax.Array, *bias: jax.Array) -> jax.Array:
    """`weight` is `[out, in]`. On the left of the product, a CPU reads it without a copy."""
    rows = x.reshape(-1, x.shape[-1])
    y = jax.lax.optimization_barrier(weight @ rows.T).T
    return (y + bias[0][None] if bias else y).reshape(*x.shape[:-1], -1)


@jax.jit
def layer_norm(x: jax.Array, epsilon: float, scale: jax.Array, *bias: jax.Array) -> jax.Array:
    y = jax.nn.standardize(x, epsilon=epsilon) * scale[None, None]
    return y + bias[0][None, None] if bias else y


@jax.jit
def attention(query: jax.Array, key: jax.Array, value: jax.Array, bias: jax.Array) -> jax.Array:
    """On `[packs, tokens, heads, width]`; `bias` is `[packs, heads or 1, queries, keys]`."""
    logits = jnp.einsum("pqhd,pkhd->phqk", query * query.shape[-1] ** -0.5, key)
    return jnp.einsum("phqk,pkhd->pqhd", jax.nn.softmax(logits + bias), value)
