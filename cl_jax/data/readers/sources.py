"""From a path, standard input or Python objects to `Record`s or `Document`s."""

import dataclasses
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cl_jax.data.readers import annotated, brat, label_columns, lines, objects, plausibility
from cl_jax.data.readers.events import BadRow, Event, Format, Notice, skipped
from cl_jax.data.readers.formats import Opener
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.records import columns, documents, labels, parsing, sentences
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.documents import Document
from cl_jax.runtime.records.parsing import Parsed
from cl_jax.runtime.records.record import Record

Source = str | os.PathLike[str] | Iterable[Any]
_HALF_CHARACTER = Notice(
    "text holds half of a character, which is replaced",
    "texts hold half of a character, which is replaced",
)


@dataclasses.dataclass
class Reading:
    """How a source was read: its format, its first row's columns, and its annotated documents."""

    format: str = ""
    columns: dict[str, str] = dataclasses.field(default_factory=dict)
    documents: list[Document] = dataclasses.field(default_factory=list)


class _Tally:
    """Counts notices, so that each kind gets one warning at the end."""

    def __init__(self) -> None:
        self._counts: dict[Notice, tuple[str, int]] = {}

    def add(self, origin: str, notice: Notice) -> None:
        first_origin, count = self._counts.get(notice, (origin, 0))
        self._counts[notice] = first_origin, count + 1

    def warn(self) -> None:
        for notice, (origin, count) in self._counts.items():
            warn(f"{count:,} {notice.one if count == 1 else notice.many}; see {origin}.")


def describe(source: Source) -> str:
    if not isinstance(source, str | os.PathLike):
        return "the records"
    return "standard input" if source == "-" else os.fspath(source)


def read(
    source: Source,
    options: ReadOptions,
    labelled: bool,
    reading: Reading | None = None,
    pairs: bool = False,
    known_labels: Collection[str] = (),
) -> Iterator[Record]:
    """Yields each row as it is read, and fills in `reading`. All are texts, or all entity pairs.

    Where labels are not asked for, a row with no text is no fault: its `text` is empty. An
    annotated document is then one row, unless `pairs` asks for its entity pairs.
    """
    keeps_documents = reading is not None
    reading = reading or Reading()
    tally = _Tally()
    check = plausibility.Check(options, labelled, known_labels)
    found = _rows(source, options, labelled, pairs, reading, tally)
    if labelled and options.several_labels:
        found = label_columns.gathered(found, options)
    if keeps_documents:
        found = _noting_documents(found, reading)
    is_first = True
    for record, spelling, mended in _parsed(found, options, labelled, tally):
        if mended:
            tally.add(record.origin, _HALF_CHARACTER)
        if is_first and record.text:
            reading.columns = {} if record.annotated else _columns(record, options, labelled)
            is_first = False
        check.see(record, spelling)
        yield record
    tally.warn()
    check.finish()


def read_documents(source: Source, options: ReadOptions) -> Iterator[Document]:
    """A row is a document. So is a whole text file, unless a format is named."""
    if isinstance(source, str | os.PathLike) and not options.format:
        path = Path(os.path.expanduser(source))
        is_prose = (
            path.suffix.lower() in (".txt", ".md", ".rst", ".html", ".htm") and path.is_file()
        )
        if is_prose and not brat.files_beside(path):
            yield Document(lines.whole(path, options.encoding), describe(source))
            return
    for origin, row in rows(source, options):
        if isinstance(row, Document):
            yield row
        else:
            fields = row if isinstance(row, Mapping) else {options.text_key: row}
            yield documents.parse(origin, fields, options)


def rows(source: Source, options: ReadOptions) -> Iterator[Event]:
    """Yields each row's origin and fields, unchecked."""
    tally = _Tally()
    for origin, row in _rows(source, options, False, True, Reading(), tally):
        if type(row) is BadRow:
            raise UserError(f"{origin}: {row.cause}.")
        yield origin, row
    tally.warn()


