"""Tables for people to open: .csv, .xlsx or .jsonl. A user's text is never left as a formula."""

import collections
import contextlib
import csv
import datetime
import io
import json
import math
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from cl_jax._util import atomic
from cl_jax._util.errors import UserError, warn
from cl_jax.data.readers.rows import Number, Shown, Unreadable
from cl_jax.data.readers.tables import FORMULA

Cells = Iterable[tuple[str, Any]]
_XLSX_ROWS, _XLSX_CHARACTERS = 2**20, 32767


@contextlib.contextmanager
def table(
    target: str | os.PathLike[str], ours: Sequence[str], source: object = None
) -> Iterator[Callable[[Cells, Sequence[Any]], None]]:
    """Gives `add(the user's named cells, the values of our columns)`, and saves when it ends.

    The rows wait in a temporary file, since a later one may bring a new column.
    """
    path = Path(os.path.expanduser(target))
    if (save := _WRITERS.get(path.suffix.lower())) is None:
        raise UserError(f"{path}: the output must be a .csv, .xlsx or .jsonl file.")
    if not path.parent.is_dir():
        raise UserError(f"{path}: there is no folder {path.parent}.")
    if (
        isinstance(source, str | os.PathLike)
        and path.resolve() == Path(source).expanduser().resolve()
    ):
        raise UserError(f"{path} is the input too. Choose another name for the output.")
    places: dict[tuple[str, int], int] = {}
    count = 0
    with tempfile.TemporaryFile() as waiting:

        def add(cells: Cells, values: Sequence[Any]) -> None:
            nonlocal count
            seen, own = collections.Counter[str](), {}
            for name, cell in cells:
                seen[name] += 1
                own[places.setdefault((name, seen[name]), len(places))] = cell
            pickle.dump((own, values), waiting)
            count += 1

        yield add
        waiting.seek(0)
        names = _apart([name for name, _ in places], ours)
        rows = (
            [*(own.get(place) for place in range(len(places))), *values]
            for own, values in (pickle.load(waiting) for _ in range(count))
        )
        try:
            with atomic.writing(path) as file:
                save(file, [*names, *ours], rows)
        except ValueError as error:
            raise UserError(f"{path}: {error}. Write a .csv or .jsonl file instead.") from error


def _apart(names: list[str], ours: Sequence[str]) -> list[str]:
    """Renames the user's columns that have the name of one of ours."""
    for place, name in enumerate(names):
        if name in ours:
            while names[place] in (*ours, *names[:place], *names[place + 1 :]):
                names[place] = f"input_{names[place]}"
            warn(f"The input's column {name!r} is written as {names[place]!r}.")
    return names


def _csv(file: IO[bytes], names: list[str], rows: Iterable[list[Any]]) -> None:
    def cell(value: Any) -> str:
        return "'" + text if FORMULA.match(text := _text(value)) else text

    # Without a byte-order mark, Excel takes UTF-8 for something else.
    text = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")
    writer = csv.writer(text)
    writer.writerow(map(cell, names))
    writer.writerows(map(cell, row) for row in rows)
    text.detach()


def _jsonl(file: IO[bytes], names: list[str], rows: Iterable[list[Any]]) -> None:
    keys = [
        f"{name} {place + 1}".strip() if not name or name in names[:place] else name
        for place, name in enumerate(names)
    ]
    for row in rows:
        line = _json(dict(zip(keys, row, strict=True))) + "\n"
        file.write(line.encode(errors="backslashreplace"))


def _xlsx(file: IO[bytes], names: list[str], rows: Iterable[list[Any]]) -> None:
    import openpyxl  # Late: most outputs are not workbooks.

    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet("rows")

    def cell(value: Any) -> Any:
        if isinstance(value, Shown):
            own = openpyxl.cell.WriteOnlyCell(sheet, value.value)
            own.number_format = value.number_format
            return own
        if (
            isinstance(value, datetime.date)
            and value == value
            and not getattr(value, "tzinfo", None)
        ):
            return value
        value = _plain(value)
        if value is None or (isinstance(value, int | float) and abs(value) < 1e15):
            return value
        # XML cannot hold most control characters, so the format has an escape for them.
        hidden = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
        text = re.sub(hidden, lambda found: f"_x{ord(found[0]):04X}_", _text(value))
        if len(text) > _XLSX_CHARACTERS:
            raise ValueError(f"a cell holds at most {_XLSX_CHARACTERS:,} characters")
        own = openpyxl.cell.WriteOnlyCell(sheet, text)
        own.data_type = "s"
        return own

    with contextlib.ExitStack() as unfinished:
        unfinished.callback(sheet.close)
        sheet.append([cell(name) for name in names])
        for number, row in enumerate(rows, 2):
            if number > _XLSX_ROWS:
                raise ValueError(f"a sheet holds at most {_XLSX_ROWS:,} rows")
            sheet.append([cell(value) for value in row])
        unfinished.pop_all()
    book.save(file)


def _plain(value: Any) -> Any:
    """A cell in JSON's own types."""
    if isinstance(value, Number):
        return json.loads(value)
    if isinstance(value, Shown) and isinstance(value.value, int | float):
        return value.value
    if isinstance(value, Unreadable):
        return value.shown
    if isinstance(value, dict):
        return {str(key): _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(own) for own in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _json(value: Any) -> str:
    return json.dumps(_plain(value), ensure_ascii=False, default=str)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        value = _plain(value)
    return _json(value) if isinstance(value, dict | list) else "" if value is None else str(value)


_WRITERS = {".csv": _csv, ".jsonl": _jsonl, ".xlsx": _xlsx}
