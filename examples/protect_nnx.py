"""Gradient correction under `nnx.Optimizer`: a second task is learnt, and the first is kept."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from cl_jax import transforms


class Block(nnx.Module):
    def __init__(self, rngs):
        self.ffn_in = nnx.Linear(32, 128, rngs=rngs)
        self.ffn_out = nnx.Linear(128, 1, rngs=rngs)

    def __call__(self, x):
        return self.ffn_out(nnx.relu(self.ffn_in(x)))


def loss(model, x, y):
    return jnp.square(model(x) - y).mean()


@nnx.jit
def step(model, optimizer, x, y):
    optimizer.update(model, nnx.grad(loss)(model, x, y))


old_x, new_x = jax.random.normal(jax.random.key(0), (2, 8, 32))
old_y, new_y = jax.random.normal(jax.random.key(1), (2, 8, 1))
model, mask = Block(nnx.Rngs(0)), transforms.ffn_and_query
tx = transforms.gradient_correction(optax.adamw(3e-3), mask, capacity=8, ridge=0.0)
optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)

for _ in range(300):
    step(model, optimizer, old_x, old_y)
graph, params = nnx.split(model)
inputs = transforms.kernel_inputs(lambda own: nnx.merge(graph, own)(old_x), params, mask)
optimizer.opt_state = transforms.protect(optimizer.opt_state, inputs)
for _ in range(300):
    step(model, optimizer, new_x, new_y)

assert loss(model, new_x, new_y) < 1e-3
assert loss(model, old_x, old_y) < 1e-3
