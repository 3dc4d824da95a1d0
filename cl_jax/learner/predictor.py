"""One version of a model, in memory and ready to answer."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from cl_jax._util import runtime
from cl_jax.core.arrays import Array, PyTree, unit
from cl_jax.data.readers import Record
from cl_jax.data.templates import TokenRow
from cl_jax.heads import calibration
from cl_jax.heads.familiarity import Familiarity
from cl_jax.heads.gates import Gates
from cl_jax.heads.whitening import Geometry
from cl_jax.learner.encoder import LoadedEncoder, capacities
from cl_jax.learner.judging import Judge
from cl_jax.learner.snapshot import Snapshot
from cl_jax.method import Method, Prototypes, State
from cl_jax.training.scoring import Scoring, scorer_of

_SCORED_AT_ONCE, _SCORED_ON_ACCELERATOR = 16, 1024
_RULED_OUT = 1e3


class Classes(NamedTuple):
    """All that turns a feature into chances.

    Attributes:
      prototypes, extra: the arguments of `Method.scores`.
      columns: which of its scores belong to the classes, in order of their names.
      curve: `Calibration.curve`.
      gates: None if the model has no rows of no class.
    """

    prototypes: Prototypes
    extra: PyTree
    columns: Array
    familiarity: Familiarity
    curve: Array
    gates: Gates | None


def chances(
    method: Method, classes: Classes, features: jax.Array, gaps: jax.Array, fits: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`Judge.score`, as a pure function."""
    with jax.default_matmul_precision("highest"):
        scores = method.scores(classes.prototypes, classes.extra, features)[:, classes.columns]
        scores, gated = jax.numpy.where(fits, scores, scores - _RULED_OUT), None
        if (gates := classes.gates) is not None:
            best, geometry = scores.argmax(axis=1), classes.familiarity.geometry
            points = unit(geometry.place(features))
            lead = gates.leads(points, best, (points * geometry.prototypes[best]).sum(axis=1))
            gated = gates.active[best], gates.margins(features, gaps, best), lead
        found = calibration.chances(classes.curve, scores, classes.familiarity(features), gated)
        return scores, found * fits


def has_own_rule(method: Method) -> bool:
    """Whether the method scores in its own way, rather than leave that to its head."""
    return type(method).scores is not Method.scores


def geometry_of(method: Method, state: State) -> Geometry:
    """The space in which a row's familiarity is measured."""
    if isinstance(scorer := scorer_of(state)[1], Geometry):
        return scorer
    centres = np.asarray(method.centres(state))
    return Geometry(None, None, unit(centres), np.ones(len(centres), np.float32))


class Predictor(Judge):
    """It needs no folder. Hold the encoder's lock while you make one."""

    def __init__(self, snapshot: Snapshot, encoder: LoadedEncoder) -> None:
        header, method, devices = snapshot.header, encoder.method, encoder.trainer.devices
        state = encoder.state(snapshot.state, capacities(len(header.labels), len(snapshot.taught)))
        ids, (prototypes, extra) = header.ids(), scorer_of(state)
        columns = np.array(list(ids.values()), np.int32)
        familiarity = Familiarity.of(geometry_of(method, state), columns)
        if isinstance(extra, Geometry) and not has_own_rule(method):
            # The same scores, but laid out by name, so that rounding ignores the classes' ids.
            extra, columns = familiarity.geometry, np.arange(len(ids), dtype=np.int32)
        classes = Classes(
            prototypes, extra, columns, familiarity, header.calibration.curve, snapshot.gates
        )
        self.header, self.encoder, self.classes = header, encoder, devices.replicate(classes)
        self.labels, self.threshold, self.joins = (
            tuple(ids),
            header.calibration.threshold,
            header.joins,
        )
        self.pairs, self.template, self.most_tokens = (
            header.kind == "relation",
            encoder.template,
            encoder.most_tokens,
        )
        self.reader, self.knows_none = encoder.reader(state), snapshot.gates is not None
        self.width, accelerated = self.reader.model.width, self.reader.model.plan.accelerated
        size = _SCORED_ON_ACCELERATOR if accelerated else _SCORED_AT_ONCE
        self._scoring = Scoring(functools.partial(chances, method), devices, size)

    @functools.cached_property
    def geometry(self) -> Geometry:
        """The space in which rows are compared, on the host."""
        return jax.device_get(self.classes.familiarity.geometry)

    def encode(self, rows: Sequence[TokenRow]) -> np.ndarray:
        runtime.require_unforked()
        return self.reader.features(self.encoder.padded(rows))

    def score(
        self, features: np.ndarray, gaps: np.ndarray, fits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._scoring((self.classes,), features, gaps, fits)

    def features(self, records: Sequence[Record]) -> np.ndarray:
        """`[n, width]`, for one record or more."""
        return self.encode(self.encoder.tokens(records))

    def warm_up(self) -> None:
        self.reader.warm_up()
        features, fits = np.zeros((1, self.width), np.float32), np.ones((1, len(self.labels)), bool)
        self.score(features, features[:, 0], fits)
