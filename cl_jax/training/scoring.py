"""From features to class scores. Experiments and the learner both score here."""

from collections.abc import Callable

import jax
import numpy as np

from cl_jax.core.arrays import Array, PyTree
from cl_jax.method import Prototypes, State
from cl_jax.models.heads.head import Head
from cl_jax.training.devices import Devices, ahead


def scorer_of(state: State) -> tuple[Prototypes, PyTree]:
    """The arguments of `Method.scores` that come before the features."""
    return state.prototypes, state.extra.scorer() if isinstance(state.extra, Head) else state.extra


class Scoring:
    """Runs `function(*shared, features, *more)` on `size` rows at a time, so it compiles once."""

    def __init__(self, function: Callable[..., PyTree], devices: Devices, size: int) -> None:
        self._program = devices.program("scores", lambda _, shared, x: function(*shared, *x))
        self._devices, self._size = devices, size

    def __call__(self, shared: PyTree, features: np.ndarray, *more: np.ndarray) -> PyTree:
        shared, columns = self._devices.replicate(shared), (features.astype(np.float32), *more)
        outputs = (self._program(None, shared, chunk) for chunk in self._chunks(*columns))
        parts = [jax.tree.map(np.asarray, output) for output in ahead(outputs)]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces)[: len(features)], *parts)

    def prepare(self, shared: PyTree, width: int) -> None:
        (chunk,) = self._chunks(np.zeros((0, width), np.float32))
        self._program.prepare(None, self._devices.replicate(shared), chunk)

    def _chunks(self, *columns: np.ndarray) -> list[tuple[Array, ...]]:
        spare = -len(columns[0]) % self._size if len(columns[0]) else self._size
        padded = [np.concatenate([x, np.zeros((spare, *x.shape[1:]), x.dtype)]) for x in columns]
        chunks = list(zip(*(np.split(x, len(x) // self._size) for x in padded), strict=True))
        # One device takes an array of the host faster as it is.
        return self._devices.replicate(chunks) if self._devices.count > 1 else chunks
