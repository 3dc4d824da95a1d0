"""Data parallelism: weights on every device, a batch's leading axis split among them."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from cl_jax.errors import UserError

Mode = Literal["jit", "pmap"]
_AXIS = "data"


class Devices:
    """All visible devices of all processes. Every process makes the same calls with the same data.

    Attributes:
      count: the number of devices. A batch's leading axis must be a multiple of it.
      axis_name: what a compiled function passes to collectives; None under `jit`, which needs none.
    """

    def __init__(self, mode: Mode = "jit") -> None:
        if mode == "pmap" and jax.process_count() > 1:
            raise UserError("The pmap mode runs on one host. Use the default, jit, across hosts.")
        mesh = Mesh(np.array(jax.devices()), (_AXIS,), axis_types=(AxisType.Auto,))
        self.count: int = mesh.size
        self.axis_name = _AXIS if mode == "pmap" else None
        self._whole = NamedSharding(mesh, PartitionSpec())
        self._split = NamedSharding(mesh, PartitionSpec(_AXIS))

    def replicate(self, tree: Any) -> Any:
        """Puts a pytree on every device. Arrays that are there already are not copied."""

        def put(leaf: Any) -> jax.Array:
            if isinstance(leaf, jax.Array) and leaf.sharding == self._whole:
                return leaf
            return _put(np.asarray(leaf), self._whole)

        return jax.tree.map(put, tree)

    def prefetch(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Splits each batch among the devices, starting its transfer one batch before its use."""

        def put(leaf: np.ndarray) -> jax.Array:
            if self.axis_name:
                leaf = leaf.reshape(self.count, -1, *leaf.shape[1:])
            return _put(leaf, self._split)

        return ahead(jax.tree.map(put, batch) for batch in batches)

    def compile_step(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles `step(own, shared, batch)`, which consumes `own`.

        `batch` comes from `prefetch` and the others from `replicate`. The result must be the same
        on all devices.
        """
        return self._pmap(step, donate_argnums=0) if self.axis_name else self.jit(step, donate=True)

    def compile_inference(self, function: Callable[..., Any], width: int) -> Callable[..., Any]:
        """Compiles `function(weights, frozen, batch)`, whose result has a batch's leading axis.

        `width` is the model's, which decides the library for a CPU's products.
        """
        if self.axis_name:
            return self._pmap(lambda *args: jax.lax.all_gather(function(*args), _AXIS, tiled=True))
        options = _eigen_options() if width >= 768 else {}
        return jax.jit(function, out_shardings=self._whole, compiler_options=options)

    def jit(self, function: Callable[..., Any], donate: bool = False) -> Callable[..., Any]:
        """`jax.jit` with a replicated result. `donate` gives up the first argument."""
        return jax.jit(function, out_shardings=self._whole, donate_argnums=(0,) if donate else ())

    def _pmap(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        return jax.pmap(function, _AXIS, in_axes=(None, None, 0), out_axes=None, **options)


@functools.cache
def _eigen_options() -> dict[str, str]:
    """Eigen matches or beats YNNPACK in a wide model's forward pass, and loses elsewhere."""
    if jax.default_backend() != "cpu":
        return {}
    options = {"xla_cpu_experimental_ynn_fusion_type": ""}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # An experimental option may be gone in a later XLA.
        return {}
    return options


def _put(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    # Unlike device_put, this does not compare the array across hosts on every call.
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def ahead(items: Iterable[Any]) -> Iterator[Any]:
    """Yields each item only after the next has been made, so that a device never waits."""
    queue: collections.deque[Any] = collections.deque()
    for item in items:
        queue.append(item)
        if len(queue) > 1:
            yield queue.popleft()
    yield from queue
