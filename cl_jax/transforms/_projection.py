"""The projection as an optax transformation, and the function that sets what it protects."""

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
    """

    factors: chex.ArrayTree
    ridge: jax.Array | None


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
      capacity: the most rows that `protect` will be given for a kernel.
      ridge: an absolute number, or `"adaptive"` for `mean(abs(H^T H)) / n` of each kernel.
      stacked: whether a kernel's leading axis counts layers, as under `scan`.
      input_axis: the axis of one layer's kernel that meets the input. Like `stacked`, it is one
        value for all kernels, a pytree, or a function from params to either. By default it is 0,
        as in Flax, but 1 in an `equinox.nn.Linear`.

    Returns:
      A transformation whose state is a `ProjectionState`.

    Examples:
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
            return ProjectionState(jnp.zeros(()), absolute())

        def empty(path: Any, kernel: Any, selected: bool, stack: bool, axis: int) -> Any:
            if not selected:
                return None
            layers, shape = kernel.shape[: int(stack)], kernel.shape[int(stack) :]
            if len(shape) < 2 or not -len(shape) <= axis < len(shape):
                raise ValueError(
                    f"The mask selects {jax.tree_util.keystr(path)} of shape {kernel.shape}, which "
                    f"is not a kernel with input_axis={axis} and stacked={stack}."
                )
            dtype = jnp.float64 if kernel.dtype == jnp.float64 else jnp.float32
            return jnp.zeros((*layers, shape[axis], int(capacity)), dtype)

        options = (
            per_leaf(mask, params),
            per_leaf(stacked, params),
            _trees.input_axes(input_axis, params),
        )
        factors = jax.tree.map_with_path(empty, params, *options)
        if not jax.tree.leaves(factors):
            raise ValueError("The mask selects no parameter, so nothing would be projected.")
        return ProjectionState(factors, absolute())

    def update(
        updates: optax.Updates, state: Any, params: optax.Params | None = None
    ) -> tuple[optax.Updates, ProjectionState]:
        del params

        def project(leaf: jax.Array, factor: jax.Array | None, axis: int) -> jax.Array:
            if factor is None:
                return leaf
            if factor.ndim == 2:
                return _linalg.project(leaf, factor, axis)
            return jax.vmap(_linalg.project, (0, 0, None))(leaf, factor, axis)

        axes = _trees.input_axes(input_axis, updates)
        return jax.tree.map(project, updates, state.factors, axes), state._replace(ridge=absolute())

    return optax.GradientTransformation(init, update)


def protect(
    state: optax.OptState, inputs: chex.ArrayTree, *, axis_name: str | None = None
) -> optax.OptState:
    """Returns `state` with `inputs` protected, in place of whatever was protected before.

    Args:
      state: any optimizer state that holds a `ProjectionState`, however deeply it is wrapped.
      inputs: a pytree like the params, with `[n, d_in]` rows at each projected kernel
        (`[layers, n, d_in]` if it is stacked) and `None` elsewhere; or nested dicts with the same
        names. Rows of zeros count as absent, so padding with them keeps shapes fixed under `jit`.
      axis_name: inside `pmap` or `shard_map`, the axis whose devices each hold some of the rows.
        Leave it out if every device holds them all.

    Raises:
      ValueError: the state holds no projection, or rows are missing, left over, too many or of
        the wrong width.
    """
    given = {_trees.name(path): (path, rows) for path, rows in jax.tree.leaves_with_path(inputs)}
    used: set[str] = set()

    def refactor(path: jax.tree_util.KeyPath, old: jax.Array, ridge: jax.Array | None) -> jax.Array:
        name, shown = _trees.name(path), jax.tree_util.keystr(path)
        if name not in given:
            raise ValueError(f"inputs holds no rows for the projected kernel {shown}.")
        used.add(name)
        rows = jnp.asarray(given[name][1], old.dtype)
        if axis_name is not None:
            rows = _gather_rows(rows, axis_name)
        return _factor(_fill_to_capacity(shown, rows, old.shape), ridge)

    def replace(node: Any) -> Any:
        if not isinstance(node, ProjectionState):
            return node
        ridge = next(iter(jax.tree.leaves(node.ridge)), None)  # NNX wraps each array.
        factors = jax.tree.map_with_path(lambda path, old: refactor(path, old, ridge), node.factors)
        return node._replace(factors=factors)

    state = jax.tree.map(replace, state, is_leaf=lambda node: isinstance(node, ProjectionState))
    if not used:
        raise ValueError("The state comes from neither gradient_correction nor project_updates.")
    if extra := sorted(given.keys() - used):
        shown = jax.tree_util.keystr(given[extra[0]][0])
        raise ValueError(f"inputs holds rows for {shown}, which the mask does not select.")
    return state


def _gather_rows(rows: jax.Array, axis_name: str) -> jax.Array:
    """An all-gather written as a sum, so that `shard_map` knows its result to be replicated."""
    count, index = rows.shape[-2], jax.lax.axis_index(axis_name)
    shape = (*rows.shape[:-2], count * jax.lax.axis_size(axis_name), rows.shape[-1])
    own = jax.lax.dynamic_update_slice_in_dim(jnp.zeros(shape, rows.dtype), rows, index * count, -2)
    return jax.lax.psum(own, axis_name)


def _fill_to_capacity(name: str, rows: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    *layers, width, capacity = shape
    if rows.ndim != len(shape) or [*rows.shape[:-2], rows.shape[-1]] != [*layers, width]:
        expected = ", ".join(map(str, [*layers, "n", width]))
        raise ValueError(f"The inputs of {name} must have shape [{expected}], not {rows.shape}.")
    if rows.shape[-2] > capacity:
        raise ValueError(f"{name} is given {rows.shape[-2]} rows, but capacity is {capacity}.")
    return jnp.pad(rows, [(0, 0)] * len(layers) + [(0, capacity - rows.shape[-2]), (0, 0)])


def _factor(rows: jax.Array, ridge: jax.Array | None) -> jax.Array:
    if rows.ndim == 3:  # A layer at a time: the adaptive ridge needs a [d_in, d_in] matrix.
        return jax.lax.map(lambda layer: _factor(layer, ridge), rows)
    ridge = _linalg.adaptive_ridge(rows) if ridge is None else ridge.astype(rows.dtype)
    return _linalg.correction_factor(rows, ridge)
