"""From what a user passes to a command, to records."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from cl_jax.data import readers
from cl_jax.data.readers import Reading, Source
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.records import labels, sentences
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.documents import Document
from cl_jax.runtime.records.record import Record
from cl_jax.storage.version import Version

NOT_KEPT = "This model stores none: teach a new one with --keep-rows"
_LONGEST_RUN = 6  # In sentences.


def labelled(
    data: Source, options: ReadOptions, version: Version | None, reading: Reading | None = None
) -> Iterator[Record]:
    """Reads rows that must have labels, for a model at this `version`, if there is one."""
    known: Collection[str] = version.classes.by_name if version else ()
    records = readers.read(data, read_options(options, version), True, reading, known_labels=known)
    is_empty = True
    for record in records:
        is_empty = False
        yield record
    if is_empty and not (reading and reading.documents):
        raise UserError(f"There are no rows in {readers.describe(data)}.")


def unlabelled(
    data: Source,
    options: ReadOptions,
    version: Version,
    reading: Reading | None = None,
    *,
    pairs_of_documents: bool = False,
) -> Iterator[Record]:
    pairs = pairs_of_documents and version.settings.pairs
    is_empty = True
    for record in readers.read(data, read_options(options, version), False, reading, pairs=pairs):
        is_empty = False
        yield record
    if is_empty and isinstance(data, str | os.PathLike) and not (reading and reading.documents):
        warn(f"There are no rows in {readers.describe(data)}.")


def taught_texts(data: Source, options: ReadOptions, version: Version) -> list[Record]:
    """Reads rows whose labels do not matter. A document gives its pairs and its sentences."""
    reading, records = Reading(), None
    if isinstance(data, str | os.PathLike) and data != "-":  # Without a header it needs labels.
        with contextlib.suppress(UserError), warnings.catch_warnings(action="ignore"):
            records = list(labelled(data, options, version, reading))
    if records is None:
        reading = Reading()
        records = list(unlabelled(data, options, version, reading, pairs_of_documents=True))
    records = [record for record in records if record.text]
    documents = list(reading.documents)
    if version.settings.pairs:
        bare = [Document(r.text, r.origin) for r in records if not r.entities]
        records = [record for record in records if record.entities]
        documents += bare
        records += [run for item in bare for run in _sentence_runs(item)]
    return records + [
        Record(item.text[start:end], None, "", None, item.origin, annotated=True)
        for item in documents
        for start, end in sentences.split(item)
    ]


def _sentence_runs(document: Document) -> Iterator[Record]:
    """When a text was taught, an entity or its file's tokens may have held sentences together."""
    text, origin, spans = document.text, document.origin, sentences.split(document)
    yield Record(text, None, "", None, origin, annotated=len(spans) > 1)
    for first, (start, _) in enumerate(spans):
        for _, end in spans[first + 1 : first + _LONGEST_RUN]:
            yield Record(text[start:end], None, "", None, origin, annotated=True)


def rows_to_check(data: Source, options: ReadOptions, version: Version) -> list[Record]:
    rows = [row for row in unlabelled(data, options, version, pairs_of_documents=True) if row.text]
    if not rows:
        raise UserError(f"There are no rows in {readers.describe(data)}.")
    return rows


def read_options(options: ReadOptions, version: Version | None) -> ReadOptions:
    if version is None:
        return options
    several_labels = version.rule.gives_sets
    return dataclasses.replace(
        options,
        taught_columns=version.settings.text_columns,
        several_labels=several_labels,
        whole_labels=frozenset(version.classes.names() if several_labels else ()),
    )


def is_pipe(data: Source) -> bool:
    return isinstance(data, str) and data == "-"


def file_name(data: Source) -> str:
    return Path(readers.describe(data)).name


def each_source(data: Source) -> Sequence[Source]:
    """A list of paths is several sources. Any other list is rows."""
    are_paths = isinstance(data, list | tuple) and all(
        isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.exists(item))
        for item in data
    )
    return list(data) if are_paths else [data]  # type: ignore[arg-type]


def class_name(name: object) -> str:
    """Checks a label that is given as an argument."""
    try:
        return labels.class_name(name).strip()
    except ValueError as error:
        raise UserError(f"{str(error).capitalize()}.") from error
