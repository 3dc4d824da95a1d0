"""Keeping a traced function in the cache, so that a later process need not run its Python again."""

from collections.abc import Callable
from typing import Any

import flax
import jax

from cl_jax._util import cache


def kept(function: Callable[..., Any], identity: object) -> Callable[..., Any]:
    """Gives the same function, for use under `jit`.

    Args:
      identity: all that decides its computation, but for its arguments' shapes, JAX's settings, and
        the code of this package and its libraries. A change in any of them makes a new trace.
    """

    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]

        def traced() -> bytes:
            flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(structure, leaves)))
            return bytes(jax.export.export(flat)(*shapes).serialize())

        trace = cache.kept("traces", (identity, structure, shapes, _surroundings()), traced)
        return jax.export.deserialize(bytearray(trace)).call(*leaves)

    return call


def _surroundings() -> object:
    versions = cache.code_checksum(), jax.__version__, flax.__version__
    return versions, jax.default_backend(), sorted(jax.config.values.items())
