"""An ONNX graph under construction, and its values."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_OPSET = 23
_IR_VERSION = 10
_LARGEST_FILE = 1_900_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """A node's output, or a constant.

    Attributes:
      shape: JAX's, in which a size may be a symbol or a product of symbols.
      whole: false if `data` may have a size of one where `shape` has more, and is to be repeated.
    """

    data: str | np.ndarray
    shape: tuple[Any, ...]
    whole: bool = True

    @property
    def constant(self) -> np.ndarray | None:
        return None if isinstance(self.data, str) else self.data


class Graph:
    """Asking twice for the same node gives it once.

    Attributes:
      int8: whether large weights are to be stored and multiplied as integers.
    """

    def __init__(self, int8: bool) -> None:
        self.int8 = int8
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[object, tuple[str, np.ndarray]] = {}
        self._made: dict[str, str] = {}
        self._reshaped: dict[str, tuple[str, tuple[Any, ...]]] = {}
        self._symbols: dict[str, tuple[str, int]] = {}

    def input(self, name: str, shape: tuple[Any, ...], dtype: Any) -> Value:
        self._inputs.append(_described(name, shape, dtype))
        for axis, size in enumerate(shape):
            self._symbols.setdefault(str(size), (name, axis))
        return Value(name, shape)

    def add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, a `Value`, an array or a list of integers."""
        names = [self._name(item) for item in inputs]
        if (key := repr((kind, names, attributes))) not in self._made:
            self._made[key] = output = f"{kind}_{len(self._nodes)}"
            self._nodes.append(helper.make_node(kind, names, [output], **attributes))
        return self._made[key]

    def sizes(self, shape: Sequence[Any]) -> str:
        """Gives a shape as a value."""
        if all(isinstance(size, int) for size in shape):
            return self._name(list(shape))
        return self.add("Concat", *map(self._size, shape), axis=0)

    def whole(self, value: Value) -> str:
        return (
            self._name(value) if value.whole else self.add("Expand", value, self.sizes(value.shape))
        )

    def reshape(self, data: str, before: tuple[Any, ...], shape: Sequence[Any]) -> str:
        """One that follows another takes its place, and cancels it if it restores the shape."""
        data, before = self._reshaped.get(data, (data, before))
        if tuple(shape) == before:
            return data
        self._reshaped[found := self.add("Reshape", data, self.sizes(shape))] = data, before
        return found

    def save(self, outputs: dict[str, Value], path: Path) -> None:
        nodes = [
            helper.make_node("Identity", [self.whole(item)], [n]) for n, item in outputs.items()
        ]
        needed = set(outputs)
        for node in reversed(self._nodes + nodes):
            if node.output[0] in needed:
                needed.update(node.input)
        constants = [item for item in self._constants.values() if item[0] in needed]
        graph = helper.make_graph(
            [node for node in self._nodes + nodes if node.output[0] in needed],
            path.stem,
            self._inputs,
            [_described(name, item.shape, np.float32) for name, item in outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in constants],
        )
        sets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=sets, ir_version=_IR_VERSION)
        apart = sum(array.nbytes for _, array in constants) > _LARGEST_FILE
        onnx.save_model(model, path, save_as_external_data=apart, location=f"{path.stem}.data")

    def _size(self, size: Any) -> str:
        first, *others = (self._factor(factor) for factor in str(size).split("*"))
        for other in others:
            first = self.add("Mul", first, other)
        return first

    def _factor(self, factor: str) -> str:
        if factor.isdecimal():
            return self._name([int(factor)])
        if factor not in self._symbols:
            raise NotImplementedError(f"a size of {factor}")
        name, axis = self._symbols[factor]
        return self.add("Shape", name, start=axis, end=axis + 1)

    def _name(self, item: Any) -> str:
        item = item.data if isinstance(item, Value) else item
        if isinstance(item, str):
            return item
        array = np.asarray(item, np.int64 if isinstance(item, list) else None)
        key = id(array) if array.size > 64 else (array.dtype.str, array.shape, array.tobytes())
        return self._constants.setdefault(key, (f"constant_{len(self._constants)}", array))[0]


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _described(name: str, shape: tuple[Any, ...], dtype: Any) -> onnx.ValueInfoProto:
    sizes = [size if isinstance(size, int) else str(size) for size in shape]
    return helper.make_tensor_value_info(name, element_type(dtype), sizes)
