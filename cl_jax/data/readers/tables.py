"""Rows of cells under a header, whatever file holds them."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cl_jax.data.readers import headers
from cl_jax.data.readers.events import BadRow, Event, Format, Notice, skipped
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records import columns
from cl_jax.runtime.records.cells import Row
from cl_jax.runtime.records.columns import ReadOptions

# What a spreadsheet would run as a formula. Our own CSV files put a quote mark before it.
FORMULA = re.compile(r"'*(?![-+]?[\d.]+$)[-=+@\t\r]")
_NEW_HEADER = Notice(
    "row is a second header with other columns, by which the rows under it are read",
    "rows are further headers with other columns, by which the rows under them are read",
)
_LONGEST_NAME = 60


class _Header:
    """A row of column names, by which the rows under it are read."""

    def __init__(
        self, origin: str, names: Sequence[str], options: ReadOptions, labelled: bool
    ) -> None:
        self.names = tuple(name.strip() for name in names)
        self.roles = column_roles(origin, self.names, options, labelled)
        self._labelled = labelled
        self._places = [(name, self.names.index(name)) for name in self.roles.values()]
        self._folded = {columns.fold(name) for name in self.names if name}
        self._text_name = self.roles["text"].casefold()
        self._is_advice = {"score", "suggested"} <= {*self.names} and "label" in self.roles
        self._is_our_output = "score" in self.names and {"suggested", "prediction"} & {*self.names}
        self._usual_length = 0

    def is_repeated_by(self, texts: Sequence[str]) -> bool:
        """Recognises a header further down, even with its columns moved, dropped or recased."""
        if self._text_name not in map(str.casefold, texts):
            return False
        filled = [columns.fold(text[:_LONGEST_NAME]) for text in texts if text]
        shared = len(self._folded.intersection(filled))
        return shared >= min(2, len(self._folded)) and 2 * shared >= len(filled)

    def read(self, cells: Sequence[Any], texts: Sequence[str], margin: bool) -> object:
        """`texts` are the cells as stripped text. `under_header` describes `margin`."""
        names = self.names
        width = len(names)
        self._usual_length = self._usual_length or len(cells)
        notes: Sequence[Any] = ()
        if len(cells) > width:
            has_more = any(texts[width:])
            if not margin and (has_more or self._was_pushed_right(cells)):
                return BadRow(
                    f"{len(cells)} fields, but the header has {width}. "
                    "Put double quotes around a text that holds the separator"
                )
            notes = cells[width:] if has_more else ()
        if len(cells) != width:
            cells = [*cells, *[""] * width][:width]
        if self._is_our_output:
            cells = [_unescaped(cell) for cell in cells]
        row = Row([(name, cells[place]) for name, place in self._places])
        if self._is_advice and self._labelled and not str(row[self.roles["label"]]).strip():
            return skipped("left without a label")
        if notes:
            return row.within((*names, *[""] * len(notes)), [*cells, *notes])
        return row.within(names, cells)

    def _was_pushed_right(self, cells: Sequence[Any]) -> bool:
        """Empty fields past the header are harmless, unless a split text has pushed them there."""
        is_odd = len(cells) != self._usual_length or any(str(c).startswith(" ") for c in cells)
        return is_odd and self.names[-1] not in self.roles.values()


def under_header(
    header_row: tuple[str, Sequence[str]],
    rows: Iterable[Event],
    options: ReadOptions,
    labelled: bool,
    margin: bool = False,
) -> Iterator[Event]:
    """Names the cells of `(origin, cells)` rows. Blank rows and repeats of the header are left.

    Args:
      margin: whether cells to the right of the header are notes, rather than a split text.
    """
    header = _Header(*header_row, options, labelled)
    for origin, cells in rows:
        if type(cells) is not list:
            yield origin, cells
            continue
        texts = [str(cell).strip() for cell in cells]
        if len(header.names) == 1 and not labelled:  # Here `""` is a row, and so is "text".
            if cells:
                yield origin, header.read(cells, texts, margin)
        elif header.is_repeated_by(texts):
            if [*filter(None, texts)] != [*filter(None, header.names)]:
                header = _Header(origin, texts, options, labelled)
                yield origin, _NEW_HEADER
        elif any(texts):
            yield origin, header.read(cells, texts, margin)


def column_roles(
    origin: str, names: Sequence[str], options: ReadOptions, labelled: bool
) -> dict[str, str]:
    """Gives the column for each role."""
    try:
        return columns.roles(tuple(name.strip() for name in names), options, labelled)
    except ValueError as error:
        message = f"{origin}: {error}."
        may_lack_header = "Name it" in message or (options.text_column or "").isdecimal()
        if may_lack_header and options.format != "headerless":
            message += " If no row is a header, give --format headerless."
        raise UserError(message) from error


def of_lists(rows: Iterable[Event], options: ReadOptions, labelled: bool) -> Iterator[Event]:
    """Reads a table whose first row may be its header."""
    rows = iter(rows)
    top = list(itertools.islice(rows, headers.SAMPLE_ROWS))
    origin = top[0][0]
    sample = [list(map(str, cells)) for _, cells in top]
    has_header = options.format != "headerless" and headers.is_certain(sample[0], options)
    guessed = None if has_header else headers.guessed_names(sample, options)
    yield origin, Format("lists of cells")
    body = itertools.chain(top if guessed else top[1:], rows)
    yield from under_header((origin, guessed or sample[0]), body, options, labelled)


def _unescaped(cell: object) -> object:
    escaped = type(cell) is str and cell.startswith("'") and FORMULA.match(cell)
    return str(cell)[1:] if escaped else cell
