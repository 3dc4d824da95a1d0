"""The sheets of .xlsx, .xls and .ods files, with each cell as the user sees it.

Each library is imported late, since most files are not workbooks.
"""

import dataclasses
import datetime
import decimal
import functools
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

from cl_jax.runtime.records.cells import Shown, Unreadable, whole_characters

Place = tuple[int, int]  # A row from 1, and a column from 0.
NumberedRows = Iterator[tuple[int, list[object]]]
_NO_VALUE = Unreadable("a formula with no saved value. Open and save the workbook to compute it")
_NUMBER_FORMAT = re.compile(r"([^#0,.]*)(#,##)?#*(0+)(?:\.(0+))?([^#0,.Ee/?]*)")
_CALC = "urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"
_MOST_REPEATED_COLUMNS = 1024
_MOST_REPEATED_ROWS = 2**20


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
    rows: Callable[[], NumberedRows]
    behind: Callable[[], dict[Place, object]]


class _Merged(NamedTuple):
    rows: range
    columns: range


def xlsx(stream: IO[bytes]) -> list[Sheet]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    @functools.cache
    def load(with_formulas: bool) -> Any:
        stream.seek(0)
        content = io.BytesIO(stream.read())
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
            streaming = not with_formulas
            return openpyxl.load_workbook(content, read_only=streaming, data_only=streaming)

    def shown(cell: Any) -> object:
        value = cell.value
        if value is None:
            return ""
        if cell.data_type == "e":
            return _error(value)
        if not isinstance(value, str):
            return _formatted(value, cell.number_format)
        return _with_line_feeds(whole_characters(unescape(value)) if "_x" in value else value)

    def rows(sheet: Any) -> NumberedRows:
        sheet.reset_dimensions()  # Some programs store a wrong size.
        for number, row in enumerate(sheet.iter_rows(min_row=1), 1):
            if row:
                yield number, [shown(cell) for cell in row]

    def behind(sheet: Any) -> dict[Place, object]:
        formulas = load(with_formulas=True)[sheet.title]
        merged = [
            _Merged(range(r.min_row, r.max_row + 1), range(r.min_col - 1, r.max_col))
            for r in formulas.merged_cells.ranges
        ]
        cells = _under_merged(merged, rows(sheet))
        # A formula that gives an empty text has a value, and its cell says that it is a text.
        empty = (c for row in sheet.iter_rows() for c in row if c.value is None)
        for cell in (c for c in empty if hasattr(c, "row") and c.data_type == "n"):
            if formulas.cell(cell.row, cell.column).data_type == "f":
                cells[cell.row, cell.column - 1] = _NO_VALUE
        return cells

    return [
        Sheet(
            title=sheet.title,
            visible=sheet.sheet_state == "visible",
            rows=functools.partial(rows, sheet),
            behind=functools.partial(behind, sheet),
        )
        for sheet in load(with_formulas=False).worksheets
    ]


def xls(stream: IO[bytes]) -> list[Sheet]:
    import xlrd

    content = stream.read()
    book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=io.StringIO())

    def shown(cell: Any) -> object:
        value = cell.value
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return _error(xlrd.error_text_from_code[value])
        if isinstance(value, str):
            return _with_line_feeds(value)
        if cell.ctype == xlrd.XL_CELL_DATE:
            value = xlrd.xldate_as_datetime(value, book.datemode)
        elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
            value = bool(value)
        return _formatted(value, book.format_map[book.xf_list[cell.xf_index].format_key].format_str)

    def rows(sheet: Any) -> NumberedRows:
        for number, row in enumerate(sheet.get_rows(), 1):
            yield number, [shown(cell) for cell in row]

    def behind(sheet: Any) -> dict[Place, object]:
        merged = [
            _Merged(range(top + 1, bottom + 1), range(left, right))
            for top, bottom, left, right in sheet.merged_cells
        ]
        return _under_merged(merged, rows(sheet))

    return [
        Sheet(
            title=sheet.name,
            visible=not sheet.visibility,
            rows=functools.partial(rows, sheet),
            behind=functools.partial(behind, sheet),
        )
        for sheet in book.sheets()
    ]


