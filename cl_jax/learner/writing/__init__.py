"""Tables for people to open: .csv, .xlsx or .jsonl. A user's text is never left as a formula."""

import collections
import contextlib
import csv
import io
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from cl_jax._util import atomic
from cl_jax.data.readers.tables import FORMULA
from cl_jax.learner.writing.cells import as_json, as_text
from cl_jax.learner.writing.layout import Layout
from cl_jax.runtime.errors import UserError, warn

Target = str | os.PathLike[str]
NamedCells = Iterable[tuple[str, Any]]


def checked_path(target: Target, source: object = None) -> Path:
    """Refuses, before any work, a file that could not or must not be written."""
    path = Path(os.path.expanduser(target))
    if not path.parent.is_dir():
        raise UserError(f"{path}: there is no folder {path.parent}.")
    is_file = isinstance(source, str | os.PathLike)
    if is_file and path.resolve() == Path(str(source)).expanduser().resolve():
        raise UserError(f"{path} is the input too. Choose another name for the output.")
    return path


@contextlib.contextmanager
def table(
    target: Target, ours: Sequence[str], source: object = None, layout: Layout = Layout()
) -> Iterator[Callable[[NamedCells, Sequence[Any]], None]]:
    """Gives `add(the user's named cells, the values of our columns)`, and saves when it ends.

    The rows wait in a temporary file, since a later one may bring a new column.
    """
    save = _WRITERS.get(Path(target).suffix.lower())
    if save is None:
        raise UserError(f"{target}: the output must be a .csv, .xlsx or .jsonl file.")
    path = checked_path(target, source)
    places: dict[tuple[str, int], int] = {}  # A name may occur twice in a row.
    unfilled = set(layout.if_filled)
    count = 0
    with tempfile.TemporaryFile() as waiting:

        def add(cells: NamedCells, values: Sequence[Any]) -> None:
            nonlocal count
            occurrences: collections.Counter[str] = collections.Counter()
            by_place = {}
            for name, cell in cells:
                occurrences[name] += 1
                by_place[places.setdefault((name, occurrences[name]), len(places))] = cell
            unfilled.difference_update([name for name in unfilled if values[ours.index(name)]])
            pickle.dump((by_place, values), waiting)
            count += 1

        yield add
        shown = [name for name in ours if name not in unfilled]
        names = [*_apart([name for name, _ in places], shown), *ours]
        order = [
            place for place in range(len(names)) if place < len(places) or names[place] in shown
        ]
        order.sort(key=lambda place: [*layout.leading, names[place]].index(names[place]))

        def rows() -> Iterator[list[Any]]:
            waiting.seek(0)
            for _ in range(count):
                by_place, values = pickle.load(waiting)
                row = [*map(by_place.get, range(len(places))), *values]
                yield [row[place] for place in order]

        try:
            with atomic.writing(path) as file:
                save(file, [names[place] for place in order], rows(), layout)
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


def _csv(file: IO[bytes], names: list[str], rows: Iterable[list[Any]], _: Layout) -> None:
    def escaped(value: Any) -> str:
        text = as_text(value)
        return f"'{text}" if FORMULA.match(text) else text

    # Without a byte-order mark, Excel takes UTF-8 for something else.
    text_file = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")
    writer = csv.writer(text_file)
    writer.writerow(map(escaped, names))
    writer.writerows(map(escaped, row) for row in rows)
    text_file.detach()


def _jsonl(file: IO[bytes], names: list[str], rows: Iterable[list[Any]], _: Layout) -> None:
    keys = [
        f"{name} {place + 1}".strip() if not name or name in names[:place] else name
        for place, name in enumerate(names)
    ]
    for row in rows:
        line = as_json(dict(zip(keys, row, strict=True))) + "\n"
        file.write(line.encode(errors="backslashreplace"))


def _xlsx(file: IO[bytes], names: list[str], rows: Iterable[list[Any]], layout: Layout) -> None:
    from cl_jax.learner.writing import workbook  # Late: most outputs are not workbooks.

    workbook.save(file, names, rows, layout)


_WRITERS = {".csv": _csv, ".jsonl": _jsonl, ".xlsx": _xlsx}
