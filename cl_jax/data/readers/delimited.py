"""CSV and its kin, and files of plain lines, which can look like them."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from cl_jax.data.readers import headers, tables
from cl_jax.data.readers.events import BadRow, Event, Format
from cl_jax.data.readers.lines import Line, Lines
from cl_jax.runtime import limits
from cl_jax.runtime.errors import quote, warn
from cl_jax.runtime.records.columns import ReadOptions

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"


class _Header(NamedTuple):
    """A line as it would be read with one delimiter, and the roles that it would then name."""

    line: Line
    delimiter: str
    names: list[str]
    roles: set[str]


def read(lines: Lines, options: ReadOptions, labelled: bool, may_be_lines: bool) -> Iterator[Event]:
    """Reads a table with any usual separator.

    Args:
      may_be_lines: whether plain lines would do, so that a header must be beyond doubt.
    """
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))
    header = _likeliest_header(lines, options, labelled)
    if may_be_lines and not _is_no_sentence(header, lines, options):
        yield from plain(lines, options, header.line if "text" in header.roles else None)
        return
    is_sure = may_be_lines or options.format == "csv" or headers.is_certain(header.names, options)
    if options.format == "headerless" or not is_sure:
        delimiter, guessed = _without_header(lines, options, wait=labelled)
        if guessed:
            rows = _RowReader(lines, delimiter, len(guessed)).rows()
            yield lines.name, Format("a table without a header")
            yield from tables.under_header((lines.name, guessed), rows, options, labelled)
            return
    yield from _with_header(header, lines, options, labelled)


def _with_header(
    header: _Header, lines: Lines, options: ReadOptions, labelled: bool
) -> Iterator[Event]:
    line, delimiter, names, _ = header
    origin = lines.origin(line.number)
    if line.fault:
        raise lines.error(line.number, line.fault)
    titles = 0
    while (above := next(lines)) != line:
        titles += bool(above.text.strip())
    if line.text.count('"') % 2 and delimiter != "\t":  # A name goes on in the next line.
        lines.put_back([line])
        cells = next(_RowReader(lines, delimiter, len(names)).rows())[1]
        if type(cells) is BadRow:
            raise lines.error(line.number, cells.cause)
        names = cells
    if titles and len(names) == 1:
        warn(
            f"{origin} is read as the header, and what is above it as a title. See --format lines."
        )
    described = "TSV" if delimiter == "\t" else "CSV"
    if titles:
        described += f" with its header on line {line.number}"
    yield lines.name, Format(described)
    reader = _RowReader(lines, delimiter if len(names) > 1 else _NO_DELIMITER, len(names))
    yield from tables.under_header((origin, names), reader.rows(), options, labelled)


def plain(lines: Lines, options: ReadOptions, doubtful: Line | None = None) -> Iterator[Event]:
    """Reads a text a line. `doubtful` is one that could have been a header."""
    yield lines.name, Format("plain lines")
    is_expected = options.format or lines.name.lower().endswith(".txt")
    if doubtful:
        warn(
            f"{lines.origin(doubtful.number)}: {quote(doubtful.text.strip())} is read as a "
            "text, like every line. If it is a header, give --format csv."
        )
    elif not is_expected and re.search(r"[,;|]\S|\t", lines.ahead(1)[0].text.strip()):
        warn(f"{lines.name} has no header that names a text column, so each line is a text.")
    for number, text, fault in lines:
        if text.strip():
            yield lines.origin(number), BadRow(fault) if fault else text.strip()


def _likeliest_header(lines: Lines, options: ReadOptions, labelled: bool) -> _Header:
    """Looks under any titles. Failing that, it gives the first line."""
    needed = {"text", "label"} if labelled else {"text"}
    tried: list[_Header] = []
    for count in range(1, headers.TITLE_ROWS + 2):
        # Read no further than need be: a pipe may be waiting for its first answer.
        top = lines.ahead(count, wait=labelled or options.format == "csv")
        if len(top) < count:
            break
        for delimiter, cells in _splits(top[-1]):
            above = [headers.filled(other.names) for other in tried if other.delimiter == delimiter]
            roles = headers.named_roles(cells, above, options)
            tried.append(_Header(top[-1], delimiter, cells, roles))
        if any(header.roles >= needed for header in tried):
            break
    return tried[headers.best([header.roles for header in tried], labelled)]


def _is_no_sentence(header: _Header, lines: Lines, options: ReadOptions) -> bool:
    """Says whether a header is more than just one of many plain lines."""
    first, *others = lines.ahead(3, wait=False)
    is_first = first == header.line
    has_columns = len(header.names) > 1
    is_spaced_like_prose = f"{header.delimiter} " in header.line.text
    if headers.is_certain(header.names, options):
        return is_first or (has_columns and (len(header.roles) == 2 or not is_spaced_like_prose))
    is_even = has_columns and all(header.delimiter in line.text for line in others[:1])
    return is_first and "text" in header.roles and is_even and not is_spaced_like_prose


def _without_header(lines: Lines, options: ReadOptions, wait: bool) -> tuple[str, list[str] | None]:
    """Gives the separator, and names for the columns if the table has no header."""
    texts = [line.text for line in lines.ahead(headers.SAMPLE_ROWS, wait)]
    samples = {delimiter: _sample(texts, delimiter) for delimiter in "\t,;|"}
    if not options.format and all(re.match('[^,"]*, ', text) for text in texts):
        del samples[","]  # Such commas are those of prose.

    def even_rows(delimiter: str) -> int:
        rows = samples[delimiter]
        return sum(len(row) == len(rows[0]) > 1 for row in rows)

    delimiter = max(samples, key=even_rows)
    if 2 * even_rows(delimiter) <= len(samples[delimiter]):
        return _NO_DELIMITER, headers.guessed_names([[text] for text in texts], options)
    return delimiter, headers.guessed_names(samples[delimiter], options)


def _sample(texts: list[str], delimiter: str) -> list[list[str]]:
    try:
        return list(csv.reader(texts, delimiter=delimiter, strict=True))
    except csv.Error:  # Bare quotes, or a last row that is cut short.
        return [_split(text, delimiter) for text in texts]


def _splits(line: Line) -> list[tuple[str, list[str]]]:
    """Splits a line at each delimiter. The one that gives most cells comes first."""
    splits = [(delimiter, _split(line.text, delimiter)) for delimiter in _DELIMITERS]
    return sorted(splits, key=lambda split: -len(split[1]))


def _split(text: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [text]


class _RowReader:
    """Cuts lines into rows of cells. A quoted cell may span lines."""

    def __init__(self, lines: Lines, delimiter: str, width: int) -> None:
        self._lines = lines
        self._delimiter = delimiter
        self._width = width
        self._used: list[Line] = []
        self._escapes: bool | None = None

    def rows(self) -> Iterator[Event]:
        for line in self._lines:
            cells: list[str] | BadRow
            if '"' in line.text:
                cells = self._quoted(line)
            elif line.fault:
                cells = BadRow(line.fault)
            else:
                cells = self._unquoted(line) if line.text.strip() else []
            yield self._lines.origin(line.number), cells

    def _unquoted(self, line: Line) -> list[str]:
        return line.text.rstrip("\r\n").split(self._delimiter)

    def _quoted(self, first: Line) -> list[str] | BadRow:
        if self._escapes is None and '\\"' in first.text:
            # A database dump writes a quote as \", which the usual style never has before a word.
            self._escapes = self._delimiter in ",;|" and bool(re.search(r'\\"\w', first.text))
        # Tab-separated files are often written with no quoting, and hold bare quotes.
        bare = self._unquoted(first)
        may_be_bare = self._delimiter in ("\t", _NO_DELIMITER) and len(bare) == self._width
        try:
            cells = self._parsed(first)
        except csv.Error as error:
            self._lines.put_back(self._used[1:])
            return bare if may_be_bare else BadRow(_explain(error, first))
        last = self._used[-1]
        are_two_rows = last != first and len(self._unquoted(last)) == self._width
        if self._delimiter == "\t" and may_be_bare and are_two_rows:  # A quote closed by chance.
            self._lines.put_back(self._used[1:])
            return bare
        fault = next((line.fault for line in self._used if line.fault), None)
        return BadRow(fault) if fault else [cell.replace("\r\n", "\n") for cell in cells]

    def _parsed(self, first: Line) -> list[str]:
        self._used = []
        self._lines.put_back([first])
        opening = f'{self._delimiter} "'
        is_spaced = opening in first.text and f'{opening}"' not in first.text
        reader = csv.reader(
            self._feed(),
            delimiter=self._delimiter,
            strict=True,
            escapechar="\\" if self._escapes else None,
            skipinitialspace=is_spaced,
        )
        return next(reader)

    def _feed(self) -> Iterator[str]:
        for line in self._lines:
            self._used.append(line)
            yield line.text


def _explain(error: csv.Error, line: Line) -> str:
    if '\\"' in line.text:
        return 'a quote is written as \\", but CSV doubles it. Export the table as CSV or JSON'
    if "field limit" in str(error):
        return f"a quote is not closed within {limits.ROW_CHARACTERS:,} characters"
    if "end of data" in str(error):
        return "a quote opens here and is never closed"
    return 'text follows a closing quote. Inside a quoted field, write a quote as ""'
