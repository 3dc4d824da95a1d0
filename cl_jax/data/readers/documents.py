"""JSON and JSON Lines, as values. Numbers are kept as the text that spells them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from cl_jax._util import limits
from cl_jax.data.readers import layouts, tables
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.lines import Line, Lines
from cl_jax.data.readers.rows import Fields, Format, Number

START = re.compile(r'\s*(\{\s*(["}]|$)|\[\s*([{\["\]]|$))')
_NOT_SPACE = re.compile(r"\S")
_TOO_DEEP = f"JSON is nested more than {limits.NESTING} deep"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(found, key=keys.count)!r} occurs twice in one object")
    return found


_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique, parse_int=Number, parse_float=Number, parse_constant=lambda _: None
)


def read(lines: Lines, options: ReadOptions, labelled: bool) -> Iterator[Fields]:
    """JSON Lines is read a line at a time, and any other JSON whole."""
    (first,) = lines.ahead(1)
    streaming = _is_whole(first.text)
    yield lines.name, Format("JSON")
    for line in lines:
        if not streaming:
            line = Line(line.number, line.text + lines.rest("the JSON document"))
        values = list(_values(line, lines))
        if len(values) > 1 and all(_is_cells(value) for _, value in values):
            cells = ((f"{lines.name}, line {number}", value) for number, value in values)
            yield from tables.of_lists(cells, options, labelled)
            return
        for number, value in values:
            origin = f"{lines.name}, line {number}"
            if isinstance(value, list) and number == first.number:
                origin = lines.name
            yield from layouts.rows(origin, value, options, labelled)


def _is_cells(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, str) for x in value)


def _is_whole(text: str) -> bool:
    try:
        return text.lstrip().startswith("{") and _DECODER.decode(text) is not None
    except (ValueError, RecursionError):
        return False


def _values(block: Line, lines: Lines) -> Iterator[tuple[int, Any]]:
    """Each value of a block of text, with the line that it starts on."""
    text, number, counted, position = block.text, block.number, 0, 0
    while start := _NOT_SPACE.search(text, position):
        number, counted = number + text.count("\n", counted, start.start()), start.start()
        try:
            value, position = _DECODER.raw_decode(text, counted)
            if (
                text.count("[", counted, position) + text.count("{", counted, position)
                > limits.NESTING
            ):
                _check_depth(value)
        except json.JSONDecodeError as error:
            last = block.number + text.rstrip().count("\n")
            cause = f"invalid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
            if counted == 0 and text.lstrip().startswith("[") and ".json" not in lines.name.lower():
                cause += ". If each line is a text, give --format lines"
            raise lines.error(min(block.number + error.lineno - 1, last), cause) from error
        except (ValueError, RecursionError) as error:
            cause = _TOO_DEEP if isinstance(error, RecursionError) else str(error)
            raise lines.error(number, cause) from error
        yield number, value


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(limits.NESTING + 1):
        groups = [
            v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)
        ]
        if not groups:
            return
        level = [item for group in groups for item in group]
    raise ValueError(_TOO_DEEP)
