"""What a format's reader yields: where each row is, and its fields or a note in their place."""

import dataclasses
from typing import Any

# An origin such as `a.csv, line 3`, and a row's fields, a `Document` or one of the notes below.
Event = tuple[str, Any]


@dataclasses.dataclass(frozen=True)
class Format:
    """Says how the rows after it are read."""

    name: str


@dataclasses.dataclass(frozen=True)
class Notice:
    """Counts something that is not read as it stands. One warning names each kind.

    Attributes:
      one, many: complete the sentences "1 ..." and "12 ...".
    """

    one: str
    many: str


@dataclasses.dataclass(frozen=True)
class BadRow:
    """Stands for a row that cannot be read, although the rows after it can."""

    cause: str


def skipped(why: str) -> Notice:
    """Stands for a row that its file says is not to be taught."""
    return Notice(f"row is {why}, and left out", f"rows are {why}, and left out")


def unread(kind: str) -> Notice:
    """Stands for a line or an annotation of a kind that teaches nothing here."""
    return Notice(f"item is not read: {kind}", f"items are not read: {kind}")
