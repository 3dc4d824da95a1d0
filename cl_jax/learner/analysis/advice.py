"""The rows that `audit` and `suggest` hand to a person, and their table."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from cl_jax.data import writing
from cl_jax.data.readers import ReadOptions, Record, Source
from cl_jax.learner import history
from cl_jax.learner.results import Advice
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.records import columns
from cl_jax.storage.version import Version

GUESSES = 3
_COLUMNS = "text", "label", "suggested", "score", "second_guess", "third_guess"
AUDIT_NOTES = {
    "label": "The label that the row is taught under. Correct it if it is wrong.",
    "suggested": "The class that the row goes to when it is left out of teaching.",
    "score": "How far the suggested class leads the taught one. It is a margin, not a "
    "probability, and can be above 1. Larger means more doubtful.",
}
SUGGEST_NOTES = {
    "label": "Fill this in. A row that you leave empty is skipped.",
    "suggested": "The model's best guess.",
    "score": "The estimated chance, from 0 to 1, that the best guess is right.",
}


class Advised(NamedTuple):
    record: Record
    advice: Advice


def of(record: Record, label: str | None, guesses: Sequence[str], score: float) -> Advised:
    advice = Advice(
        text=record.marked(),
        label=label,
        suggested=guesses[0],
        score=round(float(score), DIGITS),
        other_guesses=list(guesses[1:]),
    )
    return Advised(record, advice if record.id is None else Advice({"id": record.id, **advice}))


def written(
    rows: Iterable[Advised],
    output: writing.Target | None,
    data: Source | None,
    version: Version,
    notes: dict[str, str],
) -> list[Advice]:
    """`rows` need not be worked out until `output` has been checked."""
    if output is None:
        return [advice for _, advice in rows]
    layout = writing.Layout(
        choices={"label": history.label_choices(version)},
        only_choices=version.classes.closed and not version.settings.several_labels,
        notes=notes,
        leading=["id", *_COLUMNS],
    )
    listed = []
    with writing.table(output, _COLUMNS, data, layout) as add:
        for record, advice in rows:
            others = [*advice["other_guesses"], None, None][: GUESSES - 1]
            ours = [advice["text"], advice["label"], advice["suggested"], advice["score"], *others]
            add(_input_cells(record, advice), ours)
            listed.append(advice)
    return listed


def _input_cells(record: Record, advice: Advice) -> list[tuple[str, Any]]:
    """Keeps the user's columns, under names that leave `text` and `label` to be read back."""
    cells: list[tuple[str, Any]] = [("id", advice["id"])] if "id" in advice else []
    for name, cell in record.cells():
        roles = columns.candidates([name], ReadOptions()).keys() - {"head_type", "tail_type"}
        is_our_text = columns.fold(name) == "text" and cell == advice["text"]
        if is_our_text or (roles == {"id"} and "id" in advice):
            continue
        is_rival = "label" in roles or columns.fold(name) == "text" or (roles and record.entities)
        cells.append((f"input_{name}" if is_rival else name, cell))
    return cells
