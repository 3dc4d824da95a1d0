"""One version of a model, in memory and ready to answer in JAX."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from cl_jax._util import blas, process
from cl_jax.core.arrays import PyTree
from cl_jax.learner.loading.encoder import LoadedEncoder
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.answers import Neighbour
from cl_jax.runtime.chunks import chunks, rows_at_once
from cl_jax.runtime.documents.verifier import Verifier
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.pipeline import Pipeline
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.tokens.templates import TokenRow
from cl_jax.training.engine import Engine, Weights
from cl_jax.training.scoring import Scoring

_SCORED_AT_ONCE = 16
_SCORED_AT_ONCE_ON_ACCELERATOR = 1024
_NEIGHBOURS = 3
_FEW_ROWS = 32


class OwnScores(NamedTuple):
    """A method's way to score: `function(arrays, features)` gives `[n, classes]`, under `jit`."""

    function: Callable[[PyTree, jax.Array], jax.Array]
    arrays: PyTree


class ModelPipeline(Pipeline):
    """It needs no folder. By default it runs the encoder's own engine, on frozen weights.

    Attributes:
      version: the one that it was made from, without its state.
    """

    def __init__(
        self,
        version: Version,
        encoder: LoadedEncoder,
        *,
        engine: Engine | None = None,
        weights: Weights | None = None,
        own_scores: OwnScores | None = None,
    ) -> None:
        self.version = version.replace(state={})
        self.encoder = encoder
        self.labels = version.classes.names()
        self.rule = version.rule
        self.type_rules = version.type_rules
        self.pairs = version.settings.pairs
        self.template = encoder.template
        self.most_tokens = encoder.most_tokens
        self.text_columns = version.settings.text_columns
        self.email = version.settings.email
        self.engine = engine or encoder.engine
        self.weights = weights or encoder.frozen
        self.width = self.engine.model.width
        self.own_scores = own_scores
        if own_scores:
            accelerated = encoder.model.plan.accelerated
            size = _SCORED_AT_ONCE_ON_ACCELERATOR if accelerated else _SCORED_AT_ONCE
            self._scoring = Scoring(own_scores.function, self.engine.devices, size)
            self._arrays = self.engine.devices.replicate(own_scores.arrays)
        self._taught_lock = threading.Lock()
        self._taught: tuple[list[Record], np.ndarray] | None = None

    def encode(self, rows: Sequence[TokenRow]) -> np.ndarray:
        process.require_unforked()
        return self.engine.answer_features(self.weights, self.encoder.padded(rows))

    def reads_like(self, other: Pipeline) -> bool:
        return isinstance(other, ModelPipeline) and other.weights is self.weights

    def score(
        self, records: Sequence[Record], features: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(records) > _FEW_ROWS:
            return super().score(records, features)
        with blas.one_thread():
            return super().score(records, features)

    def method_scores(self, features: np.ndarray) -> np.ndarray | None:
        return self._scoring((self._arrays,), features) if self.own_scores else None

    def verifier(self) -> Verifier | None:
        loaded = self.encoder.second_reader
        return loaded.verifier if loaded else None

    def warm_up(self) -> None:
        if loaded := self.encoder.second_reader:
            loaded.engine.warm_up(loaded.weights)
        self.engine.warm_up(self.weights)
        self.method_scores(np.zeros((1, self.width), np.float32))

    def features(self, records: Sequence[Record]) -> np.ndarray:
        """Gives `[n, width]` for one record or more, as they would be taught."""
        parts = chunks(map(self.encoder.as_read, records), rows_at_once(1))
        return np.concatenate([self.features_of(self.encoder.tokens(part)) for part in parts])

    def nearest(self, feature: np.ndarray, label: str | None = None) -> list[Neighbour]:
        records, points = self._taught_points()
        if not records:
            return []
        cosines = points @ self.rule.points(feature[None])[0]
        by_nearness = np.argsort(-cosines, kind="stable")
        wanted = (place for place in by_nearness if label in (None, records[place].label))
        return [
            Neighbour(
                text=records[place].marked(),
                label=records[place].label,
                similarity=round(float(cosines[place]), DIGITS),
            )
            for place, _ in zip(wanted, range(_NEIGHBOURS), strict=False)
        ]

    def _taught_points(self) -> tuple[list[Record], np.ndarray]:
        """Places the kept rows when they are first needed."""
        with self._taught_lock:
            if self._taught is None:
                kept = [
                    (row.arrays.get(FEATURE), dataclasses.replace(record, label=label))
                    for row, record in self.version.table.records()
                    for label in row.labels
                ]
                records, stored = [record for _, record in kept], [x for x, _ in kept]
                if not records:
                    return [], np.zeros(0)
                is_stale = self.encoder.trains or any(x is None for x in stored)
                features = self.features(records) if is_stale else np.array(stored, np.float32)
                self._taught = records, self.rule.points(features)
            return self._taught
