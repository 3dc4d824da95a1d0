"""What every rule is: the last step of a model, from features to answers."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .. import paths
from ..answers import Answer, AnswerOptions, Scored
from ..limits import DIGITS
from ..vectors import unit

Arrays = Mapping[str, np.ndarray]
Json = Mapping[str, Any]
RULED_OUT = 1e3
_SURE = 0.5  # The least chance of a parent, until `calibrate` has set its threshold.


class Inputs(NamedTuple):
    """What is known of n rows that are to be answered.

    Attributes:
      gaps: `[n]`, each row's `Record.gap`.
      fits: `[n, classes]`, false where a relation does not join the row's entity types.
      method_scores: `[n, classes]`, if the model's method scores in a way of its own.
    """

    texts: Sequence[str]
    features: np.ndarray
    gaps: np.ndarray
    fits: np.ndarray
    method_scores: np.ndarray | None = None


class PrecisionTarget(NamedTuple):
    """A threshold that `calibrate` has set. Shares are in percent.

    Attributes:
      precision, confidence: what was asked for; None for a threshold that the user chose.
      rows, coverage: the labelled rows that it was set on, and the share of them that it answers.
      stale: whether the model has been taught since.
      of_parents: where labels are paths, the threshold of each level above them, from the top.
    """

    threshold: float
    precision: float | None = None
    confidence: float | None = None
    rows: int = 0
    coverage: float | None = None
    stale: bool = False
    of_parents: Sequence[float] = ()


class Expected(NamedTuple):
    """A `measure` on held-out rows, in percent. A class that had none of them has None."""

    measure: str
    overall: float
    by_class: Sequence[float | None]

    @classmethod
    def of(cls, measure: str, parts: np.ndarray, wholes: np.ndarray) -> Self:
        def percent(part: float, whole: float) -> float | None:
            return round(100 * float(part / whole), 1) if whole else None

        overall = percent(parts.sum(), wholes.sum()) or 0.0
        return cls(measure, overall, list(map(percent, parts, wholes)))

    @classmethod
    def f1(cls, given: np.ndarray, true: np.ndarray) -> Self:
        """Takes `[rows, classes]` twice."""
        return cls.of("F1", 2 * (given & true).sum(axis=0), given.sum(axis=0) + true.sum(axis=0))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Rule(abc.ABC):
    """It runs in NumPy, in a model and in its export alike. The classes are in order of name.

    Attributes:
      name: that of its kind of model.
      gives_sets: whether a row has any number of labels, all of which an answer lists.
      fitted_threshold: the one that holds while there is no `target`.
      held_out_rows: how many rows its curves were fitted on. With none, it never abstains.
      by_passage: whether its texts were so short that an e-mail is scored a passage at a time.
    """

    name: ClassVar[str]
    gives_sets: ClassVar[bool] = False
    lowest_useful_threshold: ClassVar[float] = 0.0
    fitted_threshold: float = 0.0
    held_out_rows: int = 0
    target: PrecisionTarget | None = None
    by_passage: bool = False
    expected: Expected | None = None

    @abc.abstractmethod
    def probabilities(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Gives `[n, classes]` twice: scores to rank by, and each class's chance of being right."""

    @abc.abstractmethod
    def parts(self) -> tuple[Json, Arrays]:
        """Gives the subclass's fields, under keys that never change."""

    @classmethod
    @abc.abstractmethod
    def fields(cls, values: Json, arrays: Arrays) -> dict[str, Any]:
        """Undoes `parts`."""

    def stored(self) -> tuple[Json, Arrays]:
        values, arrays = self.parts()
        target = self.target and self.target._asdict()
        shared = {"threshold": self.fitted_threshold, "rows": self.held_out_rows, "target": target}
        return {
            **values,
            **shared,
            "by_passage": self.by_passage,
            "expected": self.expected,
        }, arrays

    @classmethod
    def restored(cls, values: Json, arrays: Arrays) -> Self:
        target = values["target"] and PrecisionTarget(**values["target"])
        return cls(
            fitted_threshold=values["threshold"],
            held_out_rows=values["rows"],
            target=target and target._replace(of_parents=tuple(target.of_parents)),
            by_passage=values["by_passage"],
            expected=Expected(*values["expected"]) if values.get("expected") else None,
            **cls.fields(values, arrays),
        )

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def threshold(self) -> float:
        return self.target.threshold if self.target else self.fitted_threshold

    @property
    def knows_out_of_scope(self) -> bool:
        """Whether it has learnt from rows of no class."""
        return True

    @property
    def probes(self) -> np.ndarray | None:
        """Any weights on single tokens, which `Network.features` applies."""
        return None

    def points(self, features: np.ndarray) -> np.ndarray:
        """Places features where the model compares rows, at length one."""
        return unit(features)

    def doubts(self, probabilities: np.ndarray) -> np.ndarray:
        """Gives `[n]` numbers that are near 1 for a close call, and near 0 for a clear one."""
        best = -np.sort(-probabilities, axis=1)[:, :2]
        return best[:, 1:].sum(axis=1) / best[:, 0].clip(1e-30)

    def of_passages(self, values: np.ndarray) -> np.ndarray:
        """Gives a text's `[classes]` scores or chances from its passages', the best first."""
        return values[0]

    def thresholds_of_triples(self, relations: int) -> np.ndarray:
        """Gives each relation's usual threshold in extraction."""
        return np.full(relations, self.threshold)

    def threshold_for(self, options: AnswerOptions) -> float:
        if not options.abstain:
            return 0.0
        return self.threshold if options.threshold is None else options.threshold

    def answers(
        self,
        labels: Sequence[str],
        scores: np.ndarray,
        probabilities: np.ndarray,
        options: AnswerOptions,
    ) -> list[Answer]:
        """Gives the best class, unless its chance is under the threshold."""
        if options.top_k:
            ranked = np.argsort(-scores, axis=1, kind="stable")[:, : options.top_k]
        else:
            ranked = scores.argmax(axis=1)[:, None]
        shown = np.take_along_axis(probabilities, ranked, axis=1).astype(float).round(DIGITS)
        threshold = self.threshold_for(options)
        answers = []
        for columns, values in zip(ranked.tolist(), shown.tolist(), strict=True):
            label = None if values[0] < threshold else labels[columns[0]]
            answer = Answer(label=label, score=values[0])
            if options.top_k:
                both = zip(columns, values, strict=True)
                answer["top"] = [Scored(label=labels[c], score=value) for c, value in both]
            answers.append(answer)
        if not self.gives_sets:
            self._add_parents(answers, labels, probabilities, options)
        return answers

    def _add_parents(
        self,
        answers: Sequence[Answer],
        labels: Sequence[str],
        probabilities: np.ndarray,
        options: AnswerOptions,
    ) -> None:
        promised = self.target.of_parents if self.target and options.threshold is None else ()
        usual = max(self.threshold, _SURE) if options.threshold is None else options.threshold
        for number, level in enumerate(paths.levels(labels)):
            threshold = promised[number] if number < len(promised) else usual
            for answer, name, chance in zip(answers, *level.best(probabilities), strict=True):
                if answer["label"] is None and chance >= threshold:
                    answer["parent"] = Scored(label=name, score=float(chance))

    def no_answer(self, reason: str) -> Answer:
        return Answer(label=None, score=0.0, reason=reason)


def named(prefix: str, part: object, keys: Sequence[str]) -> dict[str, np.ndarray]:
    """Gives those of a part's arrays that it has, for `parts`."""
    arrays = {f"{prefix}{key}": getattr(part, key, None) for key in keys}
    return {key: np.asarray(array) for key, array in arrays.items() if array is not None}


def under(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
