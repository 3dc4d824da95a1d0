"""JSON and JSON Lines, as values. Numbers are kept as the text that spells them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from cl_jax.data.readers import layouts, tables
from cl_jax.data.readers.events import BadRow, Event, Format
from cl_jax.data.readers.lines import Line, Lines
from cl_jax.runtime import limits
from cl_jax.runtime.records.cells import Number
from cl_jax.runtime.records.columns import ReadOptions

START = re.compile(r'\s*(\{\s*(["}]|$)|\[\s*([{\["\]]|$))')
_NOT_SPACE = re.compile(r"\S")
_TOO_DEEP = f"JSON is nested more than {limits.NESTING} deep"


class _Invalid(Exception):
    def __init__(self, number: int, cause: str) -> None:
        self.number = number
        self.cause = cause


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(found, key=keys.count)!r} occurs twice in one object")
    return found


_DECODER = json.JSONDecoder(
    object_pairs_hook=_with_unique_keys,
    parse_int=Number,
    parse_float=Number,
    parse_constant=lambda _: None,
)


def read(lines: Lines, options: ReadOptions, labelled: bool) -> Iterator[Event]:
    """Reads JSON Lines a line at a time, and any other JSON whole."""
    (first,) = lines.ahead(1)
    yield lines.name, Format("JSON")
    may_open_badly = options.keep_going and lines.name.lower().endswith((".jsonl", ".ndjson"))
    if not (may_open_badly or _is_whole_object(first.text)):
        line = next(lines)
        document = Line(line.number, line.text + lines.rest("the JSON document"))
        try:
            values = _values(document, lines.name)
        except _Invalid as invalid:
            raise lines.error(invalid.number, invalid.cause) from invalid
        yield from _rows(values, lines, first.number, options, labelled)
        return
    for line in lines:
        try:
            values = _values(line, lines.name)
        except _Invalid as invalid:
            yield lines.origin(line.number), BadRow(invalid.cause)
        else:
            yield from _rows(values, lines, first.number, options, labelled)


def _rows(
    values: list[tuple[int, Any]], lines: Lines, top: int, options: ReadOptions, labelled: bool
) -> Iterator[Event]:
    if len(values) > 1 and all(_is_cells(value) for _, value in values):
        table = ((lines.origin(number), value) for number, value in values)
        yield from tables.of_lists(table, options, labelled)
        return
    for number, value in values:
        is_whole_file = isinstance(value, list) and number == top
        origin = lines.name if is_whole_file else lines.origin(number)
        yield from layouts.rows(origin, value, options, labelled)


def _is_cells(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, str) for x in value)


def _is_whole_object(text: str) -> bool:
    try:
        return text.lstrip().startswith("{") and _DECODER.decode(text) is not None
    except (ValueError, RecursionError):
        return False


def _values(block: Line, name: str) -> list[tuple[int, Any]]:
    """Gives each value of a block of text, with the line that it starts on."""
    if block.fault:
        raise _Invalid(block.number, block.fault)
    text = block.text
    number = block.number
    values = []
    start = end = 0
    while next_value := _NOT_SPACE.search(text, end):
        number += text.count("\n", start, next_value.start())
        start = next_value.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
            if text.count("[", start, end) + text.count("{", start, end) > limits.NESTING:
                _require_shallow(value)
        except json.JSONDecodeError as error:
            last_line = block.number + text.rstrip().count("\n")
            cause = f"invalid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
            if start == 0 and text.startswith("[") and ".json" not in name.lower():
                cause += ". If each line is a text, give --format lines"
            raise _Invalid(min(block.number + error.lineno - 1, last_line), cause) from error
        except RecursionError as error:
            raise _Invalid(number, _TOO_DEEP) from error
        except ValueError as error:
            raise _Invalid(number, str(error)) from error
        values.append((number, value))
    return values


def _require_shallow(value: Any) -> None:
    level = [value]
    for _ in range(limits.NESTING + 1):
        nested = [item for item in level if type(item) in (dict, list)]
        if not nested:
            return
        level = [
            inner for item in nested for inner in (item.values() if type(item) is dict else item)
        ]
    raise ValueError(_TOO_DEEP)
