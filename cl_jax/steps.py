"""A loss and an optimizer, joined into a pure training step."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from cl_jax.core.arrays import PyTree

__all__ = ["train_step"]


def train_step(
    loss: Callable[..., tuple[jax.Array, jax.Array]],
    optimizer: optax.GradientTransformation,
    axis_name: str | None = None,
) -> Callable[..., tuple[PyTree, optax.OptState, jax.Array]]:
    """Returns `step(params, opt_state, *args) -> (params, opt_state, loss)`, for you to compile.

    Args:
      loss: `loss(params, *args)` returns a loss and a weight for each row. The step minimizes
        their weighted mean, so rows of weight zero can fill a batch.
      optimizer: any optax transformation. One that takes extra arguments gets the step's keyword
        arguments, and the loss as `value` unless they replace it, as `reduce_on_plateau` needs.
      axis_name: inside `pmap` or `shard_map`, the axis along which the batch is split. The mean
        is then over all devices' rows, however unevenly the weights fall.

    Examples:
      >>> def loss(scale, x, weights):
      ...     return (scale * x - 1) ** 2, weights
      >>> step = jax.jit(train_step(loss, optax.sgd(0.25)))
      >>> x, weights = jnp.array([1.0, 9.0]), jnp.array([1.0, 0.0])
      >>> scale, _, value = step(0.0, optax.sgd(0.25).init(0.0), x, weights)
      >>> float(scale), float(value)
      (0.5, 1.0)
    """

    def total(tree: PyTree) -> PyTree:
        return tree if axis_name is None else jax.lax.psum(tree, axis_name)

    def share(params: PyTree, *args: PyTree) -> jax.Array:
        losses, weights = loss(params, *args)
        weights = weights.astype(losses.dtype)
        count = total(weights.sum())
        return (jnp.where(weights > 0, losses, 0) * weights).sum() / jnp.where(count, count, 1)

    def per_device(leaf: jax.Array) -> jax.Array:
        # shard_map sums a replicated input's gradient by itself and pmap does not. Marking the
        # input as varying leaves exactly one sum, the one below, in both.
        if axis_name is None or axis_name in jax.typeof(leaf).mat.varying:
            return leaf
        return jax.lax.pcast(leaf, axis_name, to="varying")

    def step(
        params: PyTree, opt_state: optax.OptState, *args: PyTree, **extra: PyTree
    ) -> tuple[PyTree, PyTree, jax.Array]:
        value, grads = total(jax.value_and_grad(share)(jax.tree.map(per_device, params), *args))
        update = optax.with_extra_args_support(optimizer).update
        updates, opt_state = update(grads, opt_state, params, **{"value": value} | extra)
        return optax.apply_updates(params, updates), opt_state, value

    return step


def separately(
    optimizers: dict[str, optax.GradientTransformation], scale: jax.Array
) -> optax.GradientTransformation:
    """Gives each entry of a dict its own optimizer and state, and scales all their updates."""

    def init(params: PyTree) -> dict[str, PyTree]:
        return {name: tx.init(params[name]) for name, tx in optimizers.items()}

    def update(grads: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        updates, new_state = {}, {}
        for name, tx in optimizers.items():
            updates[name], new_state[name] = tx.update(grads[name], state[name], params[name])
        return optax.tree.scale(scale, updates), new_state

    return optax.GradientTransformation(init, update)


def keep_gradient() -> optax.GradientTransformation:
    """Changes nothing, and has the last gradient as its state."""
    return optax.GradientTransformation(
        optax.tree.zeros_like, lambda grads, *_: (optax.tree.zeros_like(grads), grads)
    )
