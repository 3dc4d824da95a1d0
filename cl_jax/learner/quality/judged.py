"""The one stream that every figure is made from: labelled rows, each with its answer judged."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from cl_jax.learner import kinds
from cl_jax.learner.kinds.kind import Judged
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.answers import Answer
from cl_jax.runtime.records.record import Record

# What the figures call a row that has no label, such as a document's unrelated pair.
NO_RELATION = "(no relation)"


class JudgedRow(NamedTuple):
    """All labels are under their present names.

    Attributes:
      name: what the figures call the row's label, even if that stands for none.
      best: the label that scores highest, even if the model abstains, and `score` is its score.
      has_it: whether the row has that label.
      parent: the answer's.
    """

    record: Record
    units: list[Judged]
    name: str
    best: str | None = None
    score: float = 0.0
    has_it: bool = False
    parent: str | None = None

    @property
    def is_right(self) -> bool:
        return all(unit.gold == unit.given for unit in self.units)

    @property
    def is_answered(self) -> bool:
        return any(unit.given for unit in self.units)


class Judge(NamedTuple):
    """Judges one version's answers.

    Attributes:
      gold_names, answer_names: the present name of any label of a row, and of an answer.
    """

    version: Version
    gold_names: Mapping[str, str]
    answer_names: Mapping[str, str]
    none_labels: Collection[str]

    @classmethod
    def of(cls, version: Version) -> "Judge":
        return cls(version, version.classes.renamed, {}, version.settings.none_labels)

    def __call__(self, record: Record, answer: Answer) -> JudgedRow:
        """The answer must have `top`."""
        labels = record.labels if record.labels is not None else [record.label]
        named = [self.gold_names.get(label, label) for label in labels if label]
        gold = [label for label in named if label not in self.none_labels]
        answer = self._renamed(answer)
        units = kinds.of(self.version.settings).judge(record, gold, answer)
        best = next((guess["label"] for guess in answer["top"]), None)
        name = next(iter(named), NO_RELATION)
        parent = answer["parent"]["label"] if "parent" in answer else None
        return JudgedRow(record, units, name, best, answer["score"], best in gold, parent)

    def _renamed(self, answer: Answer) -> Answer:
        def present(label: str) -> str:
            return self.answer_names.get(label, label)

        renamed, label = answer.copy(), answer["label"] and present(answer["label"])
        renamed["label"] = None if label in self.none_labels else label
        renamed["top"] = [{**guess, "label": present(guess["label"])} for guess in answer["top"]]
        if "labels" in answer:
            renamed["labels"] = [
                {**scored, "label": present(scored["label"])} for scored in answer["labels"]
            ]
        return renamed
