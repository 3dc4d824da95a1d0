"""Data parallelism: weights on every device, a batch's leading axis split among them."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from cl_jax._util import process
from cl_jax._util.compiler import Arithmetic, Options, Program
from cl_jax.core.arrays import PyTree
from cl_jax.runtime.errors import UserError

Mode = Literal["jit", "pmap"]
Item = TypeVar("Item")
_AXIS = "data"


class Devices:
    """All visible devices of all processes. Every process makes the same calls with the same data.

    Attributes:
      count: the number of devices. A batch's leading axis must be a multiple of it.
      axis_name: what a compiled function passes to collectives; None under `jit`, which needs none.
    """

    def __init__(self, mode: Mode = "jit", arithmetic: Arithmetic | None = None) -> None:
        process.require_unforked()
        if mode == "pmap" and jax.process_count() > 1:
            raise UserError("The pmap mode runs on one host. Use the default, jit, across hosts.")
        mesh = Mesh(np.array(jax.devices()), (_AXIS,), axis_types=(AxisType.Auto,))
        self.count: int = mesh.size
        self.axis_name = _AXIS if mode == "pmap" else None
        self.arithmetic = arithmetic or Arithmetic()
        self._whole = NamedSharding(mesh, PartitionSpec())
        self._split = NamedSharding(mesh, PartitionSpec(_AXIS))

    def replicate(self, tree: PyTree) -> PyTree:
        """Puts a pytree on every device. Arrays that are there already are not copied."""

        def put(leaf: PyTree) -> jax.Array | jax.ShapeDtypeStruct:
            if isinstance(leaf, jax.ShapeDtypeStruct):
                return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=self._whole)
            if isinstance(leaf, jax.Array) and leaf.sharding == self._whole:
                return leaf
            array = np.asarray(leaf)
            return _put(
                array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False), self._whole
            )

        return jax.tree.map(put, tree)

    def split(self, tree: PyTree) -> PyTree:
        """Shares each array's leading axis among the devices."""

        def put(leaf: np.ndarray) -> jax.Array:
            if self.axis_name:
                leaf = leaf.reshape(self.count, -1, *leaf.shape[1:])
            return _put(leaf, self._split)

        return jax.tree.map(put, tree)

    def gather(self, tree: PyTree) -> PyTree:
        """Inside a batch program, joins all devices' parts of each array's leading axis."""
        return jax.lax.all_gather(tree, _AXIS, tiled=True) if self.axis_name else tree

    def program(self, name: str, function: Callable[..., PyTree]) -> Program:
        """For `function(own, *shared)` on replicated arrays. It consumes `own`."""
        return Program(name, function, self._jit, self.arithmetic)

    def batch_program(
        self, name: str, function: Callable[..., PyTree], options: Options | None = None
    ) -> Program:
        """For `function(own, shared, batch)`, where only `batch` is split. It consumes `own`.

        The result must be the same on all devices.
        """

        def stage(named: Callable[..., PyTree]) -> Callable[..., PyTree]:
            if not self.axis_name:
                return self._jit(named)
            mapped = jax.pmap(named, _AXIS, in_axes=(None, None, 0), out_axes=None)
            return self._jit(functools.wraps(named)(lambda *args: mapped(*args)))

        return Program(name, function, stage, self.arithmetic, options)

    def _jit(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        return jax.jit(function, out_shardings=self._whole, donate_argnums=0)


def _put(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    # Unlike device_put, this does not compare the array across hosts on every call.
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Yields each item only after the next has been made, so that a device never waits."""
    queue: collections.deque[Item] = collections.deque()
    for item in items:
        queue.append(item)
        if len(queue) > 1:
            yield queue.popleft()
    yield from queue
