"""A path, standard input or Python objects to `Record`s."""

import collections
import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cl_jax._util import limits
from cl_jax._util.errors import UserError, warn
from cl_jax.data.readers import (
    annotated,
    brat,
    formats,
    layouts,
    lines,
    objects,
    records,
    sentences,
)
from cl_jax.data.readers.annotated import Document
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.lines import BLOCK
from cl_jax.data.readers.records import Record
from cl_jax.data.readers.rows import Fields, Format, Skipped

Source = str | os.PathLike[str] | Iterable[Any]
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


@dataclasses.dataclass
class Reading:
    """How a source was read: its format, its first row's columns, and its annotated documents."""

    format: str = ""
    columns: dict[str, str] = dataclasses.field(default_factory=dict)
    documents: int = 0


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
) -> Iterator[Record]:
    """Yields each row as it is read, and fills in `reading`. All are texts, or all entity pairs.

    Where labels are not asked for, a row with no text is no fault: its `text` is empty. An
    annotated document is then one row, unless `pairs` asks for its entity pairs.
    """
    first, reading = None, reading or Reading()
    spellings: dict[str, set[str]] = {}
    for record, spelling in _parsed(
        _kept(source, options, labelled, reading, pairs), options, labelled, reading
    ):
        if first is None and record.text:
            first = record
            reading.columns = (
                {} if record.annotated else records.columns_of(record, options, labelled)
            )
        origin = record.origin
        if first and record.text and (record.entities is None) != (first.entities is None):
            has, lacks = (record, first) if record.entities else (first, record)
            raise UserError(f"{lacks.origin}: no entities are given, unlike at {has.origin}.")
        if spelling not in (seen := spellings.setdefault(record.label, set())):
            if len(seen) == 1:
                warn(
                    f"{origin}: the labels {spelling!r} and {min(seen)!r} differ only in the "
                    "spaces around them, and are read as one."
                )
            seen.add(spelling)
            if len(spellings) > limits.CLASSES:
                raise UserError(
                    f"{origin}: more than {limits.CLASSES:,} labels. Is the column right?"
                )
        yield record


def read_documents(source: Source, options: ReadOptions) -> Iterator[Document]:
    """A row is a document. So is a whole text file, unless a format is named."""
    path = Path(os.path.expanduser(source if isinstance(source, str | os.PathLike) else "-"))
    if (
        path.suffix.lower() in (".txt", ".md", ".rst")
        and path.is_file()
        and not (options.format or brat.files(path))
    ):
        yield Document(lines.whole(path, options.encoding), describe(source))
        return
    for origin, fields in rows(source, options):
        if not isinstance(fields, Document | Mapping):
            fields = {options.text_column or "text": fields}
        yield fields if isinstance(fields, Document) else annotated.of(origin, fields, options)


def rows(source: Source, options: ReadOptions) -> Iterator[Fields]:
    """Each row's origin and fields, unchecked."""
    return _kept(source, options, False, Reading(), True)


def _parsed(
    found: Iterator[Fields], options: ReadOptions, labelled: bool, reading: Reading
) -> Iterator[tuple[Record, str]]:
    for origin, fields in found:
        if type(fields) is Document:
            reading.documents += 1
            yield from ((record, record.label) for record in sentences.records(fields))
        else:
            yield records.parse(origin, fields, options, labelled)


def _kept(
    source: Source, options: ReadOptions, labelled: bool, reading: Reading, documents: bool
) -> Iterator[Fields]:
    skipped: dict[str, list[str]] = collections.defaultdict(list)
    found = _fields(source, options, labelled, labelled or documents)
    for origin, fields in annotated.settled(found, options, labelled, documents):
        if type(fields) is Format:
            reading.format = fields.name
        elif type(fields) is Skipped:
            skipped[fields.why].append(origin)
        else:
            yield origin, fields
    for why, origins in skipped.items():
        count = "1 row is" if len(origins) == 1 else f"{len(origins):,} rows are"
        warn(f"{count} {why}, and left out; see {origins[0]}.")


def unlabelled(path: str, pairs: bool) -> list[Record]:
    """A whole corpus, which must hold entity `pairs`, or else plain texts."""
    found = [record for record in read(path, ReadOptions(), labelled=False) if record.text]
    if not found or bool(found[0].entities) != pairs:
        raise UserError(f"{path} must hold {'entity pairs' if pairs else 'plain texts'}.")
    return found


def _fields(
    source: Source, options: ReadOptions, labelled: bool, documents: bool
) -> Iterator[Fields]:
    name = describe(source)
    if not isinstance(source, str | os.PathLike):
        yield from objects.read(source, options, labelled)
        return
    try:
        if source == "-":
            with open(sys.stdin.fileno(), "rb", BLOCK, closefd=False) as stream:
                yield from formats.read(stream, name, options, labelled)  # type: ignore[arg-type]
            return
        path, marks = (
            Path(os.path.expanduser(source)),
            documents and options.format in (None, "documents"),
        )
        if marks and (marked := brat.files(path)):
            yield from brat.read(marked, options)
        elif path.is_dir():
            yield from _folder(path, options, labelled)
        else:
            with path.open("rb") as stream:
                yield from formats.read(stream, name, options, labelled)
    except OSError as error:
        hint = " A text itself goes on standard input, or in Python in a list."
        is_sentence = name.count(" ") > 1 and not Path(name).suffix and os.sep not in name
        raise UserError(
            f"{error.filename or name}: {error.strerror}.{hint * is_sentence}"
        ) from error


def _folder(root: Path, options: ReadOptions, labelled: bool) -> Iterator[Fields]:
    """Each file is a text, and the folder directly under `root` that holds it is its class."""
    inside = {path.name: path for path in root.iterdir() if path.is_dir() and path.name[0] != "."}
    if options.format != "by-class" and (part := layouts.split(str(root), inside, options)):
        root = inside[part]
    yield str(root), Format("a folder for each class")
    for path in _files(root, depth=0):
        parts = path.relative_to(root).parts
        if labelled and len(parts) == 1:
            warn(f"{path} is in no class's folder, and is left out.")
            continue
        content = lines.whole(path, options.encoding, limits.ROW_CHARACTERS)
        text, label = options.text_column or "text", options.label_column or "label"
        yield str(path), {"id": "/".join(parts), text: content, label: parts[0]}


def _files(folder: Path, depth: int) -> Iterator[Path]:
    if depth > limits.FOLDER_DEPTH:
        raise UserError(f"{folder} is over {limits.FOLDER_DEPTH} folders deep, or in a loop.")
    for path in sorted(folder.iterdir()):
        if not (path.name.startswith(".") or path.name.lower() in _SYSTEM_FILES):
            yield from _files(path, depth + 1) if path.is_dir() else [path]
