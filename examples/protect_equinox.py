"""Gradient correction with Equinox: a second task is learnt, and the first is kept."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from cl_jax import transforms


def loss(model, x, y):
    return jnp.square(jax.vmap(model)(x) - y).mean()


@eqx.filter_jit
def step(model, state, x, y):
    grads = eqx.filter_grad(loss)(model, x, y)
    updates, state = tx.update(grads, state, eqx.filter(model, eqx.is_array))
    return eqx.apply_updates(model, updates), state


old_x, new_x = jax.random.normal(jax.random.key(0), (2, 8, 64))
old_y, new_y = jax.random.normal(jax.random.key(1), (2, 8, 1))
model = eqx.nn.MLP(64, 1, width_size=64, depth=2, key=jax.random.key(2))
params = eqx.filter(model, eqx.is_array)
kernels = jax.tree.map(lambda leaf: leaf.ndim == 2, params)
tx = transforms.gradient_correction(optax.adamw(3e-3), kernels, capacity=8, ridge=0.0)

state = tx.init(params)
for _ in range(300):
    model, state = step(model, state, old_x, old_y)
params, rest = eqx.partition(model, eqx.is_array)
inputs = transforms.kernel_inputs(
    lambda own: jax.vmap(eqx.combine(own, rest))(old_x), params, kernels
)
state = transforms.protect(state, inputs)
for _ in range(300):
    model, state = step(model, state, new_x, new_y)

assert loss(model, new_x, new_y) < 1e-3
assert loss(model, old_x, old_y) < 1e-3
