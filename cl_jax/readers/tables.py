"""Rows under a header, and the delimited text files that hold them."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence

from cl_jax import limits
from cl_jax.errors import UserError
from cl_jax.readers import columns
from cl_jax.readers.columns import ReadOptions
from cl_jax.readers.lines import Line, Lines
from cl_jax.readers.records import Fields

TITLE_ROWS = 30
_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"


def best_header(rows: Sequence[Sequence[str]], options: ReadOptions) -> int | None:
    """The index of the first of the rows that look most like a header, if any does."""
    scores = [columns.header_score(row, options) for row in rows]
    return scores.index(max(scores)) if any(scores) else None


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
    for origin, cells in rows:
        plain = [str(cell).strip() for cell in cells]
        if not any(plain) or [*filter(None, plain)] == [*filter(None, names)]:
            continue
        if any(plain[len(names) :]):
            raise UserError(
                f"{origin}: {len(cells)} fields, but the header has {len(names)}. "
                "Put double quotes around a text that holds the separator."
            )
        pairs = itertools.zip_longest(names, cells, fillvalue="")
        yield origin, {name: cell for name, cell in pairs if name in wanted}


def read(lines: Lines, options: ReadOptions, labelled: bool, bare: bool) -> Iterator[Fields] | None:
    """CSV with any usual separator. Without a header, None if `bare` lines will do instead."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))

    def is_surely_header(cells: list[str]) -> bool:
        """So that a pipe is not kept waiting for rows that could only be a better one."""
        found = columns.candidates(cells, options).keys()
        return found >= {"text", "label"} or (not labelled and "text" in map(columns.fold, cells))

    top: list[Line] = []
    splits: list[tuple[int, str, list[str]]] = []
    for line in lines:
        top.append(line)
        splits += [(len(top), d, _split(line.text, d)) for d in _DELIMITERS if line.text.strip()]
        latest = (cells for *_, cells in splits[-len(_DELIMITERS) :])
        if len(splits) >= TITLE_ROWS * len(_DELIMITERS) or any(map(is_surely_header, latest)):
            break
    splits.sort(key=lambda split: (split[0], -len(split[2])))
    best = best_header([cells for *_, cells in splits], options)
    if best is not None and bare and splits[best][0] > splits[0][0] and len(splits[best][2]) == 1:
        best = None  # Among bare texts, a line that says only "message" is one more text.
    if not splits or (best is None and bare):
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
                parsed = next(
                    csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=True)
                )
            except csv.Error as error:
                # Tab-separated files are often written with no quoting, and hold bare quotes.
                if delimiter not in ("\t", _NO_DELIMITER) or len(cells) != width:
                    raise lines.error(first.number, _explain(error)) from error
                lines.put_back(used[1:])
            else:
                whole_rows = delimiter == "\t" and all(len(unquoted(u)) == width for u in used)
                if len(used) > 1 and whole_rows:  # A bare quote, closed by chance rows later.
                    lines.put_back(used[1:])
                else:
                    cells = parsed
        yield f"{lines.name}, line {first.number}", cells


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a quote is not closed within {limits.ROW_CHARACTERS:,} characters"
    if "end of data" in str(error):
        return "a quote opens here and is never closed"
    return 'text follows a closing quote. Inside a quoted field, write a quote as ""'
