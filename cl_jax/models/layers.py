"""Pieces that the encoders share."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.typing import DTypeLike


class Dropout(nn.Module):
    """`nn.Dropout` with cheaper masks. Drawing JAX's own takes a CPU much of a training step."""

    rate: float
    deterministic: bool

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.deterministic or not self.rate:
            return x
        bits = jax.lax.iota(jnp.uint32, x.size).reshape(x.shape)
        for word in jax.random.bits(self.make_rng("dropout"), (2,), jnp.uint32):
            bits = _mixed(bits ^ word)
        return jnp.where(bits >= np.uint32(self.rate * 2**32), x / (1 - self.rate), 0)


def _mixed(bits: jax.Array) -> jax.Array:
    """MurmurHash3's last step: each bit that goes in flips about half of those that come out."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return bits ^ bits >> 16


def attend(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    visible: jax.Array,
    heads: int,
    dropout: Callable[[jax.Array], jax.Array],
    bias: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Multi-head attention of `[B, Q, D]` queries over `[B, K, D]` keys and values.

    `visible` is `[B, Q or 1, K]`. Returns the output and the weights, `[B, heads, Q, K]`.
    """

    def split(x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)

    scaled = split(query) * (query.shape[-1] // heads) ** -0.5
    logits = jnp.einsum("bhqd,bhkd->bhqk", scaled, split(key), preferred_element_type=jnp.float32)
    logits = logits if bias is None else logits + bias
    weights = jax.nn.softmax(jnp.where(visible[:, None], logits, -1e30))
    mixed = dropout(weights).astype(value.dtype) @ split(value)
    return mixed.swapaxes(1, 2).reshape(query.shape), weights


def _by_target(on_cpu: Callable[..., Any], usual: Callable[..., Any], *arrays: jax.Array) -> Any:
    """Takes the CPU's form for bfloat16 arrays, if a CPU is what the program is built for."""
    if arrays[0].dtype != jnp.bfloat16:
        return usual(*arrays)
    return jax.lax.platform_dependent(*arrays, cpu=on_cpu, default=usual)


def _on_cpu_units(x: jax.Array, y: jax.Array, axis: int = 0) -> jax.Array:
    """Sums over `x`'s last axis and `y`'s `axis`, in the form that XLA gives to bfloat16 units.

    XLA converts both arrays to float32 if the result is bfloat16, or the sum is over `x`'s rows.
    """
    axes = (((1,), (axis,)), ((), ()))
    return jax.lax.dot_general(x, y, axes, preferred_element_type=jnp.float32).astype(x.dtype)


def _forward(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _by_target(_on_cpu_units, jnp.matmul, x, kernel)


_product = jax.custom_vjp(_forward)


def _product_backward(
    saved: tuple[jax.Array, jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def on_cpu(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Flattening keeps XLA from folding the transposition back into the product.
        transposed = jax.lax.optimization_barrier(x.T.ravel()).reshape(x.T.shape)
        return _on_cpu_units(dy, kernel, 1), _on_cpu_units(transposed, dy)

    def usual(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        return dy @ kernel.T, jnp.einsum("ti,to->io", x, dy)

    return _by_target(on_cpu, usual, *saved, dy)


_product.defvjp(lambda x, kernel: (_forward(x, kernel), (x, kernel)), _product_backward)


def dense(width: int, dtype: DTypeLike, name: str, bias: bool = True) -> nn.Dense:
    """`nn.Dense`, with its kernel's gradient computed in the kernel's own layout.

    Autodiff computes that gradient's transpose, which costs a CPU a slow copy in every layer.
    """

    def product(x: jax.Array, kernel: jax.Array, *_: object, **__: object) -> jax.Array:
        return _product(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], width)

    return nn.Dense(width, bias, dtype, dot_general=product, name=name)


def normalize(name: str, epsilon: float, x: jax.Array, bias: bool = True) -> jax.Array:
    return nn.LayerNorm(epsilon, dtype=jnp.float32, use_bias=bias, name=name)(x)


@jax.jit  # An export knows it by its name.
def gelu(x: jax.Array) -> jax.Array:
    """The same function as `jax.nn.gelu(approximate=False)`, whose erfc is slower on a CPU."""
    return 0.5 * x * (1 + jax.lax.erf(x * 2**-0.5))


def record_input(module: nn.Module, path: tuple[str, ...], rows: jax.Array) -> None:
    """Stores the input of the dense layer at `path` in `kernel_inputs`, where its kernel is."""
    if module.is_mutable_collection("kernel_inputs") and not module.is_initializing():
        tree = traverse_util.unflatten_dict({(*path[1:], "kernel"): rows.astype(jnp.float32)})
        module.put_variable("kernel_inputs", path[0], tree)


def dropout_key(key: jax.Array, axis_name: str | None) -> jax.Array:
    """Under `pmap`, makes each device draw its own masks from a key that they all share."""
    return key if axis_name is None else jax.random.fold_in(key, jax.lax.axis_index(axis_name))
