"""The figures of `evaluate` and `diff`, from gold labels and answers. None is an abstention."""

import collections
from collections.abc import Collection, Iterable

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


def evaluation(rows: Iterable[tuple[str, Label]], taught: Collection[str]) -> Evaluation:
    """An abstention is wrong, and so is any answer to a row whose label was never taught."""
    answers: dict[str, collections.Counter[Label]] = collections.defaultdict(collections.Counter)
    given: collections.Counter[Label] = collections.Counter()
    for gold, answer in rows:
        answers[gold][answer] += 1
        given[answer] += 1

    def figures(label: str) -> ClassEvaluation:
        own = answers[label]
        count, correct = own.total(), own[label]
        mistakes = sorted((-n, other) for other, n in own.items() if other and other != label)
        return {
            "rows": count,
            "correct": correct,
            "abstained": own[None],
            "accuracy": _percent(correct, count),
            "precision": _percent(correct, given[label]),
            "f1": _percent(2 * correct, count + given[label]),
            "taught": label in taught,
            "mistaken_for": {other: -negated for negated, other in mistakes},
        }

    classes = {label: figures(label) for label in sorted(answers)}
    count, correct = given.total(), sum(entry["correct"] for entry in classes.values())
    untaught = sum(entry["rows"] for entry in classes.values() if not entry["taught"])
    return {
        "accuracy": _percent(correct, count),
        "rows": count,
        "correct": correct,
        "abstained": given[None],
        "accuracy_when_answered": _percent(correct, count - given[None]),
        "untaught_rows": untaught,
        "accuracy_on_taught": _percent(correct, count - untaught),
        "macro_f1": round(sum(entry["f1"] or 0 for entry in classes.values()) / len(classes), 2),
        "classes": classes,
        "not_checked": sorted(set(taught) - classes.keys()),
    }


def difference(
    rows: Iterable[tuple[Record, Label, Label]],
    versions: tuple[int, int],
    before: Collection[str],
    after: Collection[str],
) -> Difference:
    """Compares two versions' answers. `before` and `after` are the classes that each one knows."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    takers: dict[str, collections.Counter[Label]] = collections.defaultdict(collections.Counter)
    flipped: list[Flip] = []
    for record, old, new in rows:
        gold = record.label
        was, now = old == gold, new == gold
        counts[gold].update(rows=1, before=was + 0, after=now + 0, gained=(now > was) + 0)
        if was and not now:
            takers[gold][new] += 1
        if old != new:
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
            "status": _STATUS[label in before, label in after],
            "taken_by": [{"label": other, "rows": n} for other, n in takers[label].most_common()],
        }

    worst_first = sorted(counts, key=lambda label: (_change(counts[label])["change"], label))
    classes = {label: of_class(label) for label in worst_first}
    return {
        "before": versions[0],
        "after": versions[1],
        **_change(sum(counts.values(), collections.Counter())),
        "largest_drop": max(0.0, -classes[worst_first[0]]["change"]),
        "classes": classes,
        "not_checked": sorted({*before, *after} - counts.keys()),
        "flipped": flipped,
    }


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
