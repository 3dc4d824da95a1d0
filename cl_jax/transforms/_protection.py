"""Setting what a projection protects, and measuring how much that is."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from cl_jax.transforms import _linalg, _meshes, _trees
from cl_jax.transforms._inputs import LOOKED_UP
from cl_jax.transforms._layout import Layout
from cl_jax.transforms._projection import ProjectionState, corrected

_NO_PROJECTION = "The state comes from neither gradient_correction nor project_updates."


class _Kernel(NamedTuple):
    """One kernel's leaves of a `ProjectionState`."""

    factors: jax.Array
    strengths: jax.Array
    counts: jax.Array
    looked_up: jax.Array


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
    given = {_trees.name(path): rows for path, rows in jax.tree.leaves_with_path(inputs)}
    layouts, used = getattr(inputs, "layouts", {}), set()

    def protected(path: jax.tree_util.KeyPath, kernel: _Kernel, ridge: Any) -> _Kernel:
        name, shown = _trees.name(path), jax.tree_util.keystr(path)
        rows, looked_up = given.get(name), given.get(name + LOOKED_UP)
        if rows is None and looked_up is None:
            raise ValueError(f"inputs holds no rows for the projected kernel {shown}.")
        used.update([name, name + LOOKED_UP])
        if rows is not None:
            rows = _meshes.replicated(jnp.asarray(rows, kernel.factors.dtype))
            rows = rows if axis_name is None else _gather_rows(rows, axis_name)
            kernel = _in_layout(kernel, layouts.get(name), shown, keep)
            kernel = _with_rows(kernel, _checked(rows, kernel, shown, keep), ridge, keep)
        held = kernel.looked_up & keep
        if looked_up is not None:
            held |= looked_up if axis_name is None else jax.lax.psum(looked_up, axis_name) > 0
        return kernel._replace(looked_up=held)

    def replace(node: Any) -> Any:
        if not _is_projection(node):
            return node
        ridge = next(iter(jax.tree.leaves(node.ridge)), None)  # NNX wraps each array.
        after = [protected(path, kernel, ridge) for path, kernel in _kernels(node)]
        structure = jax.tree.structure(node.factors)
        fields = (jax.tree.unflatten(structure, leaves) for leaves in zip(*after, strict=True))
        return node._replace(**dict(zip(_Kernel._fields, fields, strict=True)))

    state = jax.tree.map(replace, state, is_leaf=_is_projection)
    if not used:
        raise ValueError(_NO_PROJECTION)
    if extra := sorted(given.keys() - used):
        raise ValueError(f"inputs holds rows for {extra[0]}, which the mask does not select.")
    return state