def ods(stream: IO[bytes]) -> list[Sheet]:
    """Each cell of this format holds the very text that it shows."""
    from odf import opendocument, style, table, teletype

    def count(node: Any, name: str) -> int:
        return int(node.attributes.get((table.TABLENS, f"number-{name}"), 1))

    def shown(cell: Any) -> object:
        lines = [teletype.extractText(p) for p in cell.childNodes if p.tagName == "text:p"]
        if cell.attributes.get((_CALC, "value-type")) == "error":
            return _error("\n".join(lines))
        is_unsaved = not lines and (table.TABLENS, "formula") in cell.attributes
        return _NO_VALUE if is_unsaved else "\n".join(lines)

    def sheet(node: Any) -> Sheet:
        rows: list[tuple[int, list[object]]] = []
        merged = []
        number = 1
        for row in node.getElementsByType(table.TableRow):
            cells: list[object] = []
            for cell in (child for child in row.childNodes if child.nodeType == child.ELEMENT_NODE):
                down = range(number, number + count(cell, "rows-spanned"))
                across = range(len(cells), len(cells) + count(cell, "columns-spanned"))
                if len(down) * len(across) > 1:
                    merged.append(_Merged(down, across))
                cells += [shown(cell)] * min(
                    count(cell, "columns-repeated"), _MOST_REPEATED_COLUMNS
                )
            repeats = count(row, "rows-repeated")
            if any(cells):  # A sheet ends with one empty row that repeats a million times.
                while cells[-1] == "":
                    cells.pop()
                rows += [(number + n, cells) for n in range(min(repeats, _MOST_REPEATED_ROWS))]
            number += repeats
        return Sheet(
            title=node.getAttribute("name"),
            visible=node.getAttribute("stylename") not in hidden_styles,
            rows=lambda: iter(rows),
            behind=lambda: _under_merged(merged, rows),
        )

    book = opendocument.load(stream)
    hidden_styles = {
        properties.parentNode.getAttribute("name")
        for properties in book.getElementsByType(style.TableProperties)
        if properties.getAttribute("display") == "false"
    }
    return [sheet(node) for node in book.getElementsByType(table.Table)]


def _error(shown: str) -> Unreadable:
    return Unreadable(f"the spreadsheet error {shown}", shown)


def _with_line_feeds(text: str) -> str:
    return re.sub(r"\r+\n?", "\n", text) if "\r" in text else text


def _under_merged(
    merged: list[_Merged], rows: Iterable[tuple[int, list[object]]]
) -> dict[Place, object]:
    """Gives every place in a merged range the range's top left cell."""
    by_number = dict(rows) if merged else {}
    last_row = max(by_number, default=0)
    cells: dict[Place, object] = {}
    for down, across in merged:
        top = by_number.get(down.start, [])
        if across.start < len(top):
            for row in range(down.start, min(down.stop, last_row + 1)):
                cells |= {(row, column): top[across.start] for column in across}
    return cells


def _formatted(value: Any, layout: str | None) -> Shown:
    """Shows a number as its cell does, and a date in ISO form."""
    text = str(value)
    if isinstance(value, bool):
        text = text.upper()
    elif isinstance(value, datetime.datetime) and value.time() == datetime.time():
        text = value.date().isoformat()
    elif isinstance(value, int | float):
        text = str(int(value)) if float(value).is_integer() else f"{value:.15g}"
        text = _in_number_format(decimal.Decimal(text), layout or "") or text
    return Shown.of(text, value, layout or "General")


def _in_number_format(number: decimal.Decimal, layout: str) -> str | None:
    """Follows a format's digits, thousands, percent sign and literals; None for any other."""
    parts = _NUMBER_FORMAT.fullmatch(re.sub(r"\[[^]]*]|[_*].|;.*", "", layout))
    if not parts:
        return None
    before, thousands, whole, decimals, after = (
        re.sub(r'["\\]', "", part or "") for part in parts.groups()
    )
    if "%" in after:
        number *= 100
    width = len(whole) + len(decimals) + bool(decimals)
    grouping = "," if thousands else ""
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        digits = f"{abs(number):0{width}{grouping}.{len(decimals)}f}"
    sign = "-" if number < 0 else ""
    return f"{sign}{before}{digits}{after}"
