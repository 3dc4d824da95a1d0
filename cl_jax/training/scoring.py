"""From features to class scores. Experiments and the learner both score here."""

from collections.abc import Callable

import jax
import numpy as np

from cl_jax.core.arrays import PyTree
from cl_jax.heads.head import Head
from cl_jax.method import Prototypes, State
from cl_jax.training.sharding import Devices, ahead


def scorer_of(state: State) -> tuple[Prototypes, PyTree]:
    """The arguments of `Method.scores` that come before the features."""
    return state.prototypes, state.extra.scorer() if isinstance(state.extra, Head) else state.extra


class Scoring:
    """Runs `function(*shared, features)` on `size` rows at a time, so that it compiles once."""

    def __init__(self, function: Callable[..., PyTree], devices: Devices, size: int) -> None:
        self._program = devices.program("scores", lambda _, shared, x: function(*shared, x))
        self._devices, self._size = devices, size

    def __call__(self, shared: PyTree, features: np.ndarray) -> PyTree:
        shared = self._devices.replicate(shared)
        outputs = (self._program(None, shared, chunk) for chunk in self._chunks(features))
        parts = [jax.tree.map(np.asarray, output) for output in ahead(outputs)]
        return jax.tree.map(lambda *own: np.concatenate(own)[: len(features)], *parts)

    def prepare(self, shared: PyTree, width: int) -> None:
        (chunk,) = self._chunks(np.zeros((0, width), np.float32))
        self._program.prepare(None, self._devices.replicate(shared), chunk)

    def _chunks(self, features: np.ndarray) -> list[jax.Array]:
        spare = -len(features) % self._size if len(features) else self._size
        padded = np.pad(features.astype(np.float32, copy=False), ((0, spare), (0, 0)))
        return self._devices.replicate(np.split(padded, len(padded) // self._size))
