"""Setting what a projection protects, and measuring how much that is."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from cl_jax.transforms import _linalg, _trees
from cl_jax.transforms._projection import ProjectionState

# One kernel's leaves of a `ProjectionState`: its factor, its strengths and its count of rows.
_Protected = tuple[jax.Array, jax.Array, jax.Array]
_NO_PROJECTION = "The state comes from neither gradient_correction nor project_updates."


def protect(
    state: optax.OptState,
    inputs: chex.ArrayTree,
    *,
    keep: bool = False,
    axis_name: str | None = None,
) -> optax.OptState:
    """Returns `state` with `inputs` protected.

    Args:
      state: any optimizer state that holds a `ProjectionState`, however deeply it is wrapped.
      inputs: what `kernel_inputs` gives; or a pytree like the params, with `[n, d_in]` rows at
        each projected kernel (`[layers, n, d_in]` if it is stacked) and `None` elsewhere; or
        nested dicts with the same names. A row of zeros counts as absent, so padding with them
        keeps shapes fixed under `jit`. So does a row that is not finite.
      keep: if true, any number of rows join those that are protected already, and the `capacity`
        strongest directions of them all stay. If false, the rows replace them.
      axis_name: inside `pmap` or `shard_map`, the axis whose devices each hold some of the rows.
        Leave it out if every device holds them all.

    Raises:
      ValueError: the state holds no projection, or rows are missing, left over, too many or of
        the wrong width.

    Examples:
      >>> from cl_jax.transforms import project_updates
      >>> tx = project_updates(True, capacity=2, ridge=0.0)
      >>> state = tx.init({"kernel": jnp.zeros((4, 1))})
      >>> for row in jnp.diag(jnp.array([3.0, 1.0, 2.0, 0.0])):
      ...     state = protect(state, {"kernel": row[None]}, keep=True)
      >>> tx.update({"kernel": jnp.ones((4, 1))}, state)[0]["kernel"].ravel().tolist()
      [0.0, 1.0, 0.0, 1.0]
    """
    given = {_trees.name(path): (path, rows) for path, rows in jax.tree.leaves_with_path(inputs)}
    used: set[str] = set()

    def rows_for(path: jax.tree_util.KeyPath, factor: jax.Array) -> jax.Array:
        name, shown = _trees.name(path), jax.tree_util.keystr(path)
        if name not in given:
            raise ValueError(f"inputs holds no rows for the projected kernel {shown}.")
        used.add(name)
        rows = jnp.asarray(given[name][1], factor.dtype)
        if axis_name is not None:
            rows = _gather_rows(rows, axis_name)
        _require_shape(shown, rows, factor.shape, keep)
        return rows

    def replace(node: Any) -> Any:
        if not _is_projection(node):
            return node
        ridge = next(iter(jax.tree.leaves(node.ridge)), None)  # NNX wraps each array.
        factors, structure = jax.tree.flatten_with_path(node.factors)
        before = zip(factors, *map(jax.tree.leaves, (node.strengths, node.counts)), strict=True)
        after = [
            _protected((factor, strengths, count), rows_for(path, factor), ridge, keep)
            for (path, factor), strengths, count in before
        ]
        factors, strengths, counts = (
            jax.tree.unflatten(structure, leaves) for leaves in zip(*after, strict=True)
        )
        return node._replace(factors=factors, strengths=strengths, counts=counts)

    state = jax.tree.map(replace, state, is_leaf=_is_projection)
    if not used:
        raise ValueError(_NO_PROJECTION)
    if extra := sorted(given.keys() - used):
        shown = jax.tree_util.keystr(given[extra[0]][0])
        raise ValueError(f"inputs holds rows for {shown}, which the mask does not select.")
    return state


def protected_share(state: optax.OptState) -> chex.ArrayTree:
    """Says how much of each kernel's input space is protected: `trace(I - C) / d_in`.

    At 0 a kernel learns freely, and at 1 it cannot learn at all.

    Returns:
      A pytree like the params, with a number at each projected kernel (one for each layer if it is
      stacked) and `None` elsewhere.

    Examples:
      >>> from cl_jax.transforms import project_updates
      >>> state = project_updates(True, capacity=2, ridge=0.0).init({"kernel": jnp.zeros((4, 1))})
      >>> float(protected_share(protect(state, {"kernel": jnp.eye(1, 4)}))["kernel"])
      0.25
    """
    nodes = list(filter(_is_projection, jax.tree.leaves(state, is_leaf=_is_projection)))
    if not nodes:
        raise ValueError(_NO_PROJECTION)
    if len(nodes) > 1:
        raise ValueError("The state holds several projections. Pass the part that holds one.")
    return jax.tree.map(lambda u: jnp.square(u).sum(axis=-1).mean(axis=-1), nodes[0].factors)


def _is_projection(node: object) -> bool:
    return isinstance(node, ProjectionState)


def _protected(
    before: _Protected, rows: jax.Array, ridge: jax.Array | None, keep: bool
) -> _Protected:
    if rows.ndim == 3:  # A layer at a time: the adaptive ridge needs a [d_in, d_in] matrix.
        return jax.lax.map(
            lambda layer: _protected(layer[0], layer[1], ridge, keep), (before, rows)
        )
    factor, strengths, earlier_count = before
    capacity = len(strengths)
    rows = jnp.where(jnp.isfinite(rows).all(axis=1, keepdims=True), rows, 0)
    count = jnp.any(rows != 0, axis=1).sum(dtype=rows.dtype)
    if keep:
        rows = jnp.concatenate([_linalg.summary_rows(factor, strengths), rows])
        count += earlier_count
    else:
        rows = jnp.pad(rows, ((0, capacity - len(rows)), (0, 0)))
    ridge = _linalg.adaptive_ridge(rows, count) if ridge is None else ridge.astype(rows.dtype)
    return *_linalg.correction_factor(rows, ridge, capacity), count


def _gather_rows(rows: jax.Array, axis_name: str) -> jax.Array:
    """An all-gather written as a sum, so that `shard_map` knows its result to be replicated."""
    count, index = rows.shape[-2], jax.lax.axis_index(axis_name)
    shape = (*rows.shape[:-2], count * jax.lax.axis_size(axis_name), rows.shape[-1])
    own = jax.lax.dynamic_update_slice_in_dim(jnp.zeros(shape, rows.dtype), rows, index * count, -2)
    return jax.lax.psum(own, axis_name)


def _require_shape(name: str, rows: jax.Array, shape: tuple[int, ...], keep: bool) -> None:
    *layers, width, capacity = shape
    if rows.ndim != len(shape) or [*rows.shape[:-2], rows.shape[-1]] != [*layers, width]:
        expected = ", ".join(map(str, [*layers, "n", width]))
        raise ValueError(f"The inputs of {name} must have shape [{expected}], not {rows.shape}.")
    if rows.shape[-2] > capacity and not keep:
        raise ValueError(
            f"{name} is given {rows.shape[-2]} rows, but capacity is {capacity}. With keep=True, "
            "their strongest directions are protected."
        )
