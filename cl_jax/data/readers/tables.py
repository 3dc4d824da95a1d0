"""Rows under a header, and the delimited text files that hold them."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence

from cl_jax._util import limits
from cl_jax._util.errors import UserError
from cl_jax.data.readers import columns
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.lines import Line, Lines
from cl_jax.data.readers.records import Fields

TITLE_ROWS = 30
_WORDS_IN_A_NAME = 3
_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"


def header_kind(cells: Sequence[str], above: Iterable[int], options: ReadOptions) -> set[str]:
    """Which of `text` and `label` a row names, if it can be a header at all.

    A row of data may hold a word such as "question". So a row that does not name both must be made
    of short names, and be wider than the titles above it, whose widths are `above`.
    """
    named = columns.candidates(cells, options).keys() & {"text", "label"}
    width = filled(cells)
    is_narrow = width == 1 and columns.fold("".join(cells)) == "text"
    under_titles = all(other < width + is_narrow for other in above)
    short = options.text_column or all(len(cell.split()) <= _WORDS_IN_A_NAME for cell in cells)
    return named if len(named) == 2 or (under_titles and short) else set()


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def best_header(kinds: Sequence[set[str]], labelled: bool) -> int | None:
    """The first row that names all that is needed; else the first that names any of it."""
    needed = {"text", "label"} if labelled else {"text"}
    whole = (index for index, kind in enumerate(kinds) if kind >= needed)
    return next(whole, next((index for index, kind in enumerate(kinds) if kind), None))


def under_header(
    header: tuple[str, Sequence[str]],
    rows: Iterable[tuple[str, Sequence[object]]],
    options: ReadOptions,
    labelled: bool,
) -> Iterator[Fields]:
    """Names the cells of `(origin, cells)` rows. Blank rows and repeats of the header are left."""
    origin, names = header[0], tuple(name.strip() for name in header[1])
    try:
        wanted = set(columns.roles(names, options, labelled).values())
    except ValueError as error:
        raise UserError(f"{origin}: {error}.") from error
    usual = 0
    for origin, cells in rows:
        plain = [str(cell).strip() for cell in cells]
        if not any(plain) or [*filter(None, plain)] == [*filter(None, names)]:
            continue
        usual = usual or len(cells)
        # Empty fields past the header are harmless, unless a split text has pushed them there.
        pushed = len(cells) > len(names) and names[-1] not in wanted
        pushed = pushed and (len(cells) != usual or any(str(c).startswith(" ") for c in cells))
        if pushed or any(plain[len(names) :]):
            raise UserError(
                f"{origin}: {len(cells)} fields, but the header has {len(names)}. "
                "Put double quotes around a text that holds the separator."
            )
        pairs = itertools.zip_longest(names, cells, fillvalue="")
        yield origin, {name: cell for name, cell in pairs if name in wanted}


def read(lines: Lines, options: ReadOptions, labelled: bool, bare: bool) -> Iterator[Fields] | None:
    """CSV with any usual separator. Without a header, None if `bare` lines will do instead."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))
    top: list[Line] = []
    splits: list[tuple[int, str, list[str]]] = []
    kinds: list[set[str]] = []
    for line in lines:
        top.append(line)
        if not line.text.strip():
            continue
        ways = sorted(((d, _split(line.text, d)) for d in _DELIMITERS), key=lambda w: -len(w[1]))
        for delimiter, cells in ways:
            above = [filled(other) for _, used, other in splits if used == delimiter]
            kinds.append(header_kind(cells, above, options))
            splits.append((len(top), delimiter, cells))
        # Read no further than need be: a pipe may be waiting for its first answer.
        found = any("text" in kind and ("label" in kind or not labelled) for kind in kinds)
        if found or len(splits) > TITLE_ROWS * len(_DELIMITERS):
            break
    best = best_header(kinds, labelled)
    if not splits or (bare and (best is None or "text" not in kinds[best])):
        lines.put_back(top)
        return None
    count, delimiter, names = splits[best or 0]
    lines.put_back(top[count:])
    rows = _rows(lines, delimiter if len(names) > 1 else _NO_DELIMITER, len(names))
    header = f"{lines.name}, line {top[count - 1].number}", names
    return under_header(header, rows, options, labelled)


def _split(text: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [text]


def _rows(lines: Lines, delimiter: str, width: int) -> Iterator[tuple[str, list[str]]]:
    used: list[Line] = []

    def feed() -> Iterator[str]:
        for line in lines:
            used.append(line)
            yield line.text

    def unquoted(line: Line) -> list[str]:
        return line.text.rstrip("\r\n").split(delimiter)

    for first in lines:
        cells = unquoted(first)
        if '"' in first.text:
            used.clear()
            lines.put_back([first])
            try:
                spaced = f'{delimiter} "' in first.text and f'{delimiter} ""' not in first.text
                parsed = next(
                    csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=spaced)
                )
            except csv.Error as error:
                # Tab-separated files are often written with no quoting, and hold bare quotes.
                if delimiter not in ("\t", _NO_DELIMITER) or len(cells) != width:
                    raise lines.error(first.number, _explain(error)) from error
                lines.put_back(used[1:])
            else:
                whole_rows = delimiter == "\t" and len(cells) == len(unquoted(used[-1])) == width
                if len(used) > 1 and whole_rows:  # A bare quote, closed by chance rows later.
                    lines.put_back(used[1:])
                else:
                    cells = [cell.replace("\r\n", "\n") for cell in parsed]
        yield f"{lines.name}, line {first.number}", cells


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a quote is not closed within {limits.ROW_CHARACTERS:,} characters"
    if "end of data" in str(error):
        return "a quote opens here and is never closed"
    return 'text follows a closing quote. Inside a quoted field, write a quote as ""'
