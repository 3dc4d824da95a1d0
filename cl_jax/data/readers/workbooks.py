"""The table in a workbook."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from cl_jax.data.readers import headers, sheets, tables
from cl_jax.data.readers.events import Event, Format
from cl_jax.data.readers.sheets import NumberedRows, Sheet
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.records.cells import Unreadable
from cl_jax.runtime.records.columns import ReadOptions

_READERS = {"xlsx": sheets.xlsx, "xls": sheets.xls, "ods": sheets.ods}


class _Table(NamedTuple):
    """A sheet, with its likeliest header's row number, cells and roles."""

    sheet: Sheet
    header_row: int
    names: list[str]
    roles: set[str]


def kind_of_zip(members: Sequence[str], name: str) -> str | None:
    """Says which kind of workbook an archive is, if it is one."""
    if "content.xml" in members:
        return "ods"
    if "[Content_Types].xml" in members or name.lower().endswith(".xlsx"):
        return "xlsx"
    return None


def read(
    stream: IO[bytes], name: str, kind: str, options: ReadOptions, labelled: bool
) -> Iterator[Event]:
    """Reads one sheet. A formula gives the value that was saved with it."""
    with _damage_explained(name):
        table = _chosen_table(_READERS[kind](stream), name, options, labelled)
        if table is None:
            return
        sheet, header_row, names, _ = table
        place = f"{name}, sheet {sheet.title!r}"
        origin = f"{place}, row {header_row}"
        described = f"the {kind} sheet {sheet.title!r}"
        is_doubtful = options.format == "headerless" or not headers.is_certain(names, options)
        if is_doubtful and (guessed := _guessed_names(sheet, options)):
            header_row = 0
            names = guessed
            described += " without a header"
        yield name, Format(described)
        needed = set(tables.column_roles(origin, names, options, labelled).values())
        needed_columns = [column for column, cell in enumerate(names) if cell.strip() in needed]
        body = _body(sheet, header_row, len(names), needed_columns)
        rows = ((f"{place}, row {number}", cells) for number, cells in body)
        yield from tables.under_header((origin, names), rows, options, labelled, margin=True)


def _chosen_table(
    book: list[Sheet], name: str, options: ReadOptions, labelled: bool
) -> _Table | None:
    if options.sheet is not None:
        titles = [sheet.title for sheet in book]
        if options.sheet not in titles:
            raise UserError(f"{name} has no sheet {options.sheet!r}, only {titles}.")
        book = [book[titles.index(options.sheet)]]
    found = []
    for sheet in sorted(book, key=lambda sheet: not sheet.visible):
        top = _top(sheet, headers.TITLE_ROWS + 1)
        widths = [headers.filled(cells) for _, cells in top]
        roles = [headers.named_roles(row[1], widths[:n], options) for n, row in enumerate(top)]
        if top:
            index = headers.best(roles, labelled)
            found.append(_Table(sheet, *top[index], roles[index]))
    if not found:
        return None
    chosen = found[headers.best([table.roles for table in found], labelled)]
    rivals = [t.sheet.title for t in found if t is not chosen and t.roles >= chosen.roles]
    if rivals:
        warn(f"{name}: only the sheet {chosen.sheet.title!r} is read, not {rivals}. See --sheet.")
    return chosen


def _guessed_names(sheet: Sheet, options: ReadOptions) -> list[str] | None:
    sample = [cells for _, cells in _top(sheet, headers.SAMPLE_ROWS)]
    width = max(map(len, sample))
    return headers.guessed_names([cells + [""] * (width - len(cells)) for cells in sample], options)


@contextlib.contextmanager
def _damage_explained(name: str) -> Iterator[None]:
    try:
        yield
    except (UserError, Warning):
        raise
    except Exception as error:  # The libraries' zip, XML and OLE layers share no base class.
        raise UserError(
            f"{name} is damaged, has a password, or is not a workbook: {error}"
        ) from error


def _top(sheet: Sheet, count: int) -> list[tuple[int, list[str]]]:
    filled = ((number, cells) for number, cells in sheet.rows() if any(cells))
    return [(number, list(map(str, cells))) for number, cells in itertools.islice(filled, count)]


def _body(sheet: Sheet, header_row: int, width: int, needed: list[int]) -> NumberedRows:
    behind = functools.cache(sheet.behind)  # Slow, so only a gap in a needed column asks for it.
    for number, row in sheet.rows():
        if number <= header_row:
            continue
        cells = [*row, *[""] * width][:width]
        for column in (column for column in needed if cells[column] == ""):
            hidden = behind().get((number, column), "")
            # A banner that is merged across the table is not both a text and its label.
            is_banner = not any(row) or hidden in [cells[other] for other in needed]
            if isinstance(hidden, Unreadable) or not is_banner:
                cells[column] = hidden
        if any(cells):
            yield number, cells + row[width:]
