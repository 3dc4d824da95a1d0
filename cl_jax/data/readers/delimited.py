"""CSV and its kin, and files of plain lines, which can look like them."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from cl_jax._util import limits
from cl_jax._util.errors import quote, warn
from cl_jax.data.readers import headers, tables
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.lines import Line, Lines
from cl_jax.data.readers.rows import Fields, Format

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"


class _Header(NamedTuple):
    line: Line
    delimiter: str
    names: list[str]
    kind: set[str]


def read(lines: Lines, options: ReadOptions, labelled: bool, bare: bool) -> Iterator[Fields]:
    """With any usual separator. If `bare` lines would do, a header must be beyond doubt."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))
    header = _header(lines, options, labelled)
    if bare and not _is_no_sentence(header, lines, options):
        yield from plain(lines, options, header.line if "text" in header.kind else None)
        return
    doubtful = not (bare or options.format == "csv" or headers.is_certain(header.names, options))
    if (options.format == "headerless" or doubtful) and (
        found := _without_header(lines, options, labelled)
    ):
        rows = _rows(lines, found[0], len(found[1]))
        yield lines.name, Format("a table without a header")
        yield from tables.under_header((lines.name, found[1]), rows, options, labelled)
        return
    skipped, names = 0, header.names
    while (line := next(lines)) != header.line:
        skipped += bool(line.text.strip())
    origin, delimiter = f"{lines.name}, line {line.number}", header.delimiter
    if line.text.count('"') % 2 and delimiter != "\t":  # A name goes on in the next line.
        lines.put_back([line])
        names = next(_rows(lines, delimiter, len(names)))[1]
    if skipped and len(names) == 1:
        warn(
            f"{origin} is read as the header, and what is above it as a title. See --format lines."
        )
    name = "TSV" if delimiter == "\t" else "CSV"
    yield lines.name, Format(name + f" with its header on line {line.number}" * bool(skipped))
    rows = _rows(lines, delimiter if len(names) > 1 else _NO_DELIMITER, len(names))
    yield from tables.under_header((origin, names), rows, options, labelled)


def plain(lines: Lines, options: ReadOptions, doubtful: Line | None = None) -> Iterator[Fields]:
    """A text a line. `doubtful` is one that could have been a header."""
    yield lines.name, Format("plain lines")
    expected = options.format or lines.name.lower().endswith(".txt")
    if doubtful:
        warn(
            f"{lines.name}, line {doubtful.number}: {quote(doubtful.text.strip())} is read as a "
            "text, like every line. If it is a header, give --format csv."
        )
    elif not expected and re.search(r"[,;|]\S|\t", lines.ahead(1)[0].text.strip()):
        warn(f"{lines.name} has no header that names a text column, so each line is a text.")
    yield from ((f"{lines.name}, line {n}", text.strip()) for n, text in lines if text.strip())


def _header(lines: Lines, options: ReadOptions, labelled: bool) -> _Header:
    """The likeliest, under any titles; failing that, the first line."""
    found: list[_Header] = []
    for count in range(1, headers.TITLE_ROWS + 2):
        # Read no further than need be: a pipe may be waiting for its first answer.
        if len(top := lines.ahead(count, wait=labelled or options.format == "csv")) < count:
            break
        for delimiter, cells in _ways(top[-1]):
            above = [headers.filled(own.names) for own in found if own.delimiter == delimiter]
            found.append(_Header(top[-1], delimiter, cells, headers.kind(cells, above, options)))
        if any("text" in own.kind and ("label" in own.kind or not labelled) for own in found):
            break
    return found[headers.best([own.kind for own in found], labelled) or 0]


def _is_no_sentence(header: _Header, lines: Lines, options: ReadOptions) -> bool:
    """Whether a header is not just one of many plain lines."""
    first, *others = lines.ahead(3, wait=False)
    spaced = f"{header.delimiter} " in header.line.text  # As in prose.
    if headers.is_certain(header.names, options):
        return first == header.line or (
            len(header.names) > 1 and (len(header.kind) == 2 or not spaced)
        )
    even = len(header.names) > 1 and all(header.delimiter in line.text for line in others[:1])
    return first == header.line and "text" in header.kind and even and not spaced


def _without_header(lines: Lines, options: ReadOptions, wait: bool) -> tuple[str, list[str]] | None:
    """The separator, and names for the columns."""
    top = lines.ahead(headers.SAMPLE_ROWS, wait)
    texts = [line.text for line in top]
    ways = {delimiter: _sample(texts, delimiter) for delimiter in "\t,;|"}
    if not options.format and all(re.match('[^,"]*, ', text) for text in texts):
        del ways[","]  # Such commas are those of prose.

    def even_rows(delimiter: str) -> int:
        rows = ways[delimiter]
        return sum(len(row) == len(rows[0]) > 1 for row in rows)

    delimiter = max(ways, key=even_rows)
    if 2 * even_rows(delimiter) <= len(ways[delimiter]):
        delimiter, ways[_NO_DELIMITER] = _NO_DELIMITER, [[line.text] for line in top]
    names = headers.missing(ways[delimiter], options)
    return (delimiter, names) if names else None


def _sample(texts: list[str], delimiter: str) -> list[list[str]]:
    try:
        return list(csv.reader(texts, delimiter=delimiter, strict=True))
    except csv.Error:  # Bare quotes, or a last row that is cut short.
        return [_split(text, delimiter) for text in texts]


def _ways(line: Line) -> list[tuple[str, list[str]]]:
    return sorted(((d, _split(line.text, d)) for d in _DELIMITERS), key=lambda way: -len(way[1]))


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
        cells = unquoted(first) if first.text.strip() else []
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
