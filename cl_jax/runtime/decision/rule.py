"""The one rule that turns a head's scores into an answer."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..answers import Answer, AnswerOptions, Scored
from ..limits import DIGITS
from ..vectors import Array, logistic, unit
from .familiarity import Familiarity
from .gates import Gates

RULED_OUT = 1e3


class Calibration(NamedTuple):
    """The curves from raw scores to probabilities. The defaults serve until they can be fitted.

    Attributes:
      sharpness: the factor on the scores in the softmax over the classes.
      slope, midpoint: the log-odds that a row is in scope are slope (familiarity - midpoint).
    """

    sharpness: float = 15.0
    slope: float = 6.0
    midpoint: float = 0.5

    def in_scope_odds(self, familiarity: Array) -> Array:
        return self.slope * (familiarity - self.midpoint)

    def probabilities(self, scores: Array, in_scope_odds: Array) -> Array:
        """Gives the softmax of `[n, classes]` scores, scaled down if the row may be out of scope.

        The best class gets min(its softmax, logistic(in_scope_odds)). What is left of a row's 1
        goes to classes that were not taught.
        """
        library = scores.__array_namespace__()
        ratios = library.exp(self.sharpness * (scores - scores.max(axis=1, keepdims=True)))
        in_scope = logistic(in_scope_odds)
        return ratios * library.minimum(in_scope, 1 / ratios.sum(axis=1))[:, None]


class GateCurve(NamedTuple):
    """The weights of the in-scope log-odds, for a row whose best class has a gate."""

    margin: float = 4.0
    familiarity: float = 0.0
    lead: float = 0.0
    bias: float = 0.0

    def in_scope_odds(self, margin: Array, familiarity: Array, lead: Array) -> Array:
        return self.margin * margin + self.familiarity * familiarity + self.lead * lead + self.bias


class Promise(NamedTuple):
    """A threshold that `calibrate` has set. Shares are in percent.

    Attributes:
      precision, confidence: what was asked for; None for a threshold that the user chose.
      rows, coverage: the labelled rows that it was set on, and the share of them that it answers.
      stale: whether the model has been taught since.
    """

    threshold: float
    precision: float | None = None
    confidence: float | None = None
    rows: int = 0
    coverage: float | None = None
    stale: bool = False


@dataclasses.dataclass(frozen=True)
class Decision:
    """The rule for one label a row: the best class, unless its probability is under a threshold.

    `probabilities` works in NumPy and in JAX, and an export holds it as part of `head.onnx`.
    `answers` then reads only the threshold. Another kind of decision is a subclass with both,
    as `SeveralLabels` is.

    Attributes:
      gates: None until out-of-scope rows are taught.
      fitted_threshold: the one that holds while there is no `promise`.
      held_out_rows: how many rows the curves were fitted on. With none, it never abstains.
    """

    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    gate_curve: GateCurve = dataclasses.field(default_factory=GateCurve)
    gates: Gates | None = None
    fitted_threshold: float = 0.0
    held_out_rows: int = 0
    promise: Promise | None = None

    @property
    def threshold(self) -> float:
        return self.promise.threshold if self.promise else self.fitted_threshold

    def probabilities(
        self, scores: Array, familiarity: Familiarity, features: Array, gaps: Array, fits: Array
    ) -> tuple[Array, Array]:
        """Gives the scores to rank by, and each class's probability of being right.

        Args:
          scores: `[n, classes]`, from the head.
          gaps: `[n]`, each row's `Record.gap`.
          fits: `[n, classes]`, false where a relation does not join the row's entity types.
        """
        library = scores.__array_namespace__()
        scores = library.where(fits, scores, scores - RULED_OUT)
        placed = familiarity.place(features)
        familiar = familiarity.of(placed)
        odds = self.calibration.in_scope_odds(familiar)
        if self.gates is not None:
            best = scores.argmax(axis=1)
            points = unit(placed)
            cosines = (points * familiarity.directions[best]).sum(axis=1)
            gated_odds = self.gate_curve.in_scope_odds(
                margin=self.gates.margins(features, gaps, best),
                familiarity=familiar,
                lead=self.gates.leads(points, best, cosines),
            )
            odds = library.where(self.gates.active[best], gated_odds, odds)
        return scores, self.calibration.probabilities(scores, odds) * fits

    def answers(
        self,
        labels: Sequence[str],
        scores: np.ndarray,
        probabilities: np.ndarray,
        options: AnswerOptions,
    ) -> list[Answer]:
        """Takes both results of `probabilities`, and the classes' names."""
        if options.top_k:
            ranked = np.argsort(-scores, axis=1, kind="stable")[:, : options.top_k]
        else:
            ranked = scores.argmax(axis=1)[:, None]
        shown = probabilities[np.arange(len(ranked))[:, None], ranked].astype(float).round(DIGITS)
        threshold = self.threshold if options.threshold is None else options.threshold
        answers = []
        for columns, values in zip(ranked.tolist(), shown.tolist(), strict=True):
            abstains = options.abstain and values[0] < threshold
            answer = Answer(label=None if abstains else labels[columns[0]], score=values[0])
            if options.top_k:
                both = zip(columns, values, strict=True)
                answer["top"] = [Scored(label=labels[c], score=value) for c, value in both]
            answers.append(answer)
        return answers
