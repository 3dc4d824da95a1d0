"""One version of a model, in memory and ready to answer in JAX."""

import dataclasses
import functools
import threading
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from cl_jax._util import process
from cl_jax.core.arrays import Array, PyTree
from cl_jax.decision import familiarity
from cl_jax.inference.scoring import Scoring, scorer_of
from cl_jax.inference.sentences import SentenceEngine
from cl_jax.learner.loading.encoder import LoadedEncoder
from cl_jax.learner.teaching import mail_passages
from cl_jax.method import Method, Prototypes
from cl_jax.runtime.answers import Neighbour
from cl_jax.runtime.chunks import chunks, rows_at_once
from cl_jax.runtime.decision import Decision, Familiarity, Relations, SeveralLabels
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.pipeline import Pipeline
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.tokens.templates import TokenRow
from cl_jax.runtime.vectors import unit
from cl_jax.storage.sentences import Entities
from cl_jax.storage.version import Version

_SCORED_AT_ONCE = 16
_SCORED_AT_ONCE_ON_ACCELERATOR = 1024
_NEIGHBOURS = 3

_NOT_ARRAYS = ["fitted_threshold", "held_out_rows", "promise"]

for _rule in (Decision, Relations, SeveralLabels):
    _arrays = [field.name for field in dataclasses.fields(_rule) if field.name not in _NOT_ARRAYS]
    jax.tree_util.register_dataclass(_rule, data_fields=_arrays, meta_fields=_NOT_ARRAYS)


class HeadArrays(NamedTuple):
    """All that turns a feature into probabilities.

    Attributes:
      method_inputs: the arguments of `Method.scores` and which of its columns are the classes in
        order of name; None if the scores are the familiarity's own cosines.
    """

    method_inputs: tuple[Prototypes, PyTree, Array] | None
    familiarity: Familiarity
    decision: Decision


def score(
    method: Method, head: HeadArrays, features: jax.Array, gaps: jax.Array, fits: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Computes `Pipeline.score` as a pure function, for `jit` and for an export."""
    with jax.default_matmul_precision("highest"):
        if isinstance(head.decision, Relations | SeveralLabels):
            scores = None  # These rules score for themselves.
        elif head.method_inputs is None:
            space = head.familiarity
            scores = unit(space.place(features)) @ space.directions.T * space.gains[None]
        else:
            prototypes, extra, columns = head.method_inputs
            scores = method.scores(prototypes, extra, features)[:, columns]
        return head.decision.probabilities(scores, head.familiarity, features, gaps, fits)


class ModelPipeline(Pipeline):
    """It needs no folder.

    Attributes:
      version: the one that it was made from, without its large parts.
      familiarity: on the host. Its space is the one in which rows are compared.
    """

    def __init__(self, version: Version, encoder: LoadedEncoder) -> None:
        self.encoder = encoder
        self.labels = version.classes.names()
        self.decision = version.decision
        self.type_rules = version.type_rules
        self.pairs = version.settings.pairs
        self.template = encoder.template
        self.most_tokens = encoder.most_tokens
        self.knows_out_of_scope = version.decision.gates is not None or version.settings.one_pass
        self.text_columns = version.settings.text_columns
        self.email = version.settings.email
        self.version = dataclasses.replace(
            version,
            state={},
            taught=dataclasses.replace(
                version.taught, sample=None, shared_features={}, token_states={}
            ),
            out_of_scope=dataclasses.replace(version.out_of_scope, sample=None),
            entities=Entities(),
        )

        state = encoder.state_of(version)
        ids = np.array(list(version.classes.ids().values()), np.int32)
        self.engine = encoder.engine
        self.weights = encoder.weights(state)
        if isinstance(self.decision, SeveralLabels) and self.decision.token_weights is not None:
            self.engine, self.weights = encoder.prober.with_probes(self.decision.token_weights)
        self.width = self.engine.model.width
        self.finder = version.entities.finder
        if isinstance(encoder.engine, SentenceEngine):
            self.passes = encoder.engine.passes(self.weights.params, packed=True)
        self.familiarity = familiarity.of_classes(encoder.geometry(state), ids)
        method_inputs = None if encoder.scores_by_geometry(state) else (*scorer_of(state), ids)
        devices = encoder.engine.devices
        self.head = devices.replicate(HeadArrays(method_inputs, self.familiarity, self.decision))
        size = _SCORED_AT_ONCE_ON_ACCELERATOR if encoder.model.plan.accelerated else _SCORED_AT_ONCE
        self._scoring = Scoring(functools.partial(score, encoder.method), devices, size)
        self._taught_lock = threading.Lock()
        self._taught: tuple[list[Record], np.ndarray] | None = None

    def encode(self, rows: Sequence[TokenRow]) -> np.ndarray:
        process.require_unforked()
        return self.engine.answer_features(self.weights, self.encoder.padded(rows))

    def score(
        self, features: np.ndarray, gaps: np.ndarray, fits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._scoring((self.head,), features, gaps, fits)

    def warm_up(self) -> None:
        self.engine.warm_up(self.weights)
        features = np.zeros((1, self.width), np.float32)
        if self.labels:
            self.score(features, features[:, 0], np.ones((1, len(self.labels)), bool))

    def features(self, records: Sequence[Record]) -> np.ndarray:
        """Gives `[n, width]` for one record or more, a chunk at a time."""
        if self.email:
            records = self._as_taught(records)
        parts = chunks(records, rows_at_once(1))
        return np.concatenate([self.features_of(self.encoder.tokens(part)) for part in parts])

    def points(self, features: np.ndarray) -> np.ndarray:
        """Places features where the model compares rows, at length one."""
        return unit(self.familiarity.place(features[:, : self.encoder.model.width]))

    def nearest(self, feature: np.ndarray, label: str | None = None) -> list[Neighbour]:
        records, points = self._taught_points()
        if not records:
            return []
        cosines = points @ self.points(feature[None])[0]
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

    def _as_taught(self, records: Sequence[Record]) -> list[Record]:
        """Gives each e-mail the text that was learnt from it, or else its best passage."""
        choices = self.version.taught.passages
        untaught = [record for record in records if record.digest() not in choices]
        parts = chunks(untaught, rows_at_once(len(self.labels)))
        best = (record for part in parts for record in self._assess_mail(part, abstain=False)[0])
        return [
            mail_passages.narrowed(record, choices) if record.digest() in choices else next(best)
            for record in records
        ]

    def _taught_points(self) -> tuple[list[Record], np.ndarray]:
        """Encodes the kept rows when they are first needed."""
        with self._taught_lock:
            if self._taught is None:
                records = self.version.records()
                points = self.points(self.features(records)) if records else np.zeros(0)
                self._taught = records, points
            return self._taught
