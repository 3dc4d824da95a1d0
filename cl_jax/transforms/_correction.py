"""Adaptive gradient correction: train chosen kernels under projection, and freeze the rest."""

from typing import Any, Literal

import jax
import optax

from cl_jax.transforms import _trees
from cl_jax.transforms._projection import Ridge, project_updates
from cl_jax.transforms._trees import PerLeaf, per_leaf


def gradient_correction(
    inner: optax.GradientTransformation,
    mask: PerLeaf,
    capacity: int,
    *,
    ridge: Ridge = "adaptive",
    placement: Literal["update", "gradient"] = "update",
    stacked: PerLeaf = False,
    input_axis: PerLeaf = None,
) -> optax.GradientTransformationExtraArgs:
    """Trains the masked kernels without moving their outputs on protected inputs.

    After `protect(state, inputs)`, `inputs @ update` is zero up to the ridge term for each
    masked kernel. `project_updates` gives the formula.

    Args:
      inner: the optimizer of the masked kernels.
      mask: a pytree of bools, or a function from params to one. `True` leaves train under
        projection. The others get zero updates and hold no optimizer state.
      capacity: the most rows that `protect` will be given for a kernel.
      ridge: an absolute number, or `"adaptive"`.
      placement: `"update"` projects what `inner` returns, which gives the guarantee for any
        optimizer. `"gradient"` projects what it receives, as the paper's Eq. 9 reads; the
        guarantee then holds for SGD, but not for Adam or weight decay.
      stacked: whether a kernel's leading axis counts layers; see `project_updates`.
      input_axis: the axis of one layer's kernel that meets the input; see there too.

    Examples:
      >>> import jax.numpy as jnp
      >>> from cl_jax.transforms import protect
      >>> params = {"query": {"kernel": jnp.ones((3, 2)), "bias": jnp.ones(2)}}
      >>> tx = gradient_correction(optax.adamw(0.1), ffn_and_query, capacity=8, ridge=0.0)
      >>> rows = jnp.array([[1.0, 2.0, 3.0]])
      >>> state = protect(tx.init(params), {"query": {"kernel": rows, "bias": None}})
      >>> updates, state = tx.update(params, state, params)
      >>> bool(jnp.abs(rows @ updates["query"]["kernel"]).max() < 1e-6)
      True
      >>> updates["query"]["bias"].tolist()
      [0.0, 0.0]
    """
    if placement not in ("update", "gradient"):
        raise ValueError(f"placement must be 'update' or 'gradient', not {placement!r}.")

    def labels(params: optax.Params) -> Any:
        if _trees.is_placeholder(params):
            return params
        return jax.tree.map(lambda on: "train" if on else "freeze", per_leaf(mask, params))

    optimize = optax.partition({"train": inner, "freeze": optax.set_to_zero()}, labels)
    project = project_updates(mask, capacity, ridge=ridge, stacked=stacked, input_axis=input_axis)
    return optax.chain(*((optimize, project) if placement == "update" else (project, optimize)))


def ffn_and_query(params: optax.Params) -> Any:
    """The AGCKD paper's mask: each layer's query kernel and its two feed-forward kernels.

    It selects a `kernel` of a module named `query`, `ffn_in` or `ffn_out`, and BERT's original
    names for the last two: `intermediate/dense`, and `output/dense` outside `attention`. Biases
    are left out, because an update to a bias moves the output for every input. In Equinox it
    selects those modules' `weight`, and that of `query_proj`.
    """

    def selected(path: Any, _: Any) -> bool:
        name = "/" + _trees.name(path)
        if path[-1:] == (jax.tree_util.GetAttrKey("weight"),):  # Equinox's word for a kernel.
            name = name.removesuffix("weight").replace("/query_proj/", "/query/") + "kernel"
        modules = ("query", "ffn_in", "ffn_out", "intermediate/dense", "output/dense")
        return name.endswith(tuple(f"/{module}/kernel" for module in modules)) and (
            not name.endswith("/attention/output/dense/kernel")
        )

    return jax.tree.map_with_path(selected, params)
