"""Adaptive gradient correction: train chosen kernels under projection, and freeze the rest."""

import functools
import re
from typing import Any, Literal

import jax
import optax

from cl_jax.transforms import _trees
from cl_jax.transforms._projection import Ridge, projection
from cl_jax.transforms._rounding import carry_rounding
from cl_jax.transforms._trees import PerLeaf, per_leaf

_QUERY = "query|query_proj|q|wq|q_proj|q_lin|qkv|qkv_proj|query_key_value|c_attn"
_FEED_FORWARD = (
    "ffn_in|ffn_out|fc1|fc2|fc_in|fc_out|c_fc|gate_proj|up_proj|down_proj|gate_up_proj|"
    "dense_h_to_4h|dense_4h_to_h|intermediate/dense|(?<!attention/)output/dense"
)
# Attention uses some of these names too, so they count only inside a feed-forward block.
_IN_BLOCK = r"(mlp|ffn|feed_forward|DenseReluDense)/(c_proj|wi|wi_\d|wo|w\d|lin\d|Dense_\d)"
_SELECTED = re.compile(rf"/({_QUERY}|{_FEED_FORWARD}|{_IN_BLOCK})/(kernel|weight)$")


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
      capacity: the most directions that are protected in a kernel.
      ridge: an absolute number, or `"adaptive"`.
      placement: `"update"` projects what `inner` returns, which gives the guarantee for any
        optimizer. `"gradient"` projects what it receives, as the paper's Eq. 9 reads; the
        guarantee then holds for SGD, but not for Adam or weight decay.
      stacked: whether a kernel's leading axis counts layers; see `project_updates`.
      input_axis: the axis or axes of one layer's kernel that meet the input; see there too.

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
    project = functools.partial(projection, mask, capacity, ridge, stacked, input_axis)
    if placement == "update":
        return optax.chain(optimize, project(carry_rounding(mask)))
    return optax.chain(project(optax.identity()), optimize, carry_rounding(mask))


def ffn_and_query(params: optax.Params) -> Any:
    """The AGCKD paper's mask: each layer's query kernel and its two feed-forward kernels.

    It knows the usual names of those modules in BERT, GPT-2, T5, Llama and their relatives, and
    selects their `kernel` or `weight`. A kernel that joins the query with the key and the value
    counts as the query. Biases are left out, because an update to a bias moves the output for
    every input.
    """

    def selected(path: jax.tree_util.KeyPath, _: Any) -> bool:
        return bool(_SELECTED.search("/" + _trees.name(path)))

    return jax.tree.map_with_path(selected, params)
