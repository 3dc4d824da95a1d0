"""Collecting the kernels' inputs from any model, by watching the products that it computes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from cl_jax.transforms import _trees
from cl_jax.transforms._layout import Layout, Shape, only
from cl_jax.transforms._meshes import replicated
from cl_jax.transforms._products import Use
from cl_jax.transforms._trees import PerLeaf, per_leaf
from cl_jax.transforms._views import View
from cl_jax.transforms._watching import Value, Watcher

LOOKED_UP = " (looked up)"


@jax.tree_util.register_pytree_with_keys_class
class KernelInputs(dict[str, jax.Array]):
    """Rows by each kernel's path. It also knows which of that kernel's axes they meet."""

    def __init__(self, rows: Any = (), layouts: Mapping[str, Layout] | None = None) -> None:
        super().__init__(rows)
        self.layouts = dict(layouts or {})

    def tree_flatten_with_keys(self) -> tuple[list[Any], Any]:
        children = [(jax.tree_util.DictKey(name), rows) for name, rows in self.items()]
        return children, (tuple(self), tuple(self.layouts.items()))

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> "KernelInputs":
        names, layouts = static
        return cls(zip(names, children, strict=True), dict(layouts))


def kernel_inputs(
    apply: Callable[[optax.Params], Any],
    params: optax.Params,
    mask: PerLeaf,
    *,
    where: jax.typing.ArrayLike | None = None,
) -> dict[str, jax.Array]:
    """Runs `apply(params)`, and gives the rows that each masked kernel multiplies, for `protect`.

    The model needs no change, and may be of any library. docs/transforms.md lists what a kernel
    may go through on the way to its product.

    Args:
      apply: runs the model on some old inputs, without dropout.
      params: the params, or an NNX or Equinox model. An array that `apply` gets from elsewhere
        counts as an input, so both factors of a product of weights must be in here.
      mask: as for `gradient_correction`.
      where: false at padding, such as a `[batch, tokens]` attention mask. Those rows become zeros,
        which `protect` leaves out. A kernel that does not get a row for each token keeps all.

    Returns:
      By each kernel's path, `[n, d_in]` rows, or `[layers, n, d_in]` for a stack of layers or
      experts. A table's path and " (looked up)" give which of its rows were looked up.

    Raises:
      ValueError: a kernel is not used, or goes through an operation that cannot be followed.

    Examples:
      >>> x, params = jnp.array([[1.0, 2.0], [3.0, 4.0]]), {"kernel": jnp.ones((2, 3))}
      >>> rows = kernel_inputs(lambda p: x @ p["kernel"], params, True, where=jnp.array([1, 0]))
      >>> rows["kernel"].tolist()
      [[1.0, 2.0], [0.0, 0.0]]
    """
    leaves, structure = jax.tree.flatten_with_path(params)
    named = {_trees.name(path): leaf for path, leaf in leaves}
    selected = zip(named, jax.tree.leaves(per_leaf(mask, params)), strict=True)
    kernels = {name: named[name].shape for name, is_selected in selected if is_selected}
    weights = {name: leaf for name, leaf in named.items() if _is_weight(leaf)}

    def run(*arrays: jax.Array) -> Any:
        traced = named | dict(zip(weights, arrays, strict=True))
        return apply(jax.tree.unflatten(structure, traced.values()))

    arguments = [
        Value(x, True, (View.whole(name, x.shape),) if name in kernels else ())
        for name, x in weights.items()
    ]
    watcher = Watcher(None if where is None else replicated(jnp.asarray(where, bool)))
    for result in watcher.run(jax.make_jaxpr(run)(*weights.values()), arguments):
        for view in result.views:
            if view.fallback:
                view.fallback()

    products = [use for use in watcher.uses if not use.is_look_up]
    if where is not None and products and not any(use.is_masked for use in products):
        raise ValueError(
            f"where has the shape {jnp.shape(where)}, but no kernel has one input for each of its "
            f"places. {products[0].name} has {products[0].rows.shape[-2]}."
        )
    inputs = KernelInputs()
    for name, shape in kernels.items():
        _add_kernel(inputs, name, shape, [use for use in watcher.uses if use.name == name])
    return inputs


def _add_kernel(inputs: KernelInputs, name: str, shape: Shape, uses: Sequence[Use]) -> None:
    if not uses:
        raise ValueError(f"The mask selects {name}, which the model multiplies with nothing.")
    products = [use for use in uses if not use.is_look_up]
    look_ups = [use for use in uses if use.is_look_up]
    layouts = {Layout.of_kernel(shape, use.stack, use.inputs) for use in products}
    table_axes = {axis for use in look_ups for axis in use.inputs}
    both = any(table_axes.intersection(use.inputs) for use in products)
    if len(layouts) > 1 or len(table_axes) > 1 or both:
        raise ValueError(
            f"The model uses {name} in ways that one projection cannot all protect, such as "
            "products along different axes. Leave it out of the mask."
        )
    if products:
        (inputs.layouts[name],) = layouts
        inputs[name] = jnp.concatenate([_in_stored_order(use) for use in products], axis=-2)
    if look_ups:
        hits = jnp.concatenate([use.rows.reshape(-1, use.rows.shape[-1]) for use in look_ups])
        inputs[name + LOOKED_UP] = hits.any(axis=0).reshape(only(shape, table_axes))


def _in_stored_order(use: Use) -> jax.Array:
    order = sorted(range(len(use.stack)), key=use.stack.__getitem__)
    return use.rows.transpose([*order, len(order), len(order) + 1])


def _is_weight(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.inexact)
