"""The figures of `diff`: two versions' answers to the same labelled rows."""

import collections
import dataclasses
from collections.abc import Collection, Iterator, Sequence

from cl_jax.learner.fitting import precision
from cl_jax.learner.kinds.kind import Judged
from cl_jax.learner.quality.evaluation import Label, evaluation
from cl_jax.learner.quality.judged import NO_RELATION, JudgedRow
from cl_jax.learner.quality.results import Change, ClassChange, Difference, Flip
from cl_jax.learner.storage.classes import ClassTable
from cl_jax.runtime.errors import UserError

# A drop counts as sure from this confidence, in percent. Four rows of four reach it.
SURE = 90.0
_STATUS = {
    (True, True): "kept",
    (False, True): "added",
    (True, False): "removed",
    (False, False): "untaught",
}


def successors(old: ClassTable, new: ClassTable) -> dict[str, str]:
    """Gives the later name of each class that was renamed or merged between two versions."""
    return {
        former: entry.name
        for entry in new.entries
        for former in entry.former_names
        if former in old and (former not in new or old.by_name[former].id == entry.id)
    }


@dataclasses.dataclass
class _Tally:
    rows: int = 0
    right_before: int = 0
    right_after: int = 0
    mended: int = 0
    taken_by: collections.Counter[Label] = dataclasses.field(default_factory=collections.Counter)

    def add(self, was_right: bool, is_right: bool, answer: Label, counts: bool = True) -> None:
        """A label that is wrongly given to a row breaks or mends that row, but is not its own."""
        self.rows += counts
        self.right_before += counts and was_right
        self.right_after += counts and is_right
        self.mended += is_right and not was_right
        if was_right and not is_right:
            self.taken_by[answer] += 1

    def change(self) -> Change:
        return {
            "rows": self.rows,
            "correct_before": self.right_before,
            "correct_after": self.right_after,
            "accuracy_before": round(100 * self.right_before / self.rows, 2),
            "accuracy_after": round(100 * self.right_after / self.rows, 2),
            "change": round(100 * (self.right_after - self.right_before) / self.rows, 2),
            "broke": self.taken_by.total(),
            "mended": self.mended,
            "confidence": precision.confidence_of_drop(self.taken_by.total(), self.mended),
        }


def difference(
    rows: Sequence[tuple[JudgedRow, JudgedRow]],
    numbers: tuple[int, int],
    classes: tuple[Collection[str], Collection[str]],
    none_labels: Collection[str],
) -> Difference:
    """Where a row has several labels, a label's `change` is in points of its F1.

    Args:
      classes: those of each version, under the later one's names.
    """
    if not rows:
        raise UserError("These documents have no pair of entities to compare on.")
    before, after = (
        evaluation([pair[side] for pair in rows], classes[side], none_labels) for side in (0, 1)
    )
    overall = _Tally()
    tallies: dict[str, _Tally] = collections.defaultdict(_Tally)
    flipped: list[Flip] = []
    for first, second in rows:
        overall.add(first.is_right, second.is_right, None)
        for old, new in _aligned(first, second):
            name = new.topic or second.name
            was_right, is_right = old.gold == old.given, new.gold == new.given
            tallies[name].add(was_right, is_right, new.given, bool(new.gold or not new.topic))
            if old.given != new.given:
                flipped.append(_flip(second, name, old, new))

    def of_class(name: str) -> ClassChange:
        status = _STATUS[name in classes[0], name in classes[1]]
        takers = tallies[name].taken_by.most_common()
        line: ClassChange = {
            **tallies[name].change(),
            "status": "kept"
            if after["classes"][name]["taught"] and status == "untaught"
            else status,
            "taken_by": [{"label": taker, "rows": count} for taker, count in takers],
        }
        if "micro_f1" in after:
            line["f1_before"] = before["classes"][name]["f1"] or 0.0
            line["f1_after"] = after["classes"][name]["f1"] or 0.0
            line["change"] = round(line["f1_after"] - line["f1_before"], 2)
        return line

    lines = sorted(
        ((name, of_class(name)) for name in after["classes"]),
        key=lambda item: (item[1]["change"], item[0]),
    )
    result: Difference = {
        "before": numbers[0],
        "after": numbers[1],
        **overall.change(),
        "largest_drop": 0.0,
        "largest_sure_drop": 0.0,
        "coverage_before": before["coverage"],
        "coverage_after": after["coverage"],
        "precision_before": before["precision"],
        "precision_after": after["precision"],
        "renamed": {},
        "classes": dict(lines),
        "not_checked": sorted({*classes[0], *classes[1]} - after["classes"].keys()),
        "flipped": flipped,
    }
    if "levels" in before and "levels" in after:
        result["levels_before"], result["levels_after"] = before["levels"], after["levels"]
    if "f1" in after:
        result["recall_before"], result["recall_after"] = before["recall"], after["recall"]
        result["f1_before"], result["f1_after"] = before["f1"], after["f1"]
    if "micro_f1" in after:
        result["micro_f1_before"], result["micro_f1_after"] = before["f1"], after["f1"]
        result["macro_f1_before"], result["macro_f1_after"] = before["macro_f1"], after["macro_f1"]
    return result


def with_drops(result: Difference) -> Difference:
    """Finds the largest drops, among classes and any entity types."""
    lines = [*result["classes"].values(), *result.get("entity_types", {}).values()]
    drops = [(-line["change"], line["confidence"]) for line in lines]
    result["largest_drop"] = max([0.0, *(drop for drop, _ in drops)])
    result["largest_sure_drop"] = max([0.0, *(drop for drop, sure in drops if sure >= SURE)])
    return result


def _aligned(first: JudgedRow, second: JudgedRow) -> Iterator[tuple[Judged, Judged]]:
    old, new = ({unit.topic: unit for unit in row.units} for row in (first, second))
    for topic in sorted(old.keys() | new.keys()):
        absent = Judged(None, None, 0.0, topic)
        yield old.get(topic, absent), new.get(topic, absent)


def _flip(row: JudgedRow, name: str, old: Judged, new: Judged) -> Flip:
    was_right, is_right = old.gold == old.given, new.gold == new.given
    return {
        "origin": row.record.origin,
        "text": row.record.text,
        "label": name if new.gold or not new.topic else NO_RELATION,
        "before": old.given,
        "after": new.given,
        "change": "broke" if was_right else "mended" if is_right else "still wrong",
    }
