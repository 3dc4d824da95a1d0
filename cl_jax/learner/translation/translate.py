"""A JAX function as an ONNX file, one primitive at a time, so that no network is written twice."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
from jax.extend import core

from cl_jax.core.arrays import PyTree
from cl_jax.learner.translation import fused
from cl_jax.learner.translation.graph import Graph, Value, element_type

_ELEMENTWISE = {
    **{name.lower(): name for name in ("Add", "Sub", "Mul", "Div", "Neg", "Max", "Min", "Abs")},
    **{name.lower(): name for name in ("Exp", "Log", "Tanh", "Sqrt", "Erf", "Sin", "Cos", "Pow")},
    **{name.lower(): name for name in ("And", "Or", "Not", "Sign", "Floor")},
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "stop_gradient": "Identity",
    "copy": "Identity",
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}


def save(
    function: Callable[..., Mapping[str, jax.Array]],
    weights: PyTree,
    inputs: Mapping[str, jax.ShapeDtypeStruct],
    path: Path,
    int8: bool = False,
) -> None:
    """Writes `function(weights, **inputs)`. An input's shape may hold `jax.export`'s symbols.

    Raises:
      NotImplementedError: it names an operation that has no translation.
    """
    traced, shapes = jax.make_jaxpr(lambda item, given: function(item, **given), return_shape=True)(
        weights, dict(inputs)
    )
    graph = Graph(int8)
    given = [graph.input(name, inputs[name].shape, inputs[name].dtype) for name in sorted(inputs)]
    outputs = _run(graph, traced, [*map(_constant, jax.tree.leaves(weights)), *given])
    graph.save(dict(zip(sorted(shapes), outputs, strict=True)), path)


def _constant(value: Any, dtype: Any = None) -> Value:
    array = np.asarray(value, dtype)
    return Value(array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False), array.shape)


def _run(graph: Graph, closed: Any, arguments: Sequence[Value]) -> list[Value]:
    given = [*map(_constant, closed.consts), *arguments]
    known = dict(zip([*closed.jaxpr.constvars, *closed.jaxpr.invars], given, strict=True))

    def read(atom: Any) -> Value:
        return (
            _constant(atom.val, cast(Any, atom.aval).dtype)
            if isinstance(atom, core.Literal)
            else known[atom]
        )

    for equation in closed.jaxpr.eqns:
        outputs = _apply(graph, equation, [read(atom) for atom in equation.invars])
        known.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in closed.jaxpr.outvars]


def _apply(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    name, options, result = equation.primitive.name, equation.params, equation.outvars[0].aval
    if name == "jit" and options["name"] in fused.FUNCTIONS:
        return [Value(fused.FUNCTIONS[options["name"]](graph, *inputs), result.shape)]
    if name in ("jit", "custom_jvp_call", "custom_vjp_call"):
        return _run(graph, options.get("jaxpr") or options["call_jaxpr"], inputs)
    if name == "broadcast_in_dim":
        return [_broadcast(graph, inputs[0], options["broadcast_dimensions"], result.shape)]
    if name == "transpose" and (array := inputs[0].constant) is not None:  # Weights are large.
        return [Value(array.transpose(options["permutation"]), result.shape, inputs[0].whole)]
    fixed = all(_is_fixed(item.shape) for item in (*inputs, result)) and name != "dim_as_value"
    if fixed and all(item.constant is not None for item in inputs):
        arrays = (np.broadcast_to(item.data, item.shape) for item in inputs)
        found = equation.primitive.bind(*map(jax.numpy.asarray, arrays), **options)
        return [
            _constant(item) for item in (found if equation.primitive.multiple_results else [found])
        ]
    if name == "select_n" and (which := inputs[0].constant) is not None and which.size == 1:
        return [inputs[1 + int(which.item())]]
    if name == "split":
        ends, whole = np.cumsum([0, *options["sizes"]]).tolist(), graph.whole(inputs[0])
        parts = zip(ends, ends[1:], equation.outvars, strict=False)
        axis = [int(options["axis"])]
        return [Value(graph.add("Slice", whole, [a], [b], axis), x.aval.shape) for a, b, x in parts]
    if found := _elementwise(graph, name, options, inputs, result):
        full = any(item.whole and item.shape == result.shape for item in inputs)
        return [Value(found, result.shape, full)]
    return [Value(_structural(graph, name, options, inputs, result), result.shape)]


def _is_fixed(shape: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in shape)


def _broadcast(graph: Graph, value: Value, kept: Sequence[int], shape: tuple[Any, ...]) -> Value:
    """It only adds axes of size one. ONNX's elementwise operations repeat those themselves."""
    new, data = [axis for axis in range(len(shape)) if axis not in kept], value.data
    if new:
        data = (
            graph.add("Unsqueeze", data, new)
            if isinstance(data, str)
            else np.expand_dims(data, new)
        )
    sizes = tuple(value.shape[kept.index(n)] if n in kept else 1 for n in range(len(shape)))
    return Value(data, shape, value.whole and sizes == shape)