def unlabelled(path: str, pairs: bool) -> list[Record]:
    """Reads a whole corpus, which must hold entity `pairs`, or else plain texts."""
    records = [record for record in read(path, ReadOptions(), labelled=False) if record.text]
    if not records or bool(records[0].entities) != pairs:
        raise UserError(f"{path} must hold {'entity pairs' if pairs else 'plain texts'}.")
    return records


def _noting_documents(found: Iterator[Event], reading: Reading) -> Iterator[Event]:
    for origin, row in found:
        if type(row) is Document:
            reading.documents.append(row)
        yield origin, row


def _parsed(
    found: Iterator[Event], options: ReadOptions, labelled: bool, tally: _Tally
) -> Iterator[Parsed]:
    first_skipped = None
    any_parsed = False
    for origin, row in found:
        if type(row) is Document:
            any_parsed = True
            yield from (Parsed(record, record.label) for record in sentences.records(row))
            continue
        try:
            if type(row) is BadRow:
                raise ValueError(row.cause)
            parsed = parsing.parse(origin, row, options, labelled)
        except (labels.NoLabel, parsing.NoText) as error:
            first_skipped = first_skipped or f"{origin}: {error}."
            lacking = "a label" if isinstance(error, labels.NoLabel) else "a text"
            tally.add(origin, skipped(f"without {lacking}"))
            continue
        except ValueError as error:
            if not options.keep_going:
                raise UserError(f"{origin}: {error}.") from error
            parsed = Parsed(parsing.bad_record(origin, row, str(error)))
        any_parsed = True
        yield parsed
    if first_skipped and not any_parsed:
        raise UserError(first_skipped)


def _rows(
    source: Source,
    options: ReadOptions,
    labelled: bool,
    wants_documents: bool,
    reading: Reading,
    tally: _Tally,
) -> Iterator[Event]:
    """Takes the notes out of the readers' events."""
    events = _events(source, Opener(options, labelled, labelled or wants_documents))
    for origin, row in annotated.settled(events, options, labelled, wants_documents):
        if type(row) is Format:
            reading.format = row.name
        elif type(row) is Notice:
            tally.add(origin, row)
        else:
            yield origin, row


def _events(source: Source, opener: Opener) -> Iterator[Event]:
    if not isinstance(source, str | os.PathLike):
        yield from objects.read(source, opener.options, opener.labelled)
        return
    name = describe(source)
    try:
        if source == "-":
            with open(sys.stdin.fileno(), "rb", lines.BLOCK, closefd=False) as stream:
                size = os.fstat(stream.fileno()).st_size
                yield from opener.stream(stream, name, size)  # type: ignore[arg-type]
        else:
            yield from opener.path(Path(os.path.expanduser(source)), name)
    except OSError as error:
        message = f"{error.filename or name}: {error.strerror}."
        if name.count(" ") > 1 and not Path(name).suffix and os.sep not in name:
            message += " A text itself goes on standard input, or in Python in a list."
        raise UserError(message) from error


def _columns(record: Record, options: ReadOptions, labelled: bool) -> dict[str, str]:
    """Gives the column for each role. It warns if a plain text seems to have entities beside it."""
    roles, _ = parsing.by_role(record.fields, options, labelled)
    if record.entities:
        return dict(roles)
    roles = {role: name for role, name in roles.items() if role.startswith(("text", "label", "id"))}
    text = record.text.strip().lower()
    unused = [(name, cell) for name, cell in record.cells() if name not in roles.values()]
    in_text = [
        name
        for name, cell in unused
        if isinstance(cell, str) and 1 < len(cell.strip()) < len(text)
        if cell.strip().lower() in text
    ]
    if labelled and (len(in_text) > 1 or columns.fold(roles["label"]) == "relation"):
        not_used = f", and {' and '.join(map(repr, in_text))} are not used" if in_text else ""
        warn(
            f"{record.origin}: the rows are read as plain texts{not_used}. If they are entity "
            "pairs, name the entities' columns with --head-column and --tail-column."
        )
    return roles
