"""JSON and JSON Lines. Numbers are kept as the text that spells them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from cl_jax._util import limits
from cl_jax.data.readers import columns
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.lines import Line, Lines
from cl_jax.data.readers.records import Fields

START = re.compile(r'\s*(\{\s*(["}]|$)|\[\s*([{\["\]]|$))')
_SPACE = re.compile(r"\s*")
_WRAPPERS = ("data", "rows", "records", "examples", "items", "results")
_TOO_DEEP = f"JSON is nested more than {limits.NESTING} deep"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(found, key=keys.count)!r} occurs twice in one object")
    return found


_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique, parse_int=str, parse_float=str, parse_constant=lambda _: None
)


def read(lines: Lines, options: ReadOptions) -> Iterator[Fields]:
    """JSON Lines is read a line at a time, and any other JSON whole."""
    streaming = None
    for line in lines:
        if not line.text.strip():
            continue
        if streaming is None:
            streaming = _is_whole(line.text)
        if not streaming:
            line = Line(line.number, line.text + lines.rest("the JSON document"))
        for origin, value in _values(line, lines):
            yield from _expand(origin, value, options)


def _is_whole(text: str) -> bool:
    try:
        return text.lstrip().startswith("{") and _DECODER.decode(text) is not None
    except (ValueError, RecursionError):
        return False


def _values(block: Line, lines: Lines) -> Iterator[Fields]:
    """Each value of a block of text. An array at the top gives its items, each with its line."""
    text, number, counted, position, items = block.text, block.number, 0, 0, None

    def skip(index: int) -> int:
        return _SPACE.match(text, index).end()  # type: ignore[union-attr]

    while (position := skip(position)) < len(text) or items is not None:
        number, counted = number + text.count("\n", counted, position), position
        if text.startswith("[" if items is None else "]", position):
            position, items = position + 1, 0 if items is None else None
            continue
        try:
            value, position = _DECODER.raw_decode(text, position)
            _check_depth(value)
        except json.JSONDecodeError as error:
            last = block.number + text.rstrip().count("\n")
            cause = f"invalid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
            raise lines.error(min(block.number + error.lineno - 1, last), cause) from error
        except (ValueError, RecursionError) as error:
            cause = _TOO_DEEP if isinstance(error, RecursionError) else str(error)
            raise lines.error(number, cause) from error
        origin = f"{lines.name}, line {number}"
        if items is not None:
            items, position = items + 1, skip(position)
            origin += f", item {items}"
            if not text.startswith((",", "]"), position):
                raise lines.error(number, f"invalid JSON: no ',' or ']' after item {items}")
            position += text[position] == ","
        yield origin, value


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


def _expand(origin: str, value: Any, options: ReadOptions) -> Iterator[Fields]:
    """A record; or the records of a dict of columns, `{"data": [...]}` or `{label: [...]}`."""
    fields = value if isinstance(value, dict) else {}
    lists = {key: items for key, items in fields.items() if isinstance(items, list)}
    roles = columns.candidates(list(fields), options) if lists else {}
    only_lists = lists and len(lists) == len(fields) and "tokens" not in roles
    holders = [key for key, items in lists.items() if items and isinstance(items[0], dict)]
    holders = holders or ([] if only_lists and len(lists) > 1 else list(lists))
    rows = columns.transposed(fields, options) if only_lists else None
    if len(holders) == 1 and holders[0].lower() in _WRAPPERS and "text" not in roles:
        rows = lists[holders[0]]
    if rows is not None:
        yield from ((f"{origin}, item {number}", row) for number, row in enumerate(rows, 1))
    elif only_lists:
        for label, items in lists.items():
            for number, item in enumerate(items, 1):
                row = item if isinstance(item, dict) else {options.text_column or "text": item}
                if "label" not in columns.candidates(list(row), options):
                    row = row | {options.label_column or "label": label}
                yield f"{origin}, {label!r} item {number}", row
    else:
        yield origin, value
