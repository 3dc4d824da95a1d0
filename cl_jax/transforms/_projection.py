"""The projection as an optax transformation."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from cl_jax.transforms import _linalg, _meshes, _trees
from cl_jax.transforms._layout import Layout
from cl_jax.transforms._rounding import carry_rounding
from cl_jax.transforms._trees import PerLeaf, per_leaf

Ridge = float | Literal["adaptive"]


class ProjectionState(NamedTuple):
    """State of `project_updates`.

    All but `ridge` are pytrees like the params, with `None` where a leaf is not projected. Their
    shapes change only if `kernel_inputs` finds other axes than `init` assumed, or a look-up.

    Attributes:
      factors: U, in at least float32. It has the kernel's axes, with a size of 1 at those of the
        output, and then one of `capacity`.
      ridge: the absolute ridge, or `None` where it is adaptive.
      strengths: the singular value of each of U's columns, `[layers, capacity]`.
      counts: how many rows have been protected. It has a size of 1 at each of the kernel's axes
        that does not count layers.
      looked_up: true at a table's rows that must not change. It broadcasts against the kernel.
      rounding: for a kernel of fewer bits than float32, what its updates have lost to rounding.
    """

    factors: chex.ArrayTree
    ridge: jax.Array | None
    strengths: chex.ArrayTree
    counts: chex.ArrayTree
    looked_up: chex.ArrayTree
    rounding: chex.ArrayTree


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
        and 1 in an `equinox.nn.Linear`. What `kernel_inputs` finds replaces both options.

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
    return projection(mask, capacity, ridge, stacked, input_axis, carry_rounding(mask))


def projection(
    mask: PerLeaf,
    capacity: int,
    ridge: Ridge,
    stacked: PerLeaf,
    input_axis: PerLeaf,
    rounding: optax.GradientTransformation,
) -> optax.GradientTransformation:
    """`project_updates`, with `rounding` to finish each update."""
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
            nothing = jnp.zeros(())
            return ProjectionState(
                nothing, absolute(), nothing, nothing, nothing, rounding.init(params)
            )
        options = (
            per_leaf(mask, params),
            per_leaf(stacked, params),
            _trees.input_axes(input_axis, stacked, params),
        )

        def blank(make: Callable[[Layout, Any], jax.Array]) -> chex.ArrayTree:
            def of_leaf(path: Any, kernel: Any, selected: bool, stack: bool, axes: Any) -> Any:
                if not selected:
                    return None
                dtype = jnp.float64 if kernel.dtype == jnp.float64 else jnp.float32
                return make(_layout(path, kernel.shape, stack, axes), dtype)

            return jax.tree.map_with_path(of_leaf, params, *options)

        size = int(capacity)
        factors = blank(
            lambda at, dtype: at.as_factor(jnp.zeros((at.layers, at.width, size), dtype))
        )
        if not jax.tree.leaves(factors):
            raise ValueError("The mask selects no parameter, so nothing would be projected.")
        return ProjectionState(
            factors,
            absolute(),
            strengths=blank(lambda at, dtype: jnp.zeros((at.layers, size), dtype)),
            counts=blank(lambda at, dtype: jnp.zeros(at.stack, dtype)),
            looked_up=blank(lambda at, _: jnp.zeros((1,) * len(at.stack), bool)),
            rounding=rounding.init(params),
        )

    def update(
        updates: optax.Updates, state: Any, params: optax.Params | None = None
    ) -> tuple[optax.Updates, ProjectionState]:
        updates = jax.tree.map(corrected, updates, state.factors, state.counts, state.looked_up)
        updates, errors = rounding.update(updates, state.rounding, params)
        return updates, state._replace(ridge=absolute(), rounding=errors)

    return optax.GradientTransformation(init, update)


def corrected(x: jax.Array, factor: Any, count: Any, looked_up: Any) -> jax.Array:
    """Gives `C @ x`, with zeros in the rows that were looked up, from a state's three leaves."""
    if factor is None:
        return x
    layout = Layout.of_state(factor, count)

    def project(x: jax.Array, factor: jax.Array, looked_up: jax.Array) -> jax.Array:
        kept = _linalg.project(x, factor, layout)
        return jnp.where(looked_up, 0, kept) if looked_up.size > 1 else kept

    return _meshes.sharded_like(x, project)(x, factor, looked_up)


def _layout(path: Any, shape: tuple[int, ...], stack: bool, axes: _trees.Axes) -> Layout:
    rank = len(shape) - stack
    inputs = [axis % rank + stack for axis in axes if -rank <= axis < rank]
    if rank < 2 or len(inputs) < len(axes.numbers) or inputs != sorted(inputs):
        raise ValueError(
            f"The mask selects {jax.tree_util.keystr(path)} of shape {shape}, which is not a "
            f"kernel with input_axis={axes}, in rising order, and stacked={stack}."
        )
    return Layout.of_kernel(shape, range(stack), inputs)
