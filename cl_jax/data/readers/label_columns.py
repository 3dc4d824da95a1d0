"""Tables that have a column of 0 and 1 for each label."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cl_jax.data.readers.events import Event
from cl_jax.runtime.errors import UserError, quote, warn
from cl_jax.runtime.records import columns
from cl_jax.runtime.records.cells import Row, is_empty
from cl_jax.runtime.records.columns import ReadOptions

_YES = {"1", "1.0", "true", "yes", "x"}
_NO = {"0", "0.0", "false", "no", ""}
_Cells = Mapping[str, Any]


def gathered(events: Iterator[Event], options: ReadOptions) -> Iterator[Event]:
    """If the rows have no label column, gives each a list of the columns that are set in it."""
    top = list(itertools.islice(events, 1))
    first = _cells(top[0][1]) if top else None
    if not first or options.label_column or _has_label_column(first, options):
        yield from itertools.chain(top, events)
        return
    found = [*top, *events]
    rows = [(origin, cells) for origin, row in found if (cells := _cells(row))]
    names = _label_names(rows, options)
    for origin, row in found:
        cells = _cells(row)
        if not (cells and names):
            yield origin, row
            continue
        labels = [name for name in names if _word(cells.get(name)) in _YES]
        yield origin, {**cells, "labels": labels}


def _label_names(rows: Sequence[tuple[str, _Cells]], options: ReadOptions) -> list[str]:
    all_names = list(dict.fromkeys(name for _, cells in rows for name in cells if name))
    roles = columns.candidates(all_names, options)
    in_use = {found[0] for role, found in roles.items() if role.startswith(("text", "id"))}
    names: list[str] = []
    unused: list[str] = []
    for name in (name for name in all_names if name not in in_use):
        words = [(origin, _word(cells.get(name))) for origin, cells in rows]
        odd = [(origin, word) for origin, word in words if word not in _YES | _NO]
        is_set = any(word in _YES for _, word in words)
        if odd and is_set and len(odd) <= len(rows) // 10:
            raise UserError(f"{odd[0][0]}: the column {name!r} has {quote(odd[0][1])}, not 0 or 1.")
        if odd or is_set:
            (unused if odd else names).append(name)
    if names and unused:
        warn(f"Columns that hold more than 0 and 1 are not read as labels: {quote(unused)}.")
    return names


def _has_label_column(cells: _Cells, options: ReadOptions) -> bool:
    return "label" in columns.candidates(list(columns.with_nested_fields(cells)), options)


def _cells(row: object) -> _Cells | None:
    if isinstance(row, Row):
        return dict(zip(row.names, row.cells, strict=True))
    return {str(name): cell for name, cell in row.items()} if isinstance(row, Mapping) else None


def _word(cell: object) -> str:
    return "" if is_empty(cell) else str(cell).strip().lower()
