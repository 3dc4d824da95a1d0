"""What a format's reader yields: where each row is, and its fields or a note about it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

Fields = tuple[str, Any]


class Format(NamedTuple):
    """Stands in place of a row, to say how the rows after it are read."""

    name: str


class Skipped(NamedTuple):
    """Stands in place of a row that its file says is not to be taught."""

    why: str


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """A cell that is an error only if its column is needed."""

    what: str
    shown: str | None = None


class Row(dict[str, Any]):
    """The fields that are read, and the whole row as the user has it.

    Attributes:
      names, cells: all columns. A name may be empty, or occur twice.
    """

    __slots__ = ("cells", "names")
    names: Sequence[str]
    cells: Sequence[Any]

    def within(self, names: Sequence[str], cells: Sequence[Any]) -> "Row":
        self.names, self.cells = names, cells
        return self


class Number(str):
    """A JSON number, as the text that spells it."""

    __slots__ = ()


class Shown(str):
    """A workbook's number or date, as the text that its cell shows."""

    value: Any
    number_format: str

    @classmethod
    def of(cls, text: str, value: Any, number_format: str) -> "Shown":
        shown = cls(text)
        shown.value, shown.number_format = value, number_format
        return shown
