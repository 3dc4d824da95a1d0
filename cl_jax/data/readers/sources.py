"""A path, standard input or Python objects to `Record`s."""

import collections
import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cl_jax._util import limits
from cl_jax._util.errors import UserError, warn
from cl_jax.data.readers import formats, layouts, objects, records
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.lines import BLOCK, Lines
from cl_jax.data.readers.records import Record
from cl_jax.data.readers.rows import Fields, Format, Skipped

Source = str | os.PathLike[str] | Iterable[Any]
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


@dataclasses.dataclass
class Reading:
    """How a source was read: its format, and the column for each role in its first row."""

    format: str = ""
    columns: dict[str, str] = dataclasses.field(default_factory=dict)


def describe(source: Source) -> str:
    if not isinstance(source, str | os.PathLike):
        return "the records"
    return "standard input" if source == "-" else os.fspath(source)


def read(
    source: Source, options: ReadOptions, labelled: bool, reading: Reading | None = None
) -> Iterator[Record]:
    """Yields each row as it is read, and fills in `reading`. All are texts, or all entity pairs.

    Where labels are not asked for, a row with no text is no fault: its `text` is empty.
    """
    first, reading = None, reading or Reading()
    spellings: dict[str, set[str]] = {}
    skipped: dict[str, list[str]] = collections.defaultdict(list)
    for origin, fields in _fields(source, options, labelled):
        if type(fields) is Format:
            reading.format = fields.name
            continue
        if type(fields) is Skipped:
            skipped[fields.why].append(origin)
            continue
        record, spelling = records.parse(origin, fields, options, labelled)
        if first is None and record.text:
            first, reading.columns = record, records.columns_of(record, options, labelled)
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
    for why, origins in skipped.items():
        count = "1 row is" if len(origins) == 1 else f"{len(origins):,} rows are"
        warn(f"{count} {why}, and left out; see {origins[0]}.")


def unlabelled(path: str, pairs: bool) -> list[Record]:
    """A whole corpus, which must hold entity `pairs`, or else plain texts."""
    found = [record for record in read(path, ReadOptions(), labelled=False) if record.text]
    if not found or bool(found[0].entities) != pairs:
        raise UserError(f"{path} must hold {'entity pairs' if pairs else 'plain texts'}.")
    return found


def _fields(source: Source, options: ReadOptions, labelled: bool) -> Iterator[Fields]:
    name = describe(source)
    if not isinstance(source, str | os.PathLike):
        yield from objects.read(source, options, labelled)
        return
    try:
        if source == "-":
            with open(sys.stdin.fileno(), "rb", BLOCK, closefd=False) as stream:
                yield from formats.read(stream, name, options, labelled)  # type: ignore[arg-type]
        elif (path := Path(os.path.expanduser(source))).is_dir():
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
        with (
            path.open("rb") as stream,
            contextlib.closing(Lines(stream, str(path), options.encoding)) as lines,
        ):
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
