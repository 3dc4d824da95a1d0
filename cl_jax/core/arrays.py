"""Names for kinds of arrays."""

from typing import Any, Literal, TypeAlias

import jax
import numpy as np

# On the host or on a device.
Array: TypeAlias = jax.Array | np.ndarray
# Any nest of containers with arrays as its leaves. Python's types cannot say more.
PyTree: TypeAlias = Any
# A network's weights: nested dicts of arrays, as in Flax.
Params: TypeAlias = dict[str, PyTree]
Metric: TypeAlias = Literal["cosine", "dot"]


def unit(vectors: Array) -> Any:
    """Scales the last axis to length one, in NumPy or in JAX. A zero vector stays zero."""
    squares = (vectors * vectors).sum(axis=-1, keepdims=True).clip(1e-24)
    return (
        vectors / np.sqrt(squares)
        if isinstance(squares, np.ndarray)
        else vectors * jax.lax.rsqrt(squares)
    )
