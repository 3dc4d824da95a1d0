"""A table as an .xlsx workbook that is pleasant to label in."""

import contextlib
import datetime
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

import openpyxl
from openpyxl.comments import Comment
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from cl_jax.learner.writing.cells import as_text, plain
from cl_jax.learner.writing.layout import Layout
from cl_jax.runtime.records.cells import Shown

_MOST_ROWS = 2**20
_MOST_CHARACTERS = 32767
_ROWS_MEASURED = 200
_NARROWEST = 10
_WIDEST = 70
# XML cannot hold most control characters, so the format has an escape for them.
_TO_ESCAPE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
)
_WRAPPED = Alignment(wrap_text=True, vertical="top")


def save(file: IO[bytes], names: list[str], rows: Iterable[list[Any]], layout: Layout) -> None:
    """Raises ValueError for what a workbook cannot hold."""
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("rows")
    rows = iter(rows)
    top = list(itertools.islice(rows, _ROWS_MEASURED))
    widths = [
        _width([name, *(row[n] for row in top), *layout.choices.get(name, ())])
        for n, name in enumerate(names)
    ]
    for number, width in enumerate(widths, 1):
        column = sheet.column_dimensions[get_column_letter(number)]
        column.width = width
    sheet.freeze_panes = "A2"

    with contextlib.ExitStack() as unfinished:
        unfinished.callback(sheet.close)
        sheet.append([_header(sheet, name, layout) for name in names])
        last_row = 1
        for last_row, row in enumerate(itertools.chain(top, rows), 2):
            if last_row > _MOST_ROWS:
                raise ValueError(f"a sheet holds at most {_MOST_ROWS:,} rows")
            sheet.append([_cell(sheet, *pair) for pair in zip(row, widths, strict=True)])
        unfinished.pop_all()
    _add_notes(book, layout)
    _add_drop_downs(book, sheet, names, max(last_row, 2), layout)
    book.save(file)


def _width(values: Sequence[Any]) -> int:
    return min(max(_NARROWEST, *(len(as_text(value)) + 2 for value in values)), _WIDEST)


def _header(sheet: Any, name: str, layout: Layout) -> Any:
    cell = _text_cell(sheet, name)
    cell.font = Font(bold=True)
    if name in layout.notes:
        cell.comment = Comment(layout.notes[name], "cl_jax", height=110, width=320)
    return cell


def _cell(sheet: Any, value: Any, width: int) -> Any:
    if isinstance(value, Shown):
        cell = openpyxl.cell.WriteOnlyCell(sheet, value.value)
        cell.number_format = value.number_format
        return cell
    is_date = isinstance(value, datetime.date) and value == value  # pandas' NaT is no date.
    if is_date and not getattr(value, "tzinfo", None):
        return value
    value = plain(value)
    if value is None or (isinstance(value, int | float) and abs(value) < 1e15):
        return value
    cell = _text_cell(sheet, as_text(value))
    if isinstance(value, str) and len(value) > width:
        cell.alignment = _WRAPPED
    return cell


def _text_cell(sheet: Any, text: str) -> Any:
    """It is never a formula."""
    text = _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"a cell holds at most {_MOST_CHARACTERS:,} characters")
    cell = openpyxl.cell.WriteOnlyCell(sheet, text)
    cell.data_type = "s"
    return cell


def _add_notes(book: Any, layout: Layout) -> None:
    if layout.notes:
        sheet = book.create_sheet("about")
        sheet.column_dimensions["A"].width = 140
        for name, note in layout.notes.items():
            sheet.append([f"The column {name}: {note}"])


def _add_drop_downs(book: Any, sheet: Any, names: list[str], last_row: int, layout: Layout) -> None:
    """The choices are on a hidden sheet, since a list in the rule itself is limited in length."""
    for number, (name, choices) in enumerate(layout.choices.items(), 1):
        listing = book.create_sheet(f"choices{number}")
        listing.sheet_state = "hidden"
        listing.append(["What the drop-down list offers"])
        for choice in choices:
            listing.append([_text_cell(listing, choice)])
        rule = DataValidation(
            type="list",
            formula1=f"{listing.title}!$A$2:$A${len(choices) + 1}",
            allow_blank=True,
            showErrorMessage=True,
            errorStyle="stop" if layout.only_choices else "warning",
            error="That is not one of the model's classes.",
        )
        letter = get_column_letter(names.index(name) + 1)
        rule.add(f"{letter}2:{letter}{last_row}")
        sheet.data_validations.append(rule)
