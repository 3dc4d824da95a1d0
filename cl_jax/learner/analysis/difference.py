"""The figures of `diff`: two versions' answers to the same labelled rows."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Sequence

from cl_jax.learner.analysis.evaluation import NO_RELATION, Label, Retrieval
from cl_jax.learner.results import Change, ClassChange, Difference, Flip
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.record import Record
from cl_jax.storage.version import Version

_STATUS = {
    (True, True): "kept",
    (False, True): "added",
    (True, False): "removed",
    (False, False): "untaught",
}


def successors(old: Version, new: Version) -> dict[str, str]:
    """Gives the later name of each class that was renamed or merged between two versions.

    A class went where all its rows went. That holds across pruned versions, and for formats that
    stored no former names. Failing that, it went to the class that has its name as a former one.
    """
    labels_now = collections.defaultdict(set)
    for digest, label in new.taught.labelled:
        labels_now[digest].add(new.classes.by_id[label].name)
    holders: dict[str, set[str]] = {}
    for digest, label in old.taught.labelled:
        if digest in labels_now:
            name = old.classes.by_id[label].name
            holders[name] = holders.get(name, labels_now[digest]) & labels_now[digest]
    moved = {
        name: new.classes.renamed[name] for name in old.classes.by_name.keys() & new.classes.renamed
    }
    old_labels = collections.Counter(digest for digest, _ in old.taught.labelled)
    # A forgotten class's texts may live on under a second label that they always had.
    has_rows_alone = {
        old.classes.by_id[label].name
        for digest, label in old.taught.labelled
        if old_labels[digest] == 1 and digest in labels_now
    }
    for name in has_rows_alone:
        if len(holders[name]) == 1 and name not in holders[name]:
            (moved[name],) = holders[name]
    return moved


@dataclasses.dataclass
class _Tally:
    rows: int = 0
    right_before: int = 0
    right_after: int = 0
    mended: int = 0
    taken_by: collections.Counter[Label] = dataclasses.field(default_factory=collections.Counter)

    def add(self, was_right: bool, is_right: bool, answer: Label) -> None:
        self.rows += 1
        self.right_before += was_right
        self.right_after += is_right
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
        }


def difference(
    rows: Iterable[tuple[Record, Label, Label]],
    numbers: tuple[int, int],
    classes_before: Collection[str],
    classes_after: Collection[str],
    none_labels: Collection[str] = (),
) -> Difference:
    """Takes each row with both answers. All labels are under the later version's names."""
    out_of_scope = {*none_labels, NO_RELATION}
    has_out_of_scope = bool(none_labels)
    overall = _Tally()
    tallies: dict[str, _Tally] = collections.defaultdict(_Tally)
    flipped: list[Flip] = []
    golds: list[str] = []
    answers: tuple[list[Label], list[Label]] = [], []
    for record, before, after in rows:
        gold = record.label or NO_RELATION
        has_out_of_scope |= record.annotated
        right_answers = {gold, None} if gold in out_of_scope else {gold}
        was_right = before in right_answers
        is_right = after in right_answers
        for tally in (overall, tallies[gold]):
            tally.add(was_right, is_right, after)
        if before != after and not (was_right and is_right):
            flipped.append(_flip(record, gold, before, after, was_right, is_right))
        golds.append(gold)
        answers[0].append(before)
        answers[1].append(after)

    if not overall.rows:
        raise UserError("These documents have no pair of entities to compare on.")

    def of_class(label: str) -> ClassChange:
        status = _STATUS[label in classes_before, label in classes_after]
        takers = tallies[label].taken_by.most_common()
        return {
            **tallies[label].change(),
            "status": "kept" if label in out_of_scope else status,
            "taken_by": [{"label": taker, "rows": count} for taker, count in takers],
        }

    worst_first = sorted(tallies, key=lambda label: (tallies[label].change()["change"], label))
    classes = {label: of_class(label) for label in worst_first}
    first, second = (_retrieval(golds, given, out_of_scope) for given in answers)
    result: Difference = {
        "before": numbers[0],
        "after": numbers[1],
        **overall.change(),
        "largest_drop": max(0.0, -classes[worst_first[0]]["change"]),
        "coverage_before": round(100 * first.answered / overall.rows, 2),
        "coverage_after": round(100 * second.answered / overall.rows, 2),
        "precision_before": first.precision,
        "precision_after": second.precision,
        "renamed": {},
        "classes": classes,
        "not_checked": sorted({*classes_before, *classes_after} - tallies.keys()),
        "flipped": flipped,
    }
    if has_out_of_scope:
        result["recall_before"] = first.recall
        result["recall_after"] = second.recall
        result["f1_before"] = first.f1
        result["f1_after"] = second.f1
    return result


def _flip(
    record: Record, gold: str, before: Label, after: Label, was_right: bool, is_right: bool
) -> Flip:
    return {
        "origin": record.origin,
        "text": record.text,
        "label": gold,
        "before": before,
        "after": after,
        "change": "broke" if was_right else "mended" if is_right else "still wrong",
    }


def _retrieval(golds: Sequence[str], answers: Sequence[Label], out_of_scope: set[str]) -> Retrieval:
    in_scope = [
        (g, answer) for g, answer in zip(golds, answers, strict=True) if g not in out_of_scope
    ]
    return Retrieval(
        hits=sum(gold == answer for gold, answer in in_scope),
        answered=sum(answer is not None and answer not in out_of_scope for answer in answers),
        in_scope=len(in_scope),
    )
