"""From what a user passes to a command, to records."""

import contextlib
import dataclasses
import hashlib
import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cl_jax.data import readers
from cl_jax.data.readers import Reading, Source
from cl_jax.learner.storage.facts import FILE
from cl_jax.learner.storage.table import context_of
from cl_jax.learner.storage.version import Settings, Version
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.records import labels, sentences
from cl_jax.runtime.records.columns import ReadOptions, fold
from cl_jax.runtime.records.documents import Document
from cl_jax.runtime.records.record import Record

NOT_KEPT = "This model stores none: teach a new one with --keep-rows"
# The last two are those of our own tables, in which a person may have mended the model's guesses.
_USUAL_COLUMNS = {"text", "tokens", "token", "label", "labels", "prediction", "suggested"}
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


class Named(NamedTuple):
    """The rows of a file that may have been taught.

    Attributes:
      records: a document gives its pairs and its sentences.
      source: its name as a source of facts, or None if it has no labels, and so never was one.
    """

    records: list[Record]
    source: str | None


def source_name(records: Iterable[Record], documents: Iterable[Document]) -> str:
    """Names a file by its rows and their labels, so that its name, format and order may change."""
    rows = {(record.digest(), record.label, *sorted(record.labels or ())) for record in records}
    entities = {(context_of(item.text), len(item.mentions or ())) for item in documents}
    content = repr((sorted(rows), sorted(entities))).encode()
    return FILE + hashlib.blake2b(content, digest_size=8).hexdigest()


def taught_texts(data: Source, options: ReadOptions, version: Version) -> Named:
    """What cannot be read with labels was never taught, and so is only a list of texts."""
    reading, source = Reading(), None
    data = list(data) if isinstance(data, Iterator) else data
    if not is_pipe(data):
        with contextlib.suppress(UserError), warnings.catch_warnings(action="ignore"):
            records = list(labelled(data, options, version, reading))
            source = source_name(records, reading.documents)
    if source is None:
        reading = Reading()
        found = unlabelled(data, options, version, reading, pairs_of_documents=True)
        records = [record for record in found if record.text]
    documents = list(reading.documents)
    if version.settings.pairs:
        bare = [Document(r.text, r.origin) for r in records if not r.entities]
        records = [record for record in records if record.entities]
        documents += bare
        records += [run for item in bare for run in _sentence_runs(item)]
    records += [
        Record(item.text[start:end], None, "", None, item.origin, annotated=True)
        for item in documents
        for start, end in sentences.split(item)
    ]
    return Named(records, source)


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
        taught_labels=version.settings.label_columns,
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


def with_columns(settings: Settings, used: Mapping[str, str], options: ReadOptions) -> Settings:
    """Remembers the columns that a file was taught from, if they were named or are the first."""

    def remembered(role: str, earlier: tuple[str, ...], is_named: bool) -> tuple[str, ...]:
        names = tuple(name for its_role, name in used.items() if its_role.split()[0] == role)
        is_news = names and not set(map(fold, names)) <= _USUAL_COLUMNS
        return names if is_news and (is_named or not earlier) else earlier

    return dataclasses.replace(
        settings,
        text_columns=remembered("text", settings.text_columns, bool(options.text_column)),
        label_columns=remembered("label", settings.label_columns, bool(options.label_column)),
    )
