"""The `Encoder` that methods and evaluation use. It encodes a row once for each set of weights."""

import contextlib
import math
from collections.abc import Callable, Iterator

import jax
import numpy as np

from cl_jax import transforms
from cl_jax.core.arrays import Params
from cl_jax.core.rows import Rows
from cl_jax.method import Loss, Method, Objective, Sizes, State
from cl_jax.training import weights
from cl_jax.training.engine import Engine
from cl_jax.training.scoring import Scoring, scorer_of

_SCORED_AT_ONCE = 256


class CachedEncoder:
    """Features stay where they were asked for: on the host, or in one table on the devices.

    Attributes:
      frozen: the params that do not train, on the devices.
      gradient: the trainer's own.
    """

    def __init__(
        self,
        engine: Engine,
        method: Method,
        sizes: Sizes,
        gradient: Callable[[State, Rows, Loss | Objective], Params],
    ) -> None:
        self.gradient = gradient
        self.engine, self.sizes, self.frozen = engine, sizes, Params()
        self._devices = engine.devices
        self._scoring = Scoring(method.scores, self._devices, _SCORED_AT_ONCE)
        self._protect = self._devices.program("protecting inputs", transforms.protect)
        self.forget()

    def params(self, state: State) -> Params:
        """The model's whole params, trainable and frozen, on the devices."""
        return weights.merge(self._devices.replicate(state.weights), self.frozen)

    def forget(self) -> None:
        self._weights: list[jax.Array] = []
        self._on_host: dict[bytes, np.ndarray] = {}
        self._in_table: dict[bytes, int] = {}
        self._table: jax.Array | None = None

    @contextlib.contextmanager
    def learning(self, state: State) -> Iterator[None]:
        """Around a task. A feature's last bits depend on its pack, and a resumed run starts with
        no cache, so training must not see what was encoded before."""
        if state.weights or jax.tree.leaves((state.optimizers, state.auxiliary)):
            self.forget()
        lower = self.engine.lower
        if lower:
            lower.switch(learning=True)
        try:
            yield
        finally:
            if lower:
                lower.switch(learning=False)

    def features(self, state: State, rows: Rows) -> np.ndarray:
        if not len(rows):
            return np.zeros((0, self.engine.model.width), np.float32)
        if not self.engine.model.independent_rows:
            return self.engine.features(self.params(state), rows)
        keys = self._keys(state, rows)
        if any(key in self._in_table and key not in self._on_host for key in keys):
            self._copy_table_to_host()
        if missing := {key: row for row, key in enumerate(keys) if key not in self._on_host}:
            found = self.engine.features(self.params(state), rows[list(missing.values())])
            self._on_host.update(zip(missing, found, strict=True))
        return np.stack([self._on_host[key] for key in keys])

    def table(self, state: State, rows: Rows) -> tuple[jax.Array, np.ndarray]:
        """A table of features on the devices, and each row's place in it."""
        if not self.engine.model.independent_rows:
            empty, places = self._devices.replicate(self.no_table(len(rows))), np.arange(len(rows))
            return self.engine.add_features(empty, self.params(state), rows, places), places
        keys = self._keys(state, rows)
        if self._table is None or not self._in_table.keys() >= set(keys):
            self._copy_table_to_host()
            distinct = {key: row for row, key in enumerate(keys)}
            index = {key: place for place, key in enumerate(distinct)}
            start, missing = self.no_table(len(index)), [k for k in index if k not in self._on_host]
            for key in index.keys() & self._on_host.keys():
                start[index[key]] = self._on_host[key]
            table = self._devices.replicate(start)
            if missing:
                new, at = (
                    rows[[distinct[k] for k in missing]],
                    np.array([index[k] for k in missing]),
                )
                table = self.engine.add_features(table, self.params(state), new, at)
            self._table, self._in_table = table, index
        return self._table, np.array([self._in_table[key] for key in keys])

    def no_table(self, rows: int) -> np.ndarray:
        """Zeros, with one height for any epoch that is no larger than the run's data."""
        height = self.sizes.rows * math.ceil(max(rows, 1) / self.sizes.rows)
        return np.zeros((height, self.engine.model.width), np.float32)

    def scores(self, state: State, rows: Rows) -> np.ndarray:
        """`[n, classes]`, by the method's own rule."""
        return self.scores_of(state, self.features(state, rows))

    def scores_of(self, state: State, features: np.ndarray) -> np.ndarray:
        return self._scoring(scorer_of(state), features)

    def protect(self, state: State, rows: Rows) -> State:
        inputs = self.engine.class_inputs(self.params(state), rows, self.sizes.classes)
        optimizer = self._protect(self._devices.replicate(state.optimizers["weights"]), inputs)
        return state.replace(optimizers=state.optimizers | {"weights": optimizer})

    def prepare(self, state: State, params: Params, rows: Rows, table: bool) -> None:
        """Starts to compile for a state whose weights and optimizers are only shapes."""
        like = self.no_table(1)
        shape = jax.ShapeDtypeStruct(like.shape, like.dtype) if table else None
        self.engine.prepare(params, rows, shape)
        self._scoring.prepare(scorer_of(state), self.engine.model.width)
        nodes = jax.tree.leaves(state.optimizers["weights"], is_leaf=_is_projection)
        if any(map(_is_projection, nodes)):
            inputs = self.engine.prepare_class_inputs(params, rows, self.sizes.classes)
            self._protect.prepare(state.optimizers["weights"], inputs)

    def _keys(self, state: State, rows: Rows) -> list[bytes]:
        """The rows' identities. All that other weights made is dropped first."""
        current = jax.tree.leaves(state.weights)
        if list(map(id, current)) != list(map(id, self._weights)):
            self.forget()
            self._weights = current
        return rows.identities()

    def _copy_table_to_host(self) -> None:
        if self._table is not None:
            self._on_host.update(zip(self._in_table, np.asarray(self._table), strict=False))


def _is_projection(node: object) -> bool:
    return isinstance(node, transforms.ProjectionState)
