"""The figures of `evaluate` and `diff`, from gold labels and answers. None is an abstention."""

import collections
import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import TypedDict

import numpy as np

from cl_jax.data.readers import Record
from cl_jax.learner.results import (
    Change,
    ClassChange,
    ClassEvaluation,
    Difference,
    Evaluation,
    Flip,
)

Label = str | None
# What the figures call a document's pairs that have no relation.
UNLISTED = "(no relation)"
_DIRECTED = re.compile(r"(.+)\((?:e1,e2|e2,e1)\)")


class Retrieval(TypedDict):
    precision: float
    recall: float
    f1: float


def evaluation(
    rows: Iterable[tuple[Record, Label]], taught: Collection[str], marks: Collection[str] = ()
) -> Evaluation:
    """An abstention is right on a row of none: one with a label among the `marks`, or with none.

    Any answer is wrong on a row whose label was never taught.
    """
    answers: dict[str, collections.Counter[Label]] = collections.defaultdict(collections.Counter)
    given: collections.Counter[Label] = collections.Counter()
    with_none, nones = bool(marks), {*marks, UNLISTED}
    for record, answer in rows:
        answers[record.label or UNLISTED][answer] += 1
        given[answer] += 1
        with_none |= record.annotated

    def figures(label: str) -> ClassEvaluation:
        own = answers[label]
        count, correct = own.total(), own[right := None if label in nones else label]
        mistakes = sorted((-n, other) for other, n in own.items() if other and other != label)
        return {
            "rows": count,
            "correct": correct,
            "abstained": own[None],
            "accuracy": _percent(correct, count),
            "precision": _percent(correct, given[right]),
            "f1": _percent(2 * correct, count + given[right]),
            "taught": label in taught or label in nones,
            "mistaken_for": {other: -negated for negated, other in mistakes},
        }

    classes = {label: figures(label) for label in sorted(answers)}
    count, correct = given.total(), sum(entry["correct"] for entry in classes.values())
    untaught = sum(entry["rows"] for entry in classes.values() if not entry["taught"])
    real = [own for label, own in classes.items() if label not in nones]
    hits = sum(own["correct"] for own in real)
    found: Evaluation = {
        "accuracy": _percent(correct, count),
        "rows": count,
        "correct": correct,
        "abstained": given[None],
        "accuracy_when_answered": _percent(hits, count - given[None]),
        "untaught_rows": untaught,
        "accuracy_on_taught": _percent(correct, count - untaught),
        "macro_f1": round(sum(own["f1"] or 0 for own in real) / max(len(real), 1), 2),
        "classes": classes,
        "not_checked": sorted(set(taught) - classes.keys()),
    }
    if with_none:
        own = _retrieval(hits, count - given[None], sum(own["rows"] for own in real))
        found["precision"], found["recall"], found["f1"] = (
            own["precision"],
            own["recall"],
            own["f1"],
        )
    if (official := _semeval_f1(answers)) is not None:
        found["semeval_f1"] = official
    return found


def _retrieval(hits: int, answered: int, real: int) -> Retrieval:
    shares = _percent(hits, answered), _percent(hits, real), _percent(2 * hits, answered + real)
    return {"precision": shares[0] or 0.0, "recall": shares[1] or 0.0, "f1": shares[2] or 0.0}


def _semeval_f1(answers: Mapping[str, collections.Counter[Label]]) -> float | None:
    """The task's official score: the mean F1 of its relations, where direction must be right."""
    names = {label: _DIRECTED.fullmatch(label) for label in answers if label != "Other"}
    if not (names and all(names.values())):
        return None
    scores = []
    for name in {found[1] for found in names.values() if found}:
        both = f"{name}(e1,e2)", f"{name}(e2,e1)"
        hits = sum(answers[label][label] for label in both if label in answers)
        real = sum(answers[label].total() for label in both if label in answers)
        scores.append(2 * hits / (real + sum(own[x] for own in answers.values() for x in both)))
    return round(100 * math.fsum(scores) / len(scores), 2)


def difference(
    rows: Iterable[tuple[Record, Label, Label]],
    versions: tuple[int, int],
    before: Collection[str],
    after: Collection[str],
    marks: Collection[str] = (),
) -> Difference:
    """Compares two versions' answers. `before` and `after` are the classes that each one knows."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    takers: dict[str, collections.Counter[Label]] = collections.defaultdict(collections.Counter)
    flipped: list[Flip] = []
    with_none, nones, totals = bool(marks), {*marks, UNLISTED}, np.zeros((2, 3), int)
    for record, old, new in rows:
        gold, with_none = record.label or UNLISTED, with_none or record.annotated
        was, now = (answer == gold or (answer is None and gold in nones) for answer in (old, new))
        for own, answer, right in zip(totals, (old, new), (was, now), strict=True):
            own += (
                right and gold not in nones,
                answer is not None and answer not in nones,
                gold not in nones,
            )
        counts[gold].update(rows=1, before=was + 0, after=now + 0, gained=(now > was) + 0)
        if was and not now:
            takers[gold][new] += 1
        if old != new and not (was and now):
            flipped.append(
                {
                    "origin": record.origin,
                    "text": record.text,
                    "label": gold,
                    "before": old,
                    "after": new,
                    "change": "broke" if was else "mended" if now else "still wrong",
                }
            )

    def of_class(label: str) -> ClassChange:
        return {
            **_change(counts[label]),
            "status": "kept" if label in nones else _STATUS[label in before, label in after],
            "taken_by": [{"label": other, "rows": n} for other, n in takers[label].most_common()],
        }

    worst_first = sorted(counts, key=lambda label: (_change(counts[label])["change"], label))
    classes = {label: of_class(label) for label in worst_first}
    found: Difference = {
        "before": versions[0],
        "after": versions[1],
        **_change(sum(counts.values(), collections.Counter())),
        "largest_drop": max(0.0, -classes[worst_first[0]]["change"]),
        "classes": classes,
        "not_checked": sorted({*before, *after} - counts.keys()),
        "flipped": flipped,
    }
    if with_none:
        first, second = (_retrieval(*own) for own in totals.tolist())
        found["precision_before"], found["precision_after"] = (
            first["precision"],
            second["precision"],
        )
        found["recall_before"], found["recall_after"] = first["recall"], second["recall"]
        found["f1_before"], found["f1_after"] = first["f1"], second["f1"]
    return found


def _change(tally: collections.Counter[str]) -> Change:
    count, old, new = tally["rows"], tally["before"], tally["after"]
    return {
        "rows": count,
        "correct_before": old,
        "correct_after": new,
        "accuracy_before": round(100 * old / count, 2),
        "accuracy_after": round(100 * new / count, 2),
        "change": round(100 * (new - old) / count, 2),
        "broke": old - new + tally["gained"],
        "mended": tally["gained"],
    }


_STATUS = {
    (True, True): "kept",
    (False, True): "added",
    (True, False): "removed",
    (False, False): "untaught",
}


def _percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 2) if whole else None
