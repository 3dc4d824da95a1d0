"""A path, standard input or Python records to `Record`s. A file's content decides its format."""

import dataclasses
import io
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cl_jax._util import limits
from cl_jax._util.errors import UserError, warn
from cl_jax.data.readers import columns, documents, records, semeval, tables, workbooks
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.lines import Lines
from cl_jax.data.readers.records import Fields, Record

Source = str | os.PathLike[str] | Iterable[Any]
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as .xlsx or CSV",
    b"\x1f\x8b": "compressed. Unpack it first",
    b"%PDF-": "a PDF. Save its text as CSV",
    b"PAR1\x15": "a Parquet file. Save it as CSV or JSON Lines",
}
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def describe(source: Source) -> str:
    if not isinstance(source, str | os.PathLike):
        return "the records"
    return "standard input" if source == "-" else os.fspath(source)


def read(source: Source, options: ReadOptions, labelled: bool) -> Iterator[Record]:
    """Yields each row as it is read. All rows are texts, or all are entity pairs."""
    first: Record | None = None
    spellings: dict[str, set[str]] = {}
    for origin, fields in _fields(source, options, labelled):
        record = records.parse(origin, fields, options, labelled)
        first = first or record
        if (record.entities is None) != (first.entities is None):
            has, lacks = (record, first) if record.entities else (first, record)
            raise UserError(f"{lacks.origin}: no entities are given, unlike at {has.origin}.")
        label = record.label.strip()
        seen = spellings.setdefault(label, set())
        if len(seen) == 1 and record.label not in seen:
            warn(
                f"{origin}: the labels {record.label!r} and {min(seen)!r} differ only in the "
                "spaces around them, and are read as one."
            )
        seen.add(record.label)
        if len(spellings) > limits.CLASSES:
            raise UserError(f"{origin}: more than {limits.CLASSES:,} labels. Is the column right?")
        yield dataclasses.replace(record, label=label)


def _fields(source: Source, options: ReadOptions, labelled: bool) -> Iterator[Fields]:
    name = describe(source)
    if not isinstance(source, str | os.PathLike):
        rows = _python_rows(source, options)
        yield from ((f"record {number}", row) for number, row in enumerate(rows, 1))
        return
    try:
        if source == "-":
            with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
                yield from _file(stream, name, options, labelled)
        elif (path := Path(os.path.expanduser(source))).is_dir():
            yield from _folder(path, options, labelled)
        else:
            with path.open("rb") as stream:
                yield from _file(stream, name, options, labelled)
    except OSError as error:
        hint = " A text itself goes on standard input, or in Python in a list."
        is_sentence = name.count(" ") > 1 and not Path(name).suffix and os.sep not in name
        raise UserError(
            f"{error.filename or name}: {error.strerror}.{hint * is_sentence}"
        ) from error


def _python_rows(source: Any, options: ReadOptions) -> Iterable[Any]:
    if isinstance(source, Mapping):
        rows = columns.transposed(source, options)
        return [source] if rows is None else rows
    if hasattr(source, "iloc") and hasattr(source, "columns"):  # pandas
        return source.to_dict("records")
    return source.to_dicts() if hasattr(source, "to_dicts") else source  # Polars


def _file(
    stream: io.BufferedReader, name: str, options: ReadOptions, labelled: bool
) -> Iterator[Fields]:
    start = stream.peek(8)
    for magic, what in _REFUSED.items():
        if start.startswith(magic):
            raise UserError(f"{name} is {what}.")
    if start.startswith(b"PK\x03\x04"):
        whole = stream if stream.seekable() else io.BytesIO(stream.read(limits.DOCUMENT_BYTES))
        yield from workbooks.read(whole, name, options, labelled)
        return
    lines = Lines(stream, start, name, options.encoding)
    if (first := next((line for line in lines if line.text.strip()), None)) is None:
        return
    lines.put_back([first])
    suffix = Path(name).suffix.lower()
    called_json = suffix in (".json", ".jsonl", ".ndjson") and first.text.lstrip()[0] in "[{"
    if called_json or documents.START.match(first.text):
        yield from documents.read(lines, options)
        return
    lines.limit = 2 * limits.ROW_CHARACTERS  # Room for the other columns.
    if semeval.START.match(first.text):
        yield from semeval.read(lines)
        return
    bare = not (labelled or options.text_column or suffix in (".csv", ".tsv"))
    if (rows := tables.read(lines, options, labelled, bare)) is None:
        if suffix != ".txt" and any(separator in first.text for separator in ",;\t"):
            warn(f"{name} has no header that names a text column, so each line is read as a text.")
        rows = ((f"{name}, line {n}", text.strip()) for n, text in lines if text.strip())
    yield from rows


def _folder(root: Path, options: ReadOptions, labelled: bool) -> Iterator[Fields]:
    """Each file is a text, and the folder directly under `root` that holds it is its class."""
    for path in _files(root, depth=0):
        parts = path.relative_to(root).parts
        if labelled and len(parts) == 1:
            warn(f"{path} is in no class's folder, and is left out.")
            continue
        with path.open("rb") as stream:
            lines = Lines(stream, stream.peek(8), str(path), options.encoding)
            lines.limit = limits.ROW_CHARACTERS
            content = lines.rest("the text")
        text, label = options.text_column or "text", options.label_column or "label"
        yield str(path), {"id": "/".join(parts), text: content, label: parts[0]}


def _files(folder: Path, depth: int) -> Iterator[Path]:
    if depth > limits.FOLDER_DEPTH:
        raise UserError(f"{folder} is over {limits.FOLDER_DEPTH} folders deep, or in a loop.")
    for path in sorted(folder.iterdir()):
        if not (path.name.startswith(".") or path.name.lower() in _SYSTEM_FILES):
            yield from _files(path, depth + 1) if path.is_dir() else [path]
