"""The values that a row's cells can hold besides plain text."""

import dataclasses
import json
import numbers
from collections.abc import Sequence
from typing import Any

from ..errors import quote


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """A cell that is an error only if its column is needed.

    Attributes:
      what: completes the sentence "the text is ...".
      shown: what the user sees in the cell, which an output file repeats.
    """

    what: str
    shown: str | None = None


class Row(dict[str, Any]):
    """The fields that are read, together with the whole row as the user has it.

    Attributes:
      names, cells: all columns. A name may be empty, or occur twice.
    """

    __slots__ = ("cells", "names")
    names: Sequence[str]
    cells: Sequence[Any]

    def within(self, names: Sequence[str], cells: Sequence[Any]) -> "Row":
        self.names = names
        self.cells = cells
        return self


class Number(str):
    """A JSON number, kept as the text that spells it."""

    __slots__ = ()


class Shown(str):
    """A workbook's number or date, kept as the text that its cell shows."""

    value: Any
    number_format: str

    @classmethod
    def of(cls, text: str, value: Any, number_format: str) -> "Shown":
        shown = cls(text)
        shown.value = value
        shown.number_format = number_format
        return shown


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float):
        return value != value
    is_pandas_missing = type(value).__name__ == "NAType"
    return value is None or is_pandas_missing or (isinstance(value, list) and not value)


def as_text(role: str, value: Any) -> str:
    """Returns the text of a cell that must have one. Raises ValueError, which names the `role`."""
    if isinstance(value, str):
        text = str(value)
    elif isinstance(value, Unreadable):
        raise ValueError(f"the {role} is {value.what}")
    elif value is None or (isinstance(value, float) and value != value):
        raise ValueError(f"the {role} is missing")
    elif isinstance(value, numbers.Real):
        text = json.dumps(value) if isinstance(value, bool) else str(value)
    else:
        hint = ". Name a field inside it as COLUMN.FIELD" if isinstance(value, dict) else ""
        raise ValueError(f"the {role} must be one text, not {quote(value)}{hint}")
    if not text.strip():
        raise ValueError(f"the {role} is empty")
    return text


def whole_characters(text: str) -> str:
    """Joins the two halves of an emoji, and replaces a lone half with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
