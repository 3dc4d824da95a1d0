"""The table in a workbook."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import IO

from cl_jax._util.errors import UserError, warn
from cl_jax.data.readers import headers, sheets, tables
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.rows import Fields, Format, Unreadable
from cl_jax.data.readers.sheets import Sheet


def read(
    stream: IO[bytes], name: str, zipped: bool, options: ReadOptions, labelled: bool
) -> Iterator[Fields]:
    """The rows of one sheet. A formula gives the value that was saved with it."""
    with _reading(name):
        kind = sheets.kind_of_zip(stream, name) if zipped else "xls"
        book = {"xlsx": sheets.xlsx, "xls": sheets.xls, "ods": sheets.ods}[kind](stream)
        if options.sheet is not None:
            if options.sheet not in (titles := [sheet.title for sheet in book]):
                raise UserError(f"{name} has no sheet {options.sheet!r}, only {titles}.")
            book = [book[titles.index(options.sheet)]]
        found = []
        for sheet in sorted(book, key=lambda sheet: not sheet.visible):
            if top := _top(sheet, headers.TITLE_ROWS + 1):
                widths = [headers.filled(cells) for _, cells in top]
                kinds = [headers.kind(row[1], widths[:n], options) for n, row in enumerate(top)]
                index = headers.best(kinds, labelled) or 0
                found.append((sheet, top[index], kinds[index]))
        if not found:
            return
        sheet, (number, names), named = found[headers.best([f[2] for f in found], labelled) or 0]
        if others := [
            other.title for other, _, own in found if other is not sheet and own >= named
        ]:
            warn(f"{name}: only the sheet {sheet.title!r} is read, not {others}. See --sheet.")
        place = f"{name}, sheet {sheet.title!r}"
        origin, described = f"{place}, row {number}", f"the {kind} sheet {sheet.title!r}"
        if options.format == "headerless" or not headers.is_certain(names, options):
            sample = [cells for _, cells in _top(sheet, headers.SAMPLE_ROWS)]
            width = max(map(len, sample))
            if own := headers.missing([[*c, *[""] * (width - len(c))] for c in sample], options):
                number, names, described = 0, own, f"{described} without a header"
        yield name, Format(described)
        needed = set(tables.wanted(origin, names, options, labelled).values())
        places = [column for column, own in enumerate(names) if own.strip() in needed]
        body = (
            (f"{place}, row {n}", cells) for n, cells in _body(sheet, number, len(names), places)
        )
        yield from tables.under_header((origin, names), body, options, labelled, margin=True)


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (UserError, Warning):
        raise
    except Exception as error:  # The libraries' zip, XML and OLE layers share no base class.
        raise UserError(
            f"{name} is damaged, has a password, or is not a workbook: {error}"
        ) from error


def _top(sheet: Sheet, count: int) -> list[tuple[int, list[str]]]:
    rows = itertools.islice(((n, cells) for n, cells in sheet.rows() if any(cells)), count)
    return [(number, list(map(str, cells))) for number, cells in rows]


def _body(
    sheet: Sheet, header: int, width: int, needed: list[int]
) -> Iterator[tuple[int, list[object]]]:
    behind = functools.cache(sheet.behind)  # Slow, so only a gap in a needed column asks for it.
    for number, row in sheet.rows():
        if number > header:
            cells, blank = [*row, *[""] * width][:width], not any(row)
            for column in (column for column in needed if cells[column] == ""):
                hidden = behind().get((number, column), "")
                # A banner that is merged across the table is not both a text and its label.
                own = not (blank or hidden in [cells[other] for other in needed])
                cells[column] = hidden if isinstance(hidden, Unreadable) or own else ""
            if any(cells):
                yield number, cells + row[width:]