def projected(state: optax.OptState, params: optax.Params) -> optax.Params:
    """Returns `params` with each masked kernel multiplied by its C, as an update would be.

    Such a kernel gives zero on the protected inputs, up to the ridge. So a fresh LoRA factor A
    that is projected adds nothing to their outputs, whatever B learns.

    Examples:
      >>> from cl_jax.transforms import project_updates
      >>> params = {"a": jnp.ones((2, 1)), "b": jnp.ones((1, 2))}
      >>> state = project_updates({"a": True, "b": False}, capacity=1, ridge=0.0).init(params)
      >>> fresh = projected(protect(state, {"a": jnp.array([[3.0, 0.0]])}), params)
      >>> fresh["a"].tolist(), fresh["b"].tolist()
      ([[0.0], [1.0]], [[1.0, 1.0]])
    """
    kernels = {_trees.name(path): kernel for path, kernel in _kernels(_only_projection(state))}
    names = {_trees.name(path) for path, _ in jax.tree.leaves_with_path(params)}
    if missing := sorted(kernels.keys() - names):
        raise ValueError(f"params has no {missing[0]}, which the state projects.")

    def project(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        kernel = kernels.get(_trees.name(path))
        return corrected(leaf, kernel.factors, kernel.counts, kernel.looked_up) if kernel else leaf

    return jax.tree.map_with_path(project, params)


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

    def share(factor: jax.Array, count: jax.Array, looked_up: jax.Array) -> jax.Array:
        matrices = Layout.of_state(factor, count).as_matrices(factor)
        taken = jnp.square(matrices).sum(axis=-1).mean(axis=-1).reshape(count.shape).squeeze()
        return taken + (1 - taken) * looked_up.mean()

    node = _only_projection(state)
    return jax.tree.map(share, node.factors, node.counts, node.looked_up)


def _is_projection(node: object) -> bool:
    return isinstance(node, ProjectionState)


def _only_projection(state: optax.OptState) -> ProjectionState:
    nodes = list(filter(_is_projection, jax.tree.leaves(state, is_leaf=_is_projection)))
    if not nodes:
        raise ValueError(_NO_PROJECTION)
    if len(nodes) > 1:
        raise ValueError("The state holds several projections. Pass the part that holds one.")
    return nodes[0]


def _kernels(node: ProjectionState) -> list[tuple[jax.tree_util.KeyPath, _Kernel]]:
    paths = [path for path, _ in jax.tree.leaves_with_path(node.factors)]
    leaves = (jax.tree.leaves(getattr(node, field)) for field in _Kernel._fields)
    return list(zip(paths, map(_Kernel, *leaves), strict=True))


def _in_layout(kernel: _Kernel, layout: Layout | None, name: str, keep: bool) -> _Kernel:
    """Gives the kernel's leaves the layout that `kernel_inputs` found, if they have another."""
    if layout is None or layout == Layout.of_state(kernel.factors, kernel.counts):
        return kernel
    if keep and not isinstance(kernel.counts, jax.core.Tracer) and kernel.counts.any():
        raise ValueError(f"These inputs meet other axes of {name} than the ones that it protects.")
    dtype, capacity = kernel.factors.dtype, kernel.factors.shape[-1]
    return kernel._replace(
        factors=layout.as_factor(jnp.zeros((layout.layers, layout.width, capacity), dtype)),
        strengths=jnp.zeros((layout.layers, capacity), dtype),
        counts=jnp.zeros(layout.stack, dtype),
    )


def _with_rows(kernel: _Kernel, rows: jax.Array, ridge: jax.Array | None, keep: bool) -> _Kernel:
    layout = Layout.of_state(kernel.factors, kernel.counts)
    # A layer at a time: the adaptive ridge needs a [d_in, d_in] matrix.
    factors, strengths, counts = jax.lax.map(
        lambda layer: _of_layer(*layer, ridge=ridge, keep=keep),
        (layout.as_matrices(kernel.factors), kernel.strengths, kernel.counts.ravel(), rows),
    )
    return kernel._replace(
        factors=layout.as_factor(factors), strengths=strengths, counts=counts.reshape(layout.stack)
    )


def _of_layer(
    factor: jax.Array,
    strengths: jax.Array,
    earlier_count: jax.Array,
    rows: jax.Array,
    *,
    ridge: jax.Array | None,
    keep: bool,
) -> tuple[jax.Array, jax.Array, jax.Array]:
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
    placed = jax.lax.dynamic_update_slice_in_dim(
        jnp.zeros(shape, rows.dtype), rows, index * count, -2
    )
    return jax.lax.psum(placed, axis_name)


def _checked(rows: jax.Array, kernel: _Kernel, name: str, keep: bool) -> jax.Array:
    """Gives the rows as `[layers, n, d_in]`."""
    layout, capacity = Layout.of_state(kernel.factors, kernel.counts), kernel.factors.shape[-1]
    layers = [size for size in layout.stack if size > 1]
    leading = [size for size in rows.shape[:-2] if size > 1]
    if rows.ndim < 2 or (leading, rows.shape[-1]) != (layers, layout.width):
        expected = ", ".join(map(str, [*layers, "n", layout.width]))
        raise ValueError(
            f"The inputs of {name} must have shape [{expected}], not {rows.shape}. If they meet "
            "other axes of the kernel, set input_axis or stacked."
        )
    if rows.shape[-2] > capacity and not keep:
        raise ValueError(
            f"{name} is given {rows.shape[-2]} rows, but capacity is {capacity}. With keep=True, "
            "their strongest directions are protected."
        )
    return rows.reshape(layout.layers, *rows.shape[-2:])
