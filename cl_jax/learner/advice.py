"""`audit` and `suggest`: the rows that they hand to a person, and their table."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cl_jax.data import readers
from cl_jax.data.readers import Source
from cl_jax.learner import history, inputs, writing
from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.quality import audit as auditing
from cl_jax.learner.quality import suggestion
from cl_jax.learner.quality.results import Advice
from cl_jax.learner.storage.version import Settings, Version
from cl_jax.runtime import passages
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.records import columns
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.record import Record

_COLUMNS = "text", "label", "suggested", "score", "second_guess", "third_guess"
_AUDIT_NOTES = {
    "label": "The label that the row is taught under. Correct it if it is wrong.",
    "suggested": "The class that the row goes to when it is left out of teaching.",
    "score": "How far the suggested class leads the taught one. It is a margin, not a "
    "probability, and can be above 1. Larger means more doubtful.",
}
_SUGGEST_NOTES = {
    "label": "Fill this in. A row that you leave empty is skipped.",
    "suggested": "The model's best guess.",
    "score": "The estimated chance, from 0 to 1, that the best guess is right.",
}


class Advised(NamedTuple):
    record: Record
    advice: Advice


def audit(
    folder: ModelFolder, data: Source | None, output: writing.Target | None, options: ReadOptions
) -> list[Advice]:
    version = folder.version()

    def rows() -> Iterator[Advised]:
        taught = _taught_records(version, data, options)
        for doubt in auditing.doubts(version, folder.encoder(version.settings), taught):
            yield _advised(*doubt)

    return _written(rows(), output, data, version, _AUDIT_NOTES)


def suggest(
    folder: ModelFolder,
    data: Source,
    count: int,
    output: writing.Target | None,
    options: ReadOptions,
) -> list[Advice]:
    if count < 1:
        raise UserError(f"count must be at least 1, not {count}.")
    pipeline = folder.pipeline()
    pipeline.require_classes()
    version = pipeline.version

    def rows() -> Iterator[Advised]:
        given = inputs.unlabelled(data, options, version, pairs_of_documents=True)
        new = {d: r for r in given if r.text and (d := r.digest()) not in version.table}
        records = list(
            {passages.group(new[d], pipeline.boilerplate): new[d] for d in sorted(new)}.values()
        )
        if len(records) < count:
            warn(f"Rows in {readers.describe(data)} that are not yet taught: {len(records)}.")
        for record, guesses, score in (
            suggestion.suggest(pipeline, records, count) if records else ()
        ):
            yield _advised(record, None, guesses, score)

    return _written(rows(), output, data, version, _SUGGEST_NOTES)


def _taught_records(
    version: Version, data: Source | None, options: ReadOptions
) -> dict[bytes, Record]:
    """Gives the kept rows, or those of the given ones that are taught."""
    if data is None:
        if not version.settings.keeps_rows:
            raise UserError(
                f"audit needs the taught texts. {inputs.NOT_KEPT}, or name the taught file."
            )
        if not version.table.members:
            raise UserError("The model has no rows to audit yet.")
        return {record.digest(): record for _, record in version.table.records()}
    records = inputs.taught_texts(data, options, version).records
    given = {record.digest(): record for record in records}
    taught = {digest: record for digest, record in given.items() if digest in version.table}
    if not taught:
        raise UserError("None of these rows was taught. `cl-jax evaluate` scores other rows.")
    if untaught := sum(d not in taught and not record.annotated for d, record in given.items()):
        warn(f"Rows that were never taught, and are left out: {untaught:,}.")
    return taught


def _advised(record: Record, label: str | None, guesses: Sequence[str], score: float) -> Advised:
    advice = Advice(
        text=record.marked(),
        label=label,
        suggested=guesses[0],
        score=round(float(score), DIGITS),
        other_guesses=list(guesses[1:]),
    )
    return Advised(record, advice if record.id is None else Advice({"id": record.id, **advice}))


def _written(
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
        only_choices=version.classes.closed and not version.rule.gives_sets,
        notes=notes,
        leading=["id", *_COLUMNS],
    )
    listed = []
    with writing.table(output, _COLUMNS, data, layout) as add:
        for record, advice in rows:
            others = [*advice["other_guesses"], None, None][:2]
            ours = [advice["text"], advice["label"], advice["suggested"], advice["score"], *others]
            add(_input_cells(record, advice, version.settings), ours)
            listed.append(advice)
    return listed


def _input_cells(record: Record, advice: Advice, settings: Settings) -> list[tuple[str, Any]]:
    """Keeps the user's columns, under names that leave `text` and `label` to be read back."""
    cells: list[tuple[str, Any]] = [("id", advice["id"])] if "id" in advice else []
    for name, cell in record.cells():
        roles = columns.candidates([name], ReadOptions()).keys() - {"head_type", "tail_type"}
        is_our_text = columns.fold(name) == "text" and cell == advice["text"]
        if is_our_text or (roles == {"id"} and "id" in advice):
            continue
        read_back = "text", *map(columns.fold, settings.label_columns)
        is_rival = (
            "label" in roles or columns.fold(name) in read_back or (roles and record.entities)
        )
        cells.append((f"input_{name}" if is_rival else name, cell))
    return cells
