"""The projection as an optax transformation."""

import math
from typing import Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from cl_jax.transforms import _linalg, _trees
from cl_jax.transforms._trees import PerLeaf, per_leaf

Ridge = float | Literal["adaptive"]


class ProjectionState(NamedTuple):
    """State of `project_updates`. Its shapes never change, so `protect` causes no recompile.

    Attributes:
      factors: a pytree like the params. A projected leaf holds U, `[d_in, capacity]` or
        `[layers, d_in, capacity]`, in at least float32. The other leaves are `None`.
      ridge: the absolute ridge, or `None` where it is adaptive.
      strengths: like `factors`: the singular value of each of U's columns.
      counts: like `factors`: how many rows have been protected.
    """

    factors: chex.ArrayTree
    ridge: jax.Array | None
    strengths: chex.ArrayTree
    counts: chex.ArrayTree


def project_updates(
    mask: PerLeaf,
    capacity: int,
    *,
    ridge: Ridge = "adaptive",
    stacked: PerLeaf = False,
    input_axis: PerLeaf = None,
) -> optax.GradientTransformation:
    """Removes from each kernel's update the part that would move its protected inputs' outputs.

    With the protected inputs as the rows of `H`, an update `u` becomes `C u`, where

        C = I - H^T (ridge I + H H^T)^-1 H.

    `H C u` is zero up to the ridge term: a direction of `H` with singular value `s` keeps the
    share `ridge / (ridge + s^2)` of its update. Until `protect` is called, `C` is the identity.
    Put this last in a chain, since Adam's scaling and weight decay undo an earlier projection.

    Args:
      mask: a pytree of bools, or a function from params to one. `True` leaves are projected.
        `False` leaves pass through unchanged, so they go on training.
      capacity: the most directions that are protected in a kernel.
      ridge: an absolute number, or `"adaptive"` for `mean(abs(H^T H)) / n` of each kernel.
      stacked: whether a kernel's leading axis counts layers, as under `scan`.
      input_axis: the axis of one layer's kernel that meets the input, or a tuple of several. Like
        `stacked`, it is one value for all kernels, a pytree, or a function from params to either.
        By default it is 0, as in Flax; `(0, 1)` in an attention output kernel `[heads, d, D]`;
        and 1 in an `equinox.nn.Linear`.

    Returns:
      A transformation whose state is a `ProjectionState`.

    Examples:
      >>> from cl_jax.transforms import protect
      >>> params = {"kernel": jnp.zeros((2, 1)), "bias": jnp.zeros(1)}
      >>> tx = project_updates({"kernel": True, "bias": False}, capacity=4, ridge=0.0)
      >>> state = protect(tx.init(params), {"kernel": jnp.array([[3.0, 0.0]]), "bias": None})
      >>> updates, state = tx.update(jax.tree.map(jnp.ones_like, params), state)
      >>> updates["kernel"].tolist(), updates["bias"].tolist()
      ([[0.0], [1.0]], [1.0])
    """
    # Under `optax.inject_hyperparams` a number may be traced, and was checked in `init`.
    if not isinstance(capacity, jax.core.Tracer) and capacity < 1:
        raise ValueError(f"capacity must be at least 1, not {capacity}.")
    if not (
        ridge == "adaptive"
        if isinstance(ridge, str)
        else isinstance(ridge, jax.core.Tracer) or ridge >= 0
    ):
        raise ValueError(f"ridge must be 'adaptive' or a number of at least 0, not {ridge!r}.")

    def absolute() -> jax.Array | None:
        return None if isinstance(ridge, str) else jnp.float32(ridge)

    def init(params: optax.Params) -> ProjectionState:
        if _trees.is_placeholder(params):  # A factor does not have its kernel's shape.
            return ProjectionState(jnp.zeros(()), absolute(), jnp.zeros(()), jnp.zeros(()))

        def empty(path: Any, kernel: Any, selected: bool, stack: bool, axes: _trees.Axes) -> Any:
            if not selected:
                return None
            layers, shape = kernel.shape[: int(stack)], kernel.shape[int(stack) :]
            if len(shape) < 2 or not all(-len(shape) <= axis < len(shape) for axis in axes):
                raise ValueError(
                    f"The mask selects {jax.tree_util.keystr(path)} of shape {kernel.shape}, which "
                    f"is not a kernel with input_axis={axes} and stacked={stack}."
                )
            dtype = jnp.float64 if kernel.dtype == jnp.float64 else jnp.float32
            width = math.prod(shape[axis] for axis in axes)
            return jnp.zeros((*layers, width, int(capacity)), dtype)

        options = (
            per_leaf(mask, params),
            per_leaf(stacked, params),
            _trees.input_axes(input_axis, stacked, params),
        )
        factors = jax.tree.map_with_path(empty, params, *options)
        if not jax.tree.leaves(factors):
            raise ValueError("The mask selects no parameter, so nothing would be projected.")
        strengths = jax.tree.map(lambda u: jnp.zeros_like(u[..., 0, :]), factors)
        counts = jax.tree.map(lambda u: jnp.zeros_like(u[..., 0, 0]), factors)
        return ProjectionState(factors, absolute(), strengths, counts)

    def update(
        updates: optax.Updates, state: Any, params: optax.Params | None = None
    ) -> tuple[optax.Updates, ProjectionState]:
        del params

        def project(leaf: jax.Array, factor: jax.Array | None, axes: _trees.Axes) -> jax.Array:
            if factor is None:
                return leaf
            if factor.ndim == 2:
                return _linalg.project(leaf, factor, tuple(axes))
            return jax.vmap(_linalg.project, (0, 0, None))(leaf, factor, tuple(axes))

        axes = _trees.input_axes(input_axis, stacked, updates)
        return jax.tree.map(project, updates, state.factors, axes), state._replace(ridge=absolute())

    return optax.GradientTransformation(init, update)
