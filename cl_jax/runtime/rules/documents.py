"""The rule for a model of documents: what finds its entities, and what scores their pairs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..answers import Answer, AnswerOptions, Scored
from ..documents.quadratic import Quadratic
from ..documents.recognizer import Recognizer
from ..documents.verifier import Wording
from ..limits import DIGITS
from ..vectors import logistic, unit
from .rule import RULED_OUT, Arrays, Inputs, Json, Rule, under


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class DocumentsRule(Rule):
    """Each relation is scored against all other pairs, related or not.

    Attributes:
      entities, relations: each is None until something has taught it. The relations' scores aim at
        1 where one holds, and at 0 where it does not.
      slope, midpoint: a relation's log-odds are slope (score - midpoint).
      together: the columns of each two relations that a taught pair has both of. Any others share
        one chance between them.
      sample: a checksum of all that the relations' first stage was fitted on.
      wordings: for each relation, how the verifier is asked about it; empty without a verifier.
      verified_threshold: what `extract` asks of a relation that has a wording, in place of the
        fitted threshold. It is lower, since the verifier turns most of the false ones down.
    """

    name = "documents"
    entities: Recognizer | None = None
    relations: Quadratic | None = None
    slope: float = 10.0
    midpoint: float = 0.35
    together: Sequence[Sequence[int]] = ()
    sample: str = ""
    wordings: Sequence[Wording | None] = ()
    verified_threshold: float | None = None

    def parts(self) -> tuple[Json, Arrays]:
        recognizer, arrays = self.entities.stored() if self.entities else (None, {})
        if self.relations:
            arrays |= self.relations.to_arrays("relations.")
        values = {key: getattr(self, key) for key in ("slope", "midpoint", "together", "sample")}
        values |= {"verified_threshold": self.verified_threshold}
        return values | {"recognizer": recognizer, "wordings": self.wordings}, arrays

    @classmethod
    def fields(cls, values: Json, arrays: Arrays) -> dict[str, Any]:
        recognizer, relations = values["recognizer"], under("relations.", arrays)
        return {
            "entities": recognizer and Recognizer.restored(recognizer, arrays),
            "relations": Quadratic.from_arrays(relations) if relations else None,
            "wordings": [stored and Wording(*stored[:3]) for stored in values.get("wordings", ())],
            "verified_threshold": values.get("verified_threshold"),
            **{key: values[key] for key in ("slope", "midpoint", "together", "sample")},
        }

    def thresholds_of_triples(self, relations: int) -> np.ndarray:
        if self.target or self.verified_threshold is None:
            return super().thresholds_of_triples(relations)
        return np.where(list(map(bool, self.wordings)), self.verified_threshold, self.threshold)

    def points(self, features: np.ndarray) -> np.ndarray:
        return unit(self._standardized(features) if self.relations else features)

    def probabilities(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        if self.relations is None:  # Its relations have names, but no rows yet.
            return np.zeros(inputs.fits.shape), np.zeros(inputs.fits.shape)
        scores = self.relations.scores(self._standardized(inputs.features)).astype(np.float64)
        each_alone = logistic(self.slope * (scores - self.midpoint)) * inputs.fits
        among_rivals = each_alone @ ~self._go_together(scores.shape[1])
        chances = each_alone / np.maximum(among_rivals, 1)
        return np.where(inputs.fits, scores, scores - RULED_OUT), chances

    def answers(
        self,
        labels: Sequence[str],
        scores: np.ndarray,
        probabilities: np.ndarray,
        options: AnswerOptions,
    ) -> list[Answer]:
        """A pair that has further relations lists them all under `labels`, the best first."""
        answers = super().answers(labels, scores, probabilities, options)
        shown = probabilities.astype(float).round(DIGITS)
        threshold = self.threshold_for(options._replace(abstain=True))
        best = scores.argmax(axis=1)
        is_further = self._go_together(len(labels))[best] & (shown >= threshold) & (shown > 0)
        for row in np.flatnonzero(is_further.any(axis=1)):
            if answers[row]["label"]:
                columns = best[row], *np.flatnonzero(is_further[row])
                answers[row]["labels"] = [
                    Scored(label=labels[c], score=float(shown[row, c])) for c in columns
                ]
        return answers

    def _standardized(self, features: np.ndarray) -> np.ndarray:
        assert self.relations
        return (features - self.relations.center) * self.relations.scale

    def _go_together(self, classes: int) -> np.ndarray:
        table = np.zeros((classes, classes), bool)
        for first, second in self.together:
            table[first, second] = table[second, first] = True
        return table
