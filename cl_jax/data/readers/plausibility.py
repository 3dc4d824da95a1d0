"""One check after every reader: are these really texts and classes?

It refuses what cannot be meant, and warns of what can.
"""

import collections
import re
from collections.abc import Collection

from cl_jax.runtime import limits
from cl_jax.runtime.errors import UserError, quote, warn
from cl_jax.runtime.records import columns
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.record import Record

_ROWS_SAMPLED = 200
_FEWEST_ROWS = 6
_MOST_CLASSES_A_ROW = 0.8
_UPLOADED_FILE = re.compile(r"/data/(upload/|local-files/|\?d=)\S*")
_SUSPECT_TEXTS = {
    "paths or addresses of files": re.compile(
        r"(\w+://\S+|([A-Za-z]:\\|\.{0,2}/|\\\\)[^\n]+|\S+)"
        r"\.(txt|pdf|docx?|html?|eml|msg|md|json|xml|png|jpe?g|wav|mp3)(\?\S*)?|\w+://\S+",
        re.IGNORECASE,
    ),
    "whole data files": re.compile(
        r"""(\[\s*\{\s*"|\{\s*"[^"\n]*"\s*:|(version:.*\n\s*)?nlu:"""
        r"""|"?(id"?[,;\t]"?)?(text|sentence|label)"?[,;\t]"?(text|sentence|label)\b)(?s:.*)""",
        re.IGNORECASE,
    ),
}
_START_CHECKED = 300


class Check:
    """Sees each record as it is read, and judges the whole when the source ends.

    Args:
      known_labels: the classes that a model has already. One more row for each is no surprise.
    """

    def __init__(
        self, options: ReadOptions, labelled: bool, known_labels: Collection[str] = ()
    ) -> None:
        self._options = options
        self._labelled = labelled
        self._known_labels = known_labels
        self._first: Record | None = None
        self._rows = 0
        self._spellings: dict[str, set[str]] = {}
        self._suspects: dict[str, list[Record]] = collections.defaultdict(list)

    def see(self, record: Record, spelling: str) -> None:
        """`spelling` is the label with any spaces around it."""
        if not record.text:
            return
        self._first = self._first or record
        self._rows += 1
        self._require_same_kind(self._first, record)
        if spelling not in self._spellings.get(record.label, ()):
            self._see_new_spelling(record, spelling)
        if self._rows <= _ROWS_SAMPLED:
            self._see_text(record)

    def finish(self) -> None:
        sampled = min(self._rows, _ROWS_SAMPLED)
        for what, records in self._suspects.items():
            if 2 * len(records) > sampled:
                warn(
                    f"{records[0].origin}: the texts look like {what}, such as "
                    f"{quote(records[0].text)}. They are read as they stand, and nothing that they "
                    "name or hold is opened. Is --text-column right?"
                )
        new_labels = [label for label in self._spellings if label not in self._known_labels]
        is_sparse = (
            self._rows >= _FEWEST_ROWS and len(new_labels) > _MOST_CLASSES_A_ROW * self._rows
        )
        if self._first and is_sparse and not self._options.several_labels:
            warn(
                f"{self._first.origin}: {self._rows:,} rows have {len(new_labels):,} different "
                f"labels, such as {quote(new_labels[0])}. Unless one row a class is meant, choose "
                "another --label-column."
            )

    def _require_same_kind(self, first: Record, record: Record) -> None:
        if (record.entities is None) != (first.entities is None) and not self._options.keep_going:
            has, lacks = (record, first) if record.entities else (first, record)
            raise UserError(f"{lacks.origin}: no entities are given, unlike at {has.origin}.")

    def _see_new_spelling(self, record: Record, spelling: str) -> None:
        spellings = self._spellings.setdefault(record.label, set())
        if len(spellings) == 1:
            warn(
                f"{record.origin}: the labels {spelling!r} and {min(spellings)!r} differ only in "
                "the spaces around them, and are read as one."
            )
        spellings.add(spelling)
        if len(self._spellings) > limits.CLASSES:
            raise UserError(
                f"{record.origin}: more than {limits.CLASSES:,} labels. Is the column right?"
            )
        if self._labelled and self._is_like_a_header(record):
            warn(
                f"{record.origin}: the text {quote(record.text)} and the label {record.label!r} "
                "look like a header. They are read as a row."
            )

    def _is_like_a_header(self, record: Record) -> bool:
        named = columns.candidates((record.text[:_START_CHECKED], record.label), self._options)
        return "text" in named and "label" in named

    def _see_text(self, record: Record) -> None:
        start = record.text.strip()[:_START_CHECKED]
        if self._labelled and _UPLOADED_FILE.fullmatch(start):
            raise UserError(
                f"{record.origin}: the text is the path of a file in Label Studio, {quote(start)}. "
                "Its export does not hold such a file's text: import the texts themselves."
            )
        for what, pattern in _SUSPECT_TEXTS.items():
            if pattern.fullmatch(start):
                self._suspects[what].append(record)
