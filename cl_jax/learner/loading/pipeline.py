"""One version of a model, in memory and ready to answer."""

import dataclasses
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cl_jax._util import blas
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.answers import Neighbour
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.network import Network
from cl_jax.runtime.pipeline import Pipeline
from cl_jax.runtime.records.record import Record

if TYPE_CHECKING:
    from cl_jax.learner.loading.jax_encoder import MethodScores

_NEIGHBOURS = 3
_FEW_ROWS = 32


class ModelPipeline(Pipeline):
    """It needs no folder.

    Attributes:
      version: the one that it was made from, without its state.
    """

    def __init__(
        self,
        version: Version,
        encoder: Encoder,
        network: Network,
        scoring: "MethodScores | None" = None,
    ) -> None:
        self.version = version.replace(state={})
        self.encoder, self.network, self.scoring = encoder, network, scoring
        self.labels = version.classes.names()
        self.rule = version.rule
        self.type_rules = version.type_rules
        self.pairs = version.settings.pairs
        self.template = encoder.template
        self.most_tokens = encoder.most_tokens
        self.text_columns = version.settings.text_columns
        self.email = version.settings.email
        self.boilerplate = version.table.boilerplate
        self._taught_lock = threading.Lock()
        self._taught: tuple[list[Record], np.ndarray] | None = None

    def score(
        self, records: Sequence[Record], features: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(records) > _FEW_ROWS:
            return super().score(records, features)
        with blas.one_thread():
            return super().score(records, features)

    def method_scores(self, features: np.ndarray) -> np.ndarray | None:
        return self.scoring(features) if self.scoring else None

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
