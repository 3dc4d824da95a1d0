"""From what a user passes to a command, to records."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_jax.data import readers
from cl_jax.data.readers import Reading, ReadOptions, Record, Source
from cl_jax.runtime import mail
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.records import labels
from cl_jax.storage.version import Version

Options = Mapping[str, Any]
NOT_KEPT = "This model stores none: teach a new one with --keep-rows"
# So large a share of rows must be hard to read before it matters.
HARD_TO_READ_SHARE = 0.2
_MAIL_SHARE = 0.2
_TRIED_FOR_MAIL = 200


def labelled(
    data: Source, options: Options, version: Version | None, reading: Reading | None = None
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
    options: Options,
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


def taught_texts(
    data: Source, options: Options, version: Version, reading: Reading | None = None
) -> Iterator[Record]:
    """Reads rows whose labels do not matter. A file without a header needs them to be read."""
    if isinstance(data, str | os.PathLike) and data != "-":
        with contextlib.suppress(UserError), warnings.catch_warnings(action="ignore"):
            return iter(list(labelled(data, options, version, reading)))
    return unlabelled(data, options, version, reading, pairs_of_documents=True)


def read_options(options: Options, version: Version | None) -> ReadOptions:
    given = ReadOptions.of(options)
    if version is None:
        return given
    several_labels = version.settings.several_labels
    return dataclasses.replace(
        given,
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


def warn_if_mail(records: Sequence[Record]) -> bool:
    """Warns if many of the texts look like e-mails, and says whether it did."""
    tried = records[:_TRIED_FOR_MAIL]
    found = [row for row in tried if not row.entities and mail.looks_like_mail(row.text)]
    if not found or len(found) < _MAIL_SHARE * len(tried):
        return False
    warn(
        f"{found[0].origin}: the texts look like e-mails. This model reads them whole, with any "
        "signature and quoted reply. A new model that is taught with --email leaves those out."
    )
    return True


def warn_if_hard_to_read(records: Sequence[Record], is_hard: Sequence[bool]) -> bool:
    """Warns if the encoder could not read many of the rows well, and says whether it did."""
    hard = [record for record, flag in zip(records, is_hard, strict=True) if flag]
    if not hard or len(hard) < HARD_TO_READ_SHARE * len(records):
        return False
    warn(
        f"In {len(hard):,} of {len(records):,} rows, much of the text is unknown to the encoder or "
        f"is cut into single letters; see {hard[0].origin}. For other languages, teach with "
        "--encoder multilingual, or move a model to it with `cl-jax migrate`."
    )
    return True
