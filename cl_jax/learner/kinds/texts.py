"""What the kinds that read plain texts share: boilerplate, near copies, and the texts' length."""

import collections
import dataclasses
from collections.abc import Mapping

import numpy as np

from cl_jax.learner.kinds.kind import Edit
from cl_jax.learner.storage.table import BOILERPLATE, Row, Table, context_of
from cl_jax.learner.storage.version import Version
from cl_jax.runtime import passages
from cl_jax.runtime.layout import Role
from cl_jax.runtime.records.record import Record

_LENGTH = "length"
# If the usual taught text has no more characters, a passage of an e-mail is its like.
_LONGEST_PASSAGE = 250
# A passage is boilerplate if so many of a file's rows have it, beside those of its commonest class.
_FEWEST_ROWS, _LEAST_SHARE = 2, 0.05


def with_readings(edit: Edit) -> Edit:
    """Notes each new text's boilerplate, its length without that, and its group of near copies."""
    table, is_mail, new = edit.after.table, edit.after.settings.email, edit.lacking(_LENGTH)
    as_laid_out = {digest: passages.read(x.text, (), is_mail) for digest, x in new.items()}
    boilerplate = table.boilerplate | _shared(table, as_laid_out)

    def described(digest: bytes) -> Row:
        found = as_laid_out[digest]
        keys = sorted(boilerplate.intersection(map(passages.key, found))) if boilerplate else []
        gist = passages.gist(passages.framed(found, boilerplate))
        row = dataclasses.replace(table[digest], context=context_of(passages.spelling(gist)))
        row = row.with_arrays(**{_LENGTH: np.array([len(gist)], np.int32)})
        return row.with_arrays(**{BOILERPLATE: np.array(keys, np.int64)})

    described_table = table.with_rows({digest: described(digest) for digest in new})
    return edit._replace(after=edit.after.replace(table=described_table))


def gist_of(record: Record, version: Version) -> Record:
    """Narrows a text to its weightiest words, for what can take only one row of tokens."""
    if record.entities:
        return record
    found = passages.read(record.text, version.table.boilerplate, version.settings.email)
    return dataclasses.replace(record, text=passages.gist(found))


def are_short(version: Version) -> bool:
    """A model that has only its classes' names counts as one of short texts.

    An old format stored no lengths, so its rule keeps its way until most rows have one.
    """
    table = version.table
    lengths = table.stacked(_LENGTH, table.having(_LENGTH, table), 1)
    if 2 * len(lengths) < len(table):
        return version.rule.by_passage
    return bool(not len(lengths) or np.median(lengths) <= _LONGEST_PASSAGE)


def _shared(table: Table, rows: Mapping[bytes, list[passages.Passage]]) -> set[int]:
    """What one class's rows share may be its meaning. What several classes share is not."""
    holders: dict[int, dict[str, str]] = collections.defaultdict(dict)
    for digest, found in rows.items():
        said = [passage for passage in found if passage.role is not Role.FRAME]
        copy = passages.spelling(" ".join(x.text for x in said)) if len(said) > 1 else ""
        for passage in said if copy else ():
            holders[passages.key(passage)][copy] = repr(table[digest].labels)

    def is_shared(labels: Mapping[str, str]) -> bool:
        beside = len(labels) - max(collections.Counter(labels.values()).values())
        return beside >= max(_FEWEST_ROWS, _LEAST_SHARE * len(rows))

    return {key for key, labels in holders.items() if is_shared(labels)}
