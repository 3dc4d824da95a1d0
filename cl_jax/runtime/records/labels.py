"""From a label cell, as exports write it, to the name of a class. Faults raise ValueError."""

import ast
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from .. import limits
from ..errors import quote
from .cells import as_text, is_empty, whole_characters

STEP = " > "  # Between a class and its parent.
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A list or tuple of texts, as Python or NumPy prints it.
_PRINTED_LIST = re.compile(rf"[\[(]\s*(?:(?:{_QUOTED})\s*(?:,\s*)?)+[\])]")
_PRINTED_OBJECT = re.compile(r"""[\[\s]*\{\s*['"].*[}\]]|\[\s*\[\s*['"].*]""", re.DOTALL)
_SPREADSHEET_ERROR = re.compile(
    r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|CALC!|ERROR!)|Err:5\d\d"
)
# The keys under which an object holds nothing but a label.
_LABEL_KEYS = "choices", "value", "name", "label"

# In a cell that joins labels, the first of these that it has is the separator.
_SEPARATORS = "\n|;,#"
_JOINING_HASH = re.compile(r"#(?=\w)")  # In a name such as C#, no word follows.


class NoLabel(ValueError):
    """The row says that nobody has labelled it."""


def class_name(value: Any) -> str:
    """Checks a name that is meant just as it is written. It keeps any spaces around it."""
    name = unicodedata.normalize("NFC", whole_characters(as_text("label", value)))
    if len(name) > limits.LABEL_CHARACTERS:
        raise ValueError(f"the label is longer than {limits.LABEL_CHARACTERS} characters")
    return name


def one_label(cell: Any) -> str:
    """Gives the label of a row that must have exactly one."""
    labels = all_labels(cell)
    if not labels:
        raise NoLabel("the label is missing")
    if len(labels) > 1:
        raise ValueError(
            f"the row has several labels, {quote(labels)}. This is multi-label data: teach "
            "a new model with --several-labels"
        )
    return labels[0]


def path(cells: Iterable[Any]) -> str:
    """Joins a row's cells from the broadest to the narrowest. The last ones may be empty."""
    return class_name(STEP.join(one_label(cell).strip() for cell in cells if not is_empty(cell)))


def several(cell: Any, whole: Collection[str] = ()) -> tuple[str, ...]:
    """Gives the labels of a list, or of a cell that joins them. One in `whole` is not split."""
    if is_empty(cell):
        return ()
    if isinstance(cell, str) and _parsed(cell) is cell and cell.strip() not in whole:
        cell = _split(cell)
    if _is_indicator(_parsed(cell) if isinstance(cell, str) else cell):
        raise ValueError(
            f"the labels {quote(cell)} are a list of 0 and 1, which names none. List the labels' "
            "names, or give each label a column of its own"
        )
    return tuple(dict.fromkeys(label.strip() for label in all_labels(cell)))


def _is_indicator(cell: Any) -> bool:
    """A list of ids has none twice, so `[0, 1]` may still be two labels."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if not isinstance(cell, list | tuple):
        return False
    values = [str(item).lower().removesuffix(".0") for item in cell]
    return len(set(values)) < len(values) and set(values) <= {"0", "1", "true", "false"}


def joined(labels: Sequence[str]) -> str:
    """Writes labels as one cell that `several` reads back."""
    is_plain = labels and not any(
        sign in label for label in labels for sign in f"{_SEPARATORS}[{{("
    )
    return "; ".join(labels) if is_plain else json.dumps(list(labels), ensure_ascii=False)


def _split(cell: str) -> list[str]:
    cell = cell.strip()
    if cell[0] + cell[-1] in ("[]", "{}"):  # A list whose items have no quote marks.
        cell = cell[1:-1]
    separator = next((sign for sign in _SEPARATORS if sign in cell), "\n")
    parts = _JOINING_HASH.split(cell) if separator == "#" else cell.split(separator)
    return [part.strip() for part in parts if part.strip()]


def all_labels(cell: Any) -> list[str]:
    """Opens a cell's lists and objects, whether they are real ones or written out as text."""
    if isinstance(cell, str):
        cell = _parsed(cell) if cell.lstrip()[:1] in "[({#E" else cell
    elif hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return list(dict.fromkeys(label for item in cell for label in all_labels(item)))
    if isinstance(cell, Mapping):
        return _in_object(cell)
    return [class_name(cell)]


def _parsed(cell: str) -> Any:
    text = cell.strip()
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise ValueError(f"the label is the spreadsheet error {text}")
    if text[:1] in "[{":
        try:
            return json.loads(text, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            pass
    if _PRINTED_LIST.fullmatch(text):
        try:
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
        except SyntaxError as error:
            raise ValueError(f"the label {quote(text)} is a list that cannot be read") from error
    if _PRINTED_OBJECT.fullmatch(text):
        raise _not_a_name(text)
    return cell


def _in_object(cell: Mapping[str, Any]) -> list[str]:
    paths = cell.get("taxonomy")
    if isinstance(paths, list) and all(isinstance(path, list) for path in paths):
        return [class_name(STEP.join(map(str, path))) for path in paths]
    keys = [key for key in _LABEL_KEYS if key in cell]
    if len(keys) != 1 or "start" in cell:
        raise _not_a_name(dict(cell))
    return all_labels(cell[keys[0]])


def _not_a_name(value: object) -> ValueError:
    return ValueError(
        f"the label is a JSON object, {quote(value)}, not a class's name. Export the labelling "
        "tool's own JSON, or choose another --label-column"
    )
