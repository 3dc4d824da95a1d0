"""One version of a model, in memory and ready to answer."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from cl_jax.core.arrays import Array, Params, PyTree, unit
from cl_jax.data.readers import Record
from cl_jax.heads import calibration
from cl_jax.heads.familiarity import Familiarity
from cl_jax.heads.whitening import Geometry
from cl_jax.learner.encoder import LoadedEncoder, capacities
from cl_jax.learner.results import Answer, Scored
from cl_jax.learner.snapshot import Snapshot
from cl_jax.method import Method, Prototypes, State
from cl_jax.training.scoring import Scoring, scorer_of

# Every row is scored in a batch of this size, so that its last bits ignore the other rows.
_SCORED_AT_ONCE = 32


class Classes(NamedTuple):
    """All that turns a feature into chances.

    Attributes:
      prototypes, extra: the arguments of `Method.scores`.
      columns: which of its scores belong to the classes, in order of their names.
      curve: `Calibration.curve`.
    """

    prototypes: Prototypes
    extra: PyTree
    columns: Array
    familiarity: Familiarity
    curve: Array


def chances(method: Method, classes: Classes, features: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The method's scores and the calibrated chances, both `[n, classes]`. It is pure."""
    with jax.default_matmul_precision("highest"):
        scores = method.scores(classes.prototypes, classes.extra, features)[:, classes.columns]
        return scores, calibration.chances(classes.curve, scores, classes.familiarity(features))


def has_own_rule(method: Method) -> bool:
    """Whether the method scores in its own way, rather than leave that to its head."""
    return type(method).scores is not Method.scores


def geometry_of(method: Method, state: State) -> Geometry:
    """The space in which a row's familiarity is measured."""
    if isinstance(scorer := scorer_of(state)[1], Geometry):
        return scorer
    centres = np.asarray(method.centres(state))
    return Geometry(None, None, unit(centres), np.ones(len(centres), np.float32))


@dataclasses.dataclass(frozen=True)
class Predictor:
    """It needs no folder, and nothing changes it.

    Attributes:
      labels: the classes, in order of name.
      params: the encoder's weights, on the devices.
    """

    labels: tuple[str, ...]
    threshold: float
    encoder: LoadedEncoder
    params: Params
    classes: Classes
    scoring: Scoring

    @classmethod
    def of(cls, snapshot: Snapshot, encoder: LoadedEncoder) -> Self:
        header, method, trainer = snapshot.header, encoder.method, encoder.trainer
        state = encoder.state(snapshot.state, capacities(len(header.labels), len(snapshot.taught)))
        ids, (prototypes, extra) = header.ids(), scorer_of(state)
        columns = np.array(list(ids.values()), np.int32)
        familiarity = Familiarity.of(geometry_of(method, state), columns)
        if isinstance(extra, Geometry) and not has_own_rule(method):
            # The same scores, but laid out by name, so that rounding ignores the classes' ids.
            extra, columns = familiarity.geometry, np.arange(len(ids), dtype=np.int32)
        classes = Classes(prototypes, extra, columns, familiarity, header.calibration.curve)
        return cls(
            tuple(ids),
            header.calibration.threshold,
            encoder,
            trainer.encoder.params(state),
            trainer.devices.replicate(classes),
            Scoring(functools.partial(chances, method), trainer.devices, _SCORED_AT_ONCE),
        )

    @functools.cached_property
    def geometry(self) -> Geometry:
        """The space in which rows are compared, on the host."""
        return jax.device_get(self.classes.familiarity.geometry)

    def features(self, records: Sequence[Record]) -> np.ndarray:
        """`[n, width]`."""
        inference = self.encoder.trainer.encoder.inference
        if not records:
            return np.zeros((0, inference.model.width), np.float32)
        return inference.features(self.params, self.encoder.rows(records))

    def reads_like(self, other: "Predictor") -> bool:
        """Whether both give any row the same feature."""
        return self is other or (self.encoder is other.encoder and not self.encoder.trains)

    def answers(
        self,
        records: Sequence[Record],
        threshold: float | None = None,
        top_k: int | None = None,
        features: np.ndarray | None = None,
    ) -> list[Answer]:
        """Pass the records' `features` if they are known already."""
        features = self.features(records) if features is None else features
        scores, likelihoods = self.scoring((self.classes,), features)
        ranked = (
            np.argsort(-scores, axis=1, kind="stable")[:, :top_k]
            if top_k
            else scores.argmax(axis=1)[:, None]
        )
        shown = np.take_along_axis(likelihoods, ranked, 1).astype(float).round(calibration.DIGITS)
        threshold = self.threshold if threshold is None else threshold
        answers = []
        for record, best, own in zip(records, ranked.tolist(), shown.tolist(), strict=True):
            top = [Scored(label=self.labels[c], score=s) for c, s in zip(best, own, strict=True)]
            answer = Answer(label=None if own[0] < threshold else top[0]["label"], score=own[0])
            if top_k:
                answer["top"] = top
            answers.append(answer if record.id is None else Answer({"id": record.id, **answer}))
        return answers