def _elementwise(graph: Graph, name: str, options: Any, inputs: list[Value], result: Any) -> str:
    """Empty for an operation of another kind."""
    if name in _ELEMENTWISE:
        return graph.add(_ELEMENTWISE[name], *inputs)
    match name:
        case "ne":
            return graph.add("Not", graph.add("Equal", *inputs))
        case "rsqrt":
            return graph.add("Reciprocal", graph.add("Sqrt", *inputs))
        case "log1p":
            return graph.add("Log", graph.add("Add", *inputs, np.float32(1)))
        case "square" | "integer_pow":
            return graph.add("Pow", *inputs, np.array(options.get("y", 2), result.dtype))
        case "select_n" if len(inputs) == 3:
            return graph.add("Where", inputs[0], inputs[2], inputs[1])
        case "convert_element_type":
            return graph.add("Cast", *inputs, to=element_type(result.dtype))
    return ""


def _structural(graph: Graph, name: str, options: Any, inputs: list[Value], result: Any) -> str:
    whole = [graph.whole(item) for item in inputs]
    if name in _REDUCTIONS:
        return graph.add(_REDUCTIONS[name], *whole, list(options["axes"]), keepdims=0)
    match name:
        case "reshape" | "squeeze" if not options.get("dimensions") or name == "squeeze":
            return graph.reshape(whole[0], inputs[0].shape, result.shape)
        case "transpose":
            return graph.add("Transpose", *whole, perm=list(map(int, options["permutation"])))
        case "concatenate":
            return graph.add("Concat", *whole, axis=options["dimension"])
        case "slice" if set(options["strides"] or [1]) == {1}:
            ends = (graph.sizes(options[key]) for key in ("start_indices", "limit_indices"))
            return graph.add("Slice", *whole, *ends)
        case "dot_general":
            return _product(graph, inputs, *options["dimension_numbers"])
        case "gather":
            return _gather(
                graph,
                inputs[0],
                inputs[1],
                options["dimension_numbers"],
                options["slice_sizes"],
                result.shape,
            )
        case "argmax" | "argmin":
            kind = "ArgMax" if name == "argmax" else "ArgMin"
            found = graph.add(kind, *whole, axis=options["axes"][0], keepdims=0)
        case "dim_as_value":
            found = graph.add("Squeeze", graph.sizes([options["dim"]]))
        case "iota":
            axis, shape = options["dimension"], result.shape
            size = graph.add("Squeeze", graph.sizes([shape[axis]]))
            line = Value(graph.add("Range", np.int64(0), size, np.int64(1)), (shape[axis],))
            found = graph.whole(_broadcast(graph, line, (axis,), shape))
        case _:
            raise NotImplementedError(name)
    return graph.add("Cast", found, to=element_type(result.dtype))


def _product(graph: Graph, inputs: list[Value], summed: Any, batched: Any) -> str:
    ranks, whole = [len(item.shape) for item in inputs], list(map(graph.whole, inputs))
    usual = (((ranks[0] - 1,), (max(ranks[1] - 2, 0),)), (tuple(range(ranks[1] - 2)),) * 2)
    if (summed, batched) == usual and (ranks[1] <= 2 or ranks[0] == ranks[1]):
        return graph.add("MatMul", *whole)
    left, right = list("abcdefgh"[: ranks[0]]), list("pqrstuvw"[: ranks[1]])
    for ours, theirs in zip((*summed[0], *batched[0]), (*summed[1], *batched[1]), strict=True):
        right[theirs] = left[ours]
    free = [axis for axis in left + right if (axis in left) != (axis in right)]
    output = "".join([*(left[axis] for axis in batched[0]), *free])
    return graph.add("Einsum", *whole, equation=f"{''.join(left)},{''.join(right)}->{output}")


def _gather(
    graph: Graph, table: Value, at: Value, axes: Any, sizes: Sequence[Any], shape: tuple[Any, ...]
) -> str:
    """A fixed slice, or whole ones at indices in range, as `take` and `take_along_axis` give."""
    batched, indexed = list(axes.operand_batching_dims), list(axes.start_index_map)
    if len(at.shape) == 1 and at.constant is not None and not batched:  # A slice, such as x[:, :1].
        starts = np.broadcast_to(at.constant, at.shape).tolist()
        ends = graph.sizes(
            [start + sizes[axis] for start, axis in zip(starts, indexed, strict=True)]
        )
        found, gone = (
            graph.add("Slice", graph.whole(table), starts, ends, indexed),
            axes.collapsed_slice_dims,
        )
        return graph.add("Squeeze", found, list(gone)) if gone else found
    rest = [axis for axis in range(len(table.shape)) if axis not in batched + indexed]
    if (
        any(sizes[axis] != table.shape[axis] for axis in rest)
        or sorted(axes.collapsed_slice_dims) != sorted(indexed)
        or list(axes.start_indices_batching_dims) != list(range(len(batched)))
    ):
        raise NotImplementedError("a gather of parts of slices")
    indices = graph.add("Cast", graph.whole(at), to=element_type(np.int64))
    if indexed == [0] and not batched:
        found = fused.rows(graph, table, graph.add("Squeeze", indices, [-1]))
    else:
        ordered = graph.add("Transpose", graph.whole(table), perm=batched + indexed + rest)
        found = graph.add("GatherND", ordered, indices, batch_dims=len(batched))
    places = [axis for axis in range(len(shape)) if axis not in axes.offset_dims]
    order = np.argsort([*places, *axes.offset_dims]).tolist()
    return found if order == sorted(order) else graph.add("Transpose", found, perm=order)
