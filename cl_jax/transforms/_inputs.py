"""Collecting the kernels' inputs from any model, by watching the products that it computes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.extend import core

from cl_jax.transforms import _trees
from cl_jax.transforms._trees import PerLeaf, per_leaf

# A kernel is still that kernel after one of these.
_HARMLESS = {"convert_element_type", "copy", "reshard", "sharding_constraint", "stop_gradient"}
# These only run the function that they hold under the key.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
# By a kernel's name, the rows of each product that it takes part in.
_Found = dict[str, list[jax.Array]]


class _Kernel(NamedTuple):
    """`axes` says which of the stored kernel's axes each of its present ones is."""

    name: str
    axes: tuple[int, ...]


def kernel_inputs(
    apply: Callable[[optax.Params], Any],
    params: optax.Params,
    mask: PerLeaf,
    *,
    where: jax.typing.ArrayLike | None = None,
) -> dict[str, jax.Array]:
    """Runs `apply(params)`, and gives the rows that each masked kernel multiplies, for `protect`.

    The model needs no change, and may be of any library. Layers under `scan` or `remat` are
    followed, and so is a kernel that is cast or transposed before its product.

    Args:
      apply: runs the model on some old inputs, without dropout.
      params: the params, or an NNX or Equinox model.
      mask: as for `gradient_correction`.
      where: false at padding, such as a `[batch, tokens]` attention mask. Those rows become zeros,
        which `protect` leaves out.

    Returns:
      By each kernel's path, `[n, d_in]` rows, or `[layers, n, d_in]` under `scan`.

    Examples:
      >>> x, params = jnp.array([[1.0, 2.0], [3.0, 4.0]]), {"kernel": jnp.ones((2, 3))}
      >>> rows = kernel_inputs(lambda p: x @ p["kernel"], params, True, where=jnp.array([1, 0]))
      >>> rows["kernel"].tolist()
      [[1.0, 2.0], [0.0, 0.0]]
    """
    leaves, structure = jax.tree.flatten_with_path(params)
    selected = jax.tree.leaves(per_leaf(mask, params))
    kernels = {_trees.name(path): x for (path, x), on in zip(leaves, selected, strict=True) if on}

    def run(*arrays: jax.Array) -> Any:
        traced = dict(zip(kernels, arrays, strict=True))
        return apply(
            jax.tree.unflatten(structure, [traced.get(_trees.name(p), x) for p, x in leaves])
        )

    watched = [_Kernel(name, tuple(range(x.ndim))) for name, x in kernels.items()]
    program = jax.make_jaxpr(run)(*kernels.values())
    _, found = _watch(program, list(kernels.values()), watched, where)
    if missing := sorted(kernels.keys() - found.keys()):
        raise ValueError(f"The mask selects {missing[0]}, which the model multiplies with nothing.")
    return {name: jnp.concatenate(rows, axis=-2) for name, rows in found.items()}


def _watch(
    program: Any, arguments: Sequence[Any], kernels: Sequence[_Kernel | None], where: Any
) -> tuple[list[Any], _Found]:
    """Evaluates a jaxpr. `kernels` says which of its arguments are watched."""
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    values |= zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True)
    watched = dict(zip(jaxpr.invars, kernels, strict=True))
    found: _Found = {}

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, core.Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        name, options, inputs = equation.primitive.name, equation.params, read(equation.invars)
        among = [None if isinstance(v, core.Literal) else watched.get(v) for v in equation.invars]
        inside: _Found = {}
        if any(among) and name in _CALLS:
            outputs, inside = _watch(options[_CALLS[name]], inputs, among, where)
        elif any(among) and name == "scan":
            outputs, inside = _watch_scan(options, inputs, among, where)
        else:
            result = equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(options))
            outputs = result if equation.primitive.multiple_results else [result]
        if name == "dot_general":
            inside = _factors_of_product(options["dimension_numbers"][0], inputs, among, where)
        elif name in _HARMLESS:
            watched[equation.outvars[0]] = among[0]
        elif name == "transpose" and (kernel := among[0]):
            axes = tuple(kernel.axes[axis] for axis in options["permutation"])
            watched[equation.outvars[0]] = kernel._replace(axes=axes)
        values |= zip(equation.outvars, outputs, strict=True)
        for kernel_name, rows in inside.items():
            found.setdefault(kernel_name, []).extend(rows)
    return read(jaxpr.outvars), found


def _watch_scan(
    options: dict[str, Any], inputs: Sequence[Any], among: Sequence[_Kernel | None], where: Any
) -> tuple[list[Any], _Found]:
    """A scanned kernel is one for each layer. A constant one has the rows of every step."""
    constants, carried = options["num_consts"], options["num_carry"]
    first_scanned = constants + carried
    scanned = [k and k._replace(axes=k.axes[1:]) for k in among[first_scanned:]]

    def step(carry: Any, slices: Any) -> tuple[Any, Any]:
        arguments = [*inputs[:constants], *carry, *slices]
        kernels = [*among[:first_scanned], *scanned]
        outputs, found = _watch(options["jaxpr"], arguments, kernels, where)
        return outputs[:carried], (outputs[carried:], found)

    scan: Any = jax.lax.scan  # Its annotations take no list of slices.
    carry, (stacked, found) = scan(
        step,
        list(inputs[constants:first_scanned]),
        list(inputs[first_scanned:]),
        options["length"],
        options["reverse"],
    )
    for name in found.keys() - {kernel.name for kernel in scanned if kernel}:
        found[name] = [rows.reshape(-1, rows.shape[-1]) for rows in found[name]]
    return [*carry, *stacked], found


def _factors_of_product(
    contracted: Sequence[Sequence[int]],
    inputs: Sequence[jax.Array],
    among: Sequence[_Kernel | None],
    where: Any,
) -> _Found:
    found: _Found = {}
    for side, kernel in enumerate(among):
        if kernel is None:
            continue
        # The input's axes are flattened in the order of the stored kernel's.
        stored_axes = (kernel.axes[axis] for axis in contracted[side])
        axes = [axis for _, axis in sorted(zip(stored_axes, contracted[1 - side], strict=True))]
        x = jnp.moveaxis(inputs[1 - side], axes, range(-len(axes), 0))
        rows = x.reshape(-1, math.prod(x.shape[-len(axes) :]))
        if where is not None:
            if jnp.size(where) != len(rows):
                raise ValueError(
                    f"where has the shape {jnp.shape(where)}, but the inputs of {kernel.name} "
                    f"have {x.shape[: -len(axes)]} rows."
                )
            rows = jnp.where(jnp.reshape(where, (-1, 1)), rows, 0)
        found[kernel.name] = [rows]
    return found
