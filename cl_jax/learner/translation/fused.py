"""`models.operators` as ONNX Runtime's fast kernels, in float32 or int8."""

from collections.abc import Callable

import numpy as np

from cl_jax.learner.translation.graph import Graph, Value, element_type

_LARGE_TABLE = 2**20
# With seven bits, no sum of two products overflows on a CPU that lacks VNNI.
_WEIGHT_RANGE = 63
_INPUT_RANGE = 127


def rows(graph: Graph, table: Value, at: str) -> str:
    if not graph.int8 or table.constant is None or table.constant.size < _LARGE_TABLE:
        return graph.add("Gather", graph.whole(table), at)
    integers, steps = _quantized(table.constant, _INPUT_RANGE)
    found = graph.add("Cast", graph.add("Gather", integers, at), to=element_type(np.float32))
    return graph.add("Mul", found, graph.add("Gather", steps, at))


def _linear(graph: Graph, x: Value, weight: Value, *bias: Value) -> str:
    assert weight.constant is not None
    if graph.int8:
        found = _integer_product(graph, graph.whole(x), weight.constant)
    else:
        found = graph.add("MatMul", graph.whole(x), weight.constant.T)
    return graph.add("Add", found, *bias) if bias else found


def _integer_product(graph: Graph, x: str, weight: np.ndarray) -> str:
    """Each token has a scale of its own. One for a batch would let rows affect each other."""
    if x.startswith("Gelu"):  # It is never below -0.17, which spares a pass over the widest input.
        reach = graph.add("Max", graph.add("ReduceMax", x, [-1]), np.float32(0.17))
    else:
        reach = graph.add(
            "Max", graph.add("ReduceMax", graph.add("Abs", x), [-1]), np.float32(1e-9)
        )
    step, zero = np.float32(1 / _INPUT_RANGE), np.uint8(128)
    inputs = graph.add(
        "QuantizeLinear", graph.add("Mul", x, graph.add("Reciprocal", reach)), step, zero
    )
    integers, steps = _quantized(weight, _WEIGHT_RANGE)
    product = graph.add(
        "MatMulIntegerToFloat", inputs, integers.T, step, steps[:, 0], zero, domain="com.microsoft"
    )
    return graph.add("Mul", product, reach)


def _quantized(table: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives integers, and for each row the step that they count."""
    steps = np.abs(table).max(axis=1, keepdims=True).clip(1e-12) / most
    return np.round(table / steps).astype(np.int8), steps.astype(np.float32)


def _layer_norm(graph: Graph, x: Value, epsilon: Value, *weights: Value) -> str:
    return graph.add("LayerNormalization", graph.whole(x), *weights, epsilon=float(epsilon.data))


def _attention(graph: Graph, query: Value, key: Value, value: Value, bias: Value) -> str:
    heads, width = query.shape[2:]
    parts = (
        graph.reshape(graph.whole(x), x.shape, (*x.shape[:2], heads * width))
        for x in (query, key, value)
    )
    found = graph.add("Attention", *parts, graph.whole(bias), q_num_heads=heads, kv_num_heads=heads)
    return graph.reshape(found, (*query.shape[:2], heads * width), query.shape)


FUNCTIONS: dict[str, Callable[..., str]] = {
    "linear": _linear,
    "layer_norm": _layer_norm,
    "attention": _attention,
    "gelu": lambda graph, x: graph.add("Gelu", graph.whole(x)),
}
