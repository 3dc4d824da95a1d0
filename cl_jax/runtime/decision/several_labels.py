"""The rule for rows that have any number of labels."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ..answers import Answer, AnswerOptions, Scored
from ..limits import DIGITS
from ..vectors import Array, logistic, unit
from .familiarity import Familiarity
from .rule import Decision


@dataclasses.dataclass(frozen=True)
class SeveralLabels(Decision):
    """Each label is a question of its own, and a row gets those that pass one threshold.

    Attributes:
      weights, offsets: `[width, classes]` and `[classes]`. The scores, unit(feature) @ weights +
        offsets, aim at 1 where a label applies and at 0 where it does not.
      token_weights, token_offsets: the same for single tokens, or None. The encoder applies the
        weights, and adds each label's best product to the feature. Both scores count equally.
      calibration: a label's log-odds are slope (score - midpoint).
    """

    weights: Array = None
    offsets: Array = None
    token_weights: Array = None
    token_offsets: Array = None

    def probabilities(
        self, scores: Array, familiarity: Familiarity, features: Array, gaps: Array, fits: Array
    ) -> tuple[Array, Array]:
        """The head's `scores` rank classes against each other, so they are not used."""
        width, classes = self.weights.shape
        scores = unit(features[:, :width]) @ self.weights + self.offsets[None]
        if self.token_weights is not None:
            scores = (scores + features[:, width : width + classes] + self.token_offsets[None]) / 2
        odds = self.calibration.slope * (scores - self.calibration.midpoint)
        return scores, logistic(odds) * fits

    def answers(
        self,
        labels: Sequence[str],
        scores: np.ndarray,
        probabilities: np.ndarray,
        options: AnswerOptions,
    ) -> list[Answer]:
        """Adds `labels`, the best first. Without abstaining, it has at least that one."""
        answers = super().answers(labels, scores, probabilities, options)
        threshold = self.threshold if options.threshold is None else options.threshold
        shown = probabilities.astype(float).round(DIGITS)
        for answer, row_scores, values in zip(answers, scores, shown, strict=True):
            passes = values >= threshold
            passes[row_scores.argmax()] |= not options.abstain
            columns = sorted(np.flatnonzero(passes).tolist(), key=lambda c: -row_scores[c])
            answer["labels"] = [Scored(label=labels[c], score=float(values[c])) for c in columns]
        return answers
