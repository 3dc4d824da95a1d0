"""The rule for rows that have any number of labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..answers import Answer, AnswerOptions, Scored
from ..limits import DIGITS
from ..vectors import Array, logistic, unit
from .rule import Arrays, Inputs, Json, Rule, named

_ARRAYS = "weights", "offsets", "token_weights", "token_offsets"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class MultiLabelRule(Rule):
    """Each label is a question of its own, and a row gets those that pass one threshold.

    Attributes:
      weights, offsets: `[width, classes]` and `[classes]`. The scores, unit(feature) @ weights +
        offsets, aim at 1 where a label applies and at 0 where it does not.
      token_weights, token_offsets: the same for single tokens, or None. The encoder applies the
        weights, and adds each label's best product to the feature. Both scores count equally.
      slope, midpoint: a label's log-odds are slope (score - midpoint).
    """

    name = "several labels"
    gives_sets = True
    lowest_useful_threshold = 0.05  # Under it, every row would get every label.
    weights: Array = None
    offsets: Array = None
    token_weights: Array = None
    token_offsets: Array = None
    slope: float = 12.0
    midpoint: float = 0.35

    def parts(self) -> tuple[Json, Arrays]:
        return {"slope": self.slope, "midpoint": self.midpoint}, named("", self, _ARRAYS)

    @classmethod
    def fields(cls, values: Json, arrays: Arrays) -> dict[str, Any]:
        return {"slope": values["slope"], "midpoint": values["midpoint"], **arrays}

    @property
    def probes(self) -> np.ndarray | None:
        return self.token_weights

    def probabilities(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        width, classes = self.weights.shape
        scores = self.points(inputs.features.astype(np.float64)) @ self.weights + self.offsets
        if self.token_weights is not None:
            by_token = inputs.features[:, width : width + classes] + self.token_offsets
            scores = (scores + by_token) / 2
        return scores, logistic(self.slope * (scores - self.midpoint))

    def points(self, features: np.ndarray) -> np.ndarray:
        return unit(features[:, : len(self.weights)])

    def doubts(self, probabilities: np.ndarray) -> np.ndarray:
        """Each label that is in doubt adds to it."""
        return np.tanh((probabilities * (1 - probabilities)).sum(axis=1))

    def of_passages(self, values: np.ndarray) -> np.ndarray:
        """Each label may have a passage of its own."""
        return values.max(axis=0)

    def answers(
        self,
        labels: Sequence[str],
        scores: np.ndarray,
        probabilities: np.ndarray,
        options: AnswerOptions,
    ) -> list[Answer]:
        """Adds `labels`, the best first. Without abstaining, it has at least that one."""
        answers = super().answers(labels, scores, probabilities, options)
        threshold = self.threshold_for(options._replace(abstain=True))
        shown = probabilities.astype(float).round(DIGITS)
        for answer, row_scores, values in zip(answers, scores, shown, strict=True):
            passes = values >= threshold
            passes[row_scores.argmax()] |= not options.abstain
            columns = sorted(np.flatnonzero(passes).tolist(), key=lambda c: -row_scores[c])
            answer["labels"] = [Scored(label=labels[c], score=float(values[c])) for c in columns]
        return answers

    def no_answer(self, reason: str) -> Answer:
        return Answer(label=None, score=0.0, reason=reason, labels=[])
