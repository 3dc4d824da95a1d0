"""Excel workbooks (.xlsx)."""

import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from cl_jax._util import limits
from cl_jax._util.errors import UserError, warn
from cl_jax.data.readers import tables
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.records import Fields, Unreadable


def read(stream: IO[bytes], name: str, options: ReadOptions, labelled: bool) -> Iterator[Fields]:
    """The rows of one sheet. A formula gives the value that was saved with it."""
    sheets = _open(stream, name).worksheets
    if options.sheet is not None:
        titles = [sheet.title for sheet in sheets]
        if options.sheet not in titles:
            raise UserError(f"{name} has no sheet {options.sheet!r}, only {titles}.")
        sheets = [sheets[titles.index(options.sheet)]]
    found = []
    for sheet in sorted(sheets, key=lambda sheet: sheet.sheet_state != "visible"):
        rows = itertools.islice(_rows(sheet, name), tables.TITLE_ROWS + 1)
        if top := [(origin, list(map(str, cells))) for origin, cells in rows]:
            widths = [tables.filled(cells) for _, cells in top]
            kinds = [tables.header_kind(row[1], widths[:n], options) for n, row in enumerate(top)]
            index = tables.best_header(kinds, labelled) or 0
            found.append((sheet, top[index], index, kinds[index]))
    if not found:
        return
    sheet, header, index, kind = found[tables.best_header([f[3] for f in found], labelled) or 0]
    if others := [other.title for other, *_, own in found if other is not sheet and own >= kind]:
        warn(f"{name}: only the sheet {sheet.title!r} is read, not {others}. See --sheet.")
    body = itertools.islice(_rows(sheet, name), index + 1, None)
    # A cell to the right of the header is a note in the margin, not a split text.
    cut = ((origin, cells[: len(header[1])]) for origin, cells in body)
    yield from tables.under_header(header, cut, options, labelled)


def _open(stream: IO[bytes], name: str) -> Any:
    import openpyxl  # Late: most files are not workbooks.

    try:
        size = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
        if size <= limits.DOCUMENT_BYTES:
            with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
                return openpyxl.load_workbook(stream, read_only=True, data_only=True)
    except Exception as error:  # The zip and XML layers share no base class.
        raise UserError(f"{name} is damaged, or is not an .xlsx workbook: {error}") from error
    raise UserError(f"{name} unpacks to more than {limits.DOCUMENT_BYTES:,} bytes. Save it as CSV.")


def _rows(sheet: Any, name: str) -> Iterator[tuple[str, list[object]]]:
    """The rows that are not blank."""
    sheet.reset_dimensions()  # Some programs store a wrong size.
    number = 0
    try:
        for number, row in enumerate(sheet.iter_rows(min_row=1), 1):
            if any(cells := [_shown(cell) for cell in row]):
                yield f"{name}, sheet {sheet.title!r}, row {number}", cells
    except Exception as error:
        raise UserError(f"{name}, sheet {sheet.title!r}, row {number + 1}: {error}.") from error


def _shown(cell: Any) -> object:
    """A cell as the text that the user sees in it."""
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return Unreadable(f"the spreadsheet error {value}")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and float(value).is_integer():
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format or "") else 0
        return str(int(value)).zfill(digits)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value).replace("_x000D_", "").replace("\r\n", "\n")
