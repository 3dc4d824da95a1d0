"""The sheets of .xlsx, .xls and .ods files, with each cell as the user sees it."""

import dataclasses
import datetime
import decimal
import functools
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from cl_jax._util import limits
from cl_jax._util.errors import UserError
from cl_jax.data.readers.rows import Shown, Unreadable

Place = tuple[int, int]  # A row from 1, and a column from 0.
_NO_VALUE = Unreadable("a formula with no saved value. Open and save the workbook to compute it")
_NUMBER_FORMAT = re.compile(r"([^#0,.]*)(#,##)?#*(0+)(?:\.(0+))?([^#0,.Ee/?]*)")


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Both functions read the file when they are called.

    Attributes:
      rows: yields each row's number and cells.
      behind: what some cells that seem empty really are: the top left cell of their merged range,
        or a formula without a value.
    """

    title: str
    visible: bool
    rows: Callable[[], Iterator[tuple[int, list[object]]]]
    behind: Callable[[], dict[Place, object]]


def kind_of_zip(stream: IO[bytes], name: str) -> str:
    with zipfile.ZipFile(stream) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.DOCUMENT_BYTES:
            raise UserError(
                f"{name} unpacks to more than {limits.DOCUMENT_BYTES:,} bytes. Save it as CSV."
            )
        return "ods" if "content.xml" in archive.namelist() else "xlsx"


def xlsx(stream: IO[bytes]) -> list[Sheet]:
    import openpyxl  # Late, like the others: most files are not workbooks.
    from openpyxl.utils.escape import unescape

    @functools.cache
    def load(whole: bool, values: bool) -> Any:
        stream.seek(0)
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
            own = io.BytesIO(stream.read())
            return openpyxl.load_workbook(own, read_only=not whole, data_only=values)

    def shown(cell: Any) -> object:
        if (value := cell.value) is None:
            return ""
        if cell.data_type == "e":
            return Unreadable(f"the spreadsheet error {value}", value)
        if isinstance(value, str):
            return (unescape(value.replace("_x000D_", "")) if "_x" in value else value).replace(
                "\r\n", "\n"
            )
        return _formatted(value, cell.number_format)

    def rows(sheet: Any) -> Iterator[tuple[int, list[object]]]:
        sheet.reset_dimensions()  # Some programs store a wrong size.
        for number, row in enumerate(sheet.iter_rows(min_row=1), 1):
            if row:
                yield number, [shown(cell) for cell in row]

    def behind(sheet: Any) -> dict[Place, object]:
        whole, cells = load(True, False)[sheet.title], {}
        # A formula that gives an empty text has a value, and its cell says that it is a text.
        for row in sheet.iter_rows():
            for cell in (c for c in row if c.value is None and hasattr(c, "row")):
                if cell.data_type == "n" and whole.cell(cell.row, cell.column).data_type == "f":
                    cells[cell.row, cell.column - 1] = _NO_VALUE
        ranges = [
            (r.min_row, r.max_row + 1, r.min_col - 1, r.max_col) for r in whole.merged_cells.ranges
        ]
        return _merged(ranges, rows(sheet)) | cells

    return [
        Sheet(
            own.title,
            own.sheet_state == "visible",
            functools.partial(rows, own),
            functools.partial(behind, own),
        )
        for own in load(False, True).worksheets
    ]


def xls(stream: IO[bytes]) -> list[Sheet]:
    import xlrd

    content = stream.read(limits.DOCUMENT_BYTES)
    book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=io.StringIO())

    def shown(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            error = xlrd.error_text_from_code[cell.value]
            return Unreadable(f"the spreadsheet error {error}", error)
        if isinstance(value := cell.value, str):
            return value.replace("\r\n", "\n")
        if cell.ctype == xlrd.XL_CELL_DATE:
            value = xlrd.xldate_as_datetime(value, book.datemode)
        layout = book.format_map[book.xf_list[cell.xf_index].format_key].format_str
        return _formatted(bool(value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else value, layout)

    def rows(sheet: Any) -> Iterator[tuple[int, list[object]]]:
        return ((n, [shown(cell) for cell in row]) for n, row in enumerate(sheet.get_rows(), 1))

    def behind(sheet: Any) -> dict[Place, object]:
        return _merged([(a + 1, b + 1, c, d) for a, b, c, d in sheet.merged_cells], rows(sheet))

    return [
        Sheet(
            own.name,
            not own.visibility,
            functools.partial(rows, own),
            functools.partial(behind, own),
        )
        for own in book.sheets()
    ]


def ods(stream: IO[bytes]) -> list[Sheet]:
    """Each cell of this format holds the very text that it shows."""
    from odf import opendocument, table, teletype

    def count(node: Any, name: str) -> int:
        return int(node.attributes.get((table.TABLENS, f"number-{name}"), 1))

    def sheet(own: Any) -> Sheet:
        found, ranges, number = [], [], 1
        for row in own.getElementsByType(table.TableRow):
            cells: list[object] = []
            for cell in (node for node in row.childNodes if node.nodeType == node.ELEMENT_NODE):
                lines = [teletype.extractText(p) for p in cell.childNodes if p.tagName == "text:p"]
                unsaved = not lines and (table.TABLENS, "formula") in cell.attributes
                down, across = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                if down * across > 1:
                    ranges.append((number, number + down, len(cells), len(cells) + across))
                cells += [_NO_VALUE if unsaved else "\n".join(lines)] * min(
                    count(cell, "columns-repeated"), 1024
                )
            if any(cells):  # A sheet ends with one empty row that repeats a million times.
                while cells[-1] == "":
                    cells.pop()
                found += [
                    (number + n, cells) for n in range(min(count(row, "rows-repeated"), 2**20))
                ]
            number += count(row, "rows-repeated")
        return Sheet(
            own.getAttribute("name"),
            True,
            lambda: iter(found),
            lambda: _merged(ranges, iter(found)),
        )

    return [sheet(own) for own in opendocument.load(stream).getElementsByType(table.Table)]


def _merged(
    ranges: list[tuple[int, int, int, int]], rows: Iterator[tuple[int, list[object]]]
) -> dict[Place, object]:
    """A range is its first row, the row after its last, and the same for its columns."""
    cells = dict(rows) if ranges else {}
    return {
        (row, column): own[left]
        for top, bottom, left, right in ranges
        if left < len(own := cells.get(top, []))
        for row in range(top, min(bottom, max(cells) + 1))
        for column in range(left, right)
    }


def _formatted(value: Any, layout: str | None) -> Shown:
    """Follows a format's digits, thousands, percent sign and literals. A date is in ISO form."""
    text = str(value)
    if isinstance(value, bool):
        text = text.upper()
    elif isinstance(value, datetime.datetime) and value.time() == datetime.time():
        text = value.date().isoformat()
    elif isinstance(value, int | float):
        text = str(int(value)) if float(value).is_integer() else f"{value:.15g}"
        if parts := _NUMBER_FORMAT.fullmatch(re.sub(r"\[[^]]*]|[_*].|;.*", "", layout or "")):
            before, groups, whole, decimals, after = (
                re.sub(r'["\\]', "", p or "") for p in parts.groups()
            )
            number = decimal.Decimal(text) * (100 if "%" in after else 1)
            width = len(whole) + len(decimals) + bool(decimals)
            with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
                digits = f"{abs(number):0{width}{',' * bool(groups)}.{len(decimals)}f}"
            text = f"{'-' * (number < 0)}{before}{digits}{after}"
    return Shown.of(text, value, layout or "General")
