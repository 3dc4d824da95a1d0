"""The figures of `evaluate`, from judged rows. None is an abstention."""

import collections
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cl_jax.learner.fitting.precision import interval
from cl_jax.learner.quality import levels
from cl_jax.learner.quality.judged import JudgedRow
from cl_jax.learner.quality.results import ClassEvaluation, Evaluation

Label = str | None
_DIRECTED = re.compile(r"(.+)\((?:e1,e2|e2,e1)\)")


class Retrieval(NamedTuple):
    """Counts of rows, in which an out-of-scope row that is refused does not count.

    Attributes:
      hits: in-scope rows that got their label.
    """

    hits: int
    answered: int
    in_scope: int

    @property
    def precision(self) -> float:
        return percent(self.hits, self.answered) or 0.0

    @property
    def recall(self) -> float:
        return percent(self.hits, self.in_scope) or 0.0

    @property
    def f1(self) -> float:
        return percent(2 * self.hits, self.answered + self.in_scope) or 0.0


def evaluation(
    rows: Sequence[JudgedRow], taught: Collection[str], none_labels: Collection[str] = ()
) -> Evaluation:
    """An abstention is right on an out-of-scope row. Any answer is wrong on an untaught class.

    Accuracy and coverage count rows. The others count units, of which a row may have several.
    """
    answers_by_gold: dict[str, collections.Counter[Label]] = collections.defaultdict(
        collections.Counter
    )
    out_of_scope = set()
    for row in rows:
        for unit in (unit for unit in row.units if unit.gold or not unit.topic):
            answers_by_gold[unit.gold or row.name][unit.given] += 1
            out_of_scope.update([] if unit.gold else [row.name])
    given = collections.Counter(unit.given for row in rows for unit in row.units)
    classes = {
        gold: _of_class(None if gold in out_of_scope else gold, answers, given, taught)
        for gold, answers in sorted(answers_by_gold.items())
    }

    correct = sum(row.is_right for row in rows)
    answered = sum(row.is_answered for row in rows)
    untaught = sum(any(u.gold and u.gold not in taught for u in row.units) for row in rows)
    in_scope = [figures for gold, figures in classes.items() if gold not in out_of_scope]
    retrieval = Retrieval(
        hits=sum(figures["correct"] for figures in in_scope),
        answered=given.total() - given[None],
        in_scope=sum(figures["rows"] for figures in in_scope),
    )
    result: Evaluation = {
        "accuracy": percent(correct, len(rows)),
        "rows": len(rows),
        "correct": correct,
        "abstained": len(rows) - answered,
        "coverage": percent(answered, len(rows)) or 0.0,
        "coverage_interval": percent_interval(answered, len(rows)),
        "precision": retrieval.precision,
        "precision_interval": percent_interval(retrieval.hits, retrieval.answered),
        "untaught_rows": untaught,
        "accuracy_on_taught": percent(correct, len(rows) - untaught),
        "macro_f1": round(sum(c["f1"] or 0 for c in in_scope) / max(len(in_scope), 1), 2),
        "classes": classes,
        "not_checked": sorted(set(taught) - classes.keys()),
    }
    if any(row.record.labels is not None for row in rows):
        result["micro_f1"] = retrieval.f1
    has_out_of_scope = none_labels or "micro_f1" in result or any(r.record.annotated for r in rows)
    if has_out_of_scope:
        result["recall"] = retrieval.recall
        result["f1"] = retrieval.f1
    if "micro_f1" not in result and (by_level := levels.figures(rows, sorted(taught))):
        result["levels"] = by_level
    if (official := _semeval_f1(answers_by_gold)) is not None:
        result["semeval_f1"] = official
    return result


def _of_class(
    right_answer: Label,
    answers: collections.Counter[Label],
    given: collections.Counter[Label],
    taught: Collection[str],
) -> ClassEvaluation:
    rows = answers.total()
    correct = answers[right_answer]
    mistakes = [(label, n) for label, n in answers.items() if label and label != right_answer]
    return {
        "rows": rows,
        "correct": correct,
        "abstained": answers[None],
        "accuracy": percent(correct, rows),
        "precision": percent(correct, given[right_answer]),
        "f1": percent(2 * correct, rows + given[right_answer]),
        "taught": right_answer is None or right_answer in taught,
        "mistaken_for": dict(sorted(mistakes, key=lambda mistake: (-mistake[1], mistake[0]))),
    }


def _semeval_f1(answers_by_gold: Mapping[str, collections.Counter[Label]]) -> float | None:
    """Gives the task's official score: the mean F1 of its relations, with direction right."""
    matches = [_DIRECTED.fullmatch(gold) for gold in answers_by_gold if gold != "Other"]
    if not (matches and all(matches)):
        return None
    scores = []
    for relation in {match[1] for match in matches if match}:
        directions = f"{relation}(e1,e2)", f"{relation}(e2,e1)"
        present = [gold for gold in directions if gold in answers_by_gold]
        hits = sum(answers_by_gold[gold][gold] for gold in present)
        rows = sum(answers_by_gold[gold].total() for gold in present)
        given = sum(answers[label] for answers in answers_by_gold.values() for label in directions)
        scores.append(2 * hits / (rows + given))
    return round(100 * math.fsum(scores) / len(scores), 2)


def percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 2) if whole else None


def percent_interval(part: int, whole: int) -> list[float]:
    """Gives the exact 95% interval."""
    return [round(100 * end, 2) for end in interval(part, whole)]
