import jax
import jax.numpy as jnp
import numpy as np
import optax

from cl_jax import transforms


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def updated(apply, params, old, mask=True, where=None):
    """The params after a large random update, with the inputs `old` protected."""
    tx = transforms.gradient_correction(optax.sgd(0.3), mask, capacity=32, ridge=0.0)

    @jax.jit
    def run(params, old):
        inputs = transforms.kernel_inputs(lambda p: apply(p, old), params, mask, where=where)
        state = transforms.protect(tx.init(params), inputs, keep=True)
        noise = jax.tree.map(lambda p: jnp.zeros_like(p) + normal(*p.shape, seed=7), params)
        return optax.apply_updates(params, tx.update(noise, state, params)[0])

    return run(params, old)


def moved_by_an_update(apply, params, old, **options):
    return abs(apply(updated(apply, params, old, **options), old) - apply(params, old))
