"""Working on arrays whose types name their sharding, as on `jax.make_mesh`'s default mesh."""

from collections.abc import Callable

import jax


def replicated(x: jax.Array) -> jax.Array:
    sharding = jax.typeof(x).sharding
    if not any(sharding.spec):
        return x
    return jax.sharding.reshard(x, sharding.update(spec=jax.P()))


def sharded_like(like: jax.Array, function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Lets the compiler choose the shardings inside a function, whose result is like `like`."""
    sharding = jax.typeof(like).sharding
    if not sharding.mesh.explicit_axes:
        return function
    return jax.sharding.auto_axes(function, axes=sharding.mesh.explicit_axes, out_sharding=sharding)
