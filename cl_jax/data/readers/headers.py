"""Which row of a table names its columns, or what they hold if none does."""

import statistics
from collections.abc import Iterable, Sequence

from cl_jax.data.readers import columns
from cl_jax.data.readers.columns import ReadOptions

TITLE_ROWS, SAMPLE_ROWS = 30, 1000
_WORDS_IN_A_NAME = 3
Cells = Sequence[str]


def kind(cells: Cells, above: Iterable[int], options: ReadOptions) -> set[str]:
    """Which of `text` and `label` a row names, if it can be a header at all.

    A row of data may hold a word such as "question". So a row that does not name both must be made
    of short names, and be wider than the titles above it, whose widths are `above`.
    """
    named = columns.candidates(cells, options).keys() & {"text", "label"}
    width = filled(cells)
    is_narrow = width == 1 and columns.fold("".join(cells)) == "text"
    under_titles = all(other < width + is_narrow for other in above)
    short = options.text_column or all(map(_is_short, cells))
    known = under_titles or (width > 1 and is_certain(cells, options))
    return named if len(named) == 2 or (known and short) else set()


def is_certain(cells: Cells, options: ReadOptions) -> bool:
    """Whether a row names the text and another known column, which no row of data would."""
    roles = set(columns.candidates(cells, options))
    if not roles >= {"head", "tail"}:  # A lone "subject" is a common word.
        roles -= {"head", "tail"}
    if roles == {"text"}:
        return bool(options.text_column) or [columns.fold(cell) for cell in cells] == ["text"]
    return "text" in roles


def filled(cells: Cells) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def best(kinds: Sequence[set[str]], labelled: bool) -> int | None:
    """The first row that names all that is needed; else the first that names any of it."""
    needed = {"text", "label"} if labelled else {"text"}
    whole = (index for index, own in enumerate(kinds) if own >= needed)
    return next(whole, next((index for index, own in enumerate(kinds) if own), None))


def missing(rows: Sequence[Cells], options: ReadOptions) -> list[str] | None:
    """Names for the columns of a table that plainly has no header, or that the user says has none.

    It is plain if one column is of texts, one other repeats its values, and the first row is like
    the rest, in that its label comes again.
    """
    told, width = options.format == "headerless", len(rows[0])
    names = [str(number + 1) for number in range(width)]
    if options.text_column or options.label_column:
        return names if told else None
    if width == 1:
        return ["text"] if told else None
    even = [row for row in rows if len(row) == width]
    by_column = [[cell.strip() for cell in column] for column in zip(*even, strict=True)]
    lengths = [statistics.fmean(map(len, own)) * len(set(own)) / len(own) for own in by_column]
    text = lengths.index(max(lengths))
    repeating = [
        n for n, own in enumerate(by_column) if n != text and len(set(own)) <= 0.8 * len(own)
    ]
    if told and width == 2:
        repeating = [1 - text]
    if len(repeating) == 1 and 2 * lengths[repeating[0]] < lengths[text]:
        (label,), first = repeating, rows[0]
        comes_again = by_column[label].count(first[label].strip()) > 1
        # A header that is repeated further down has a label that comes again too.
        comes_again &= by_column[text].count(first[text].strip()) == 1
        if told or comes_again:
            names[text], names[label] = "text", "label"
            return names
    return names if told else None


def _is_short(cell: str) -> bool:
    return len(cell.split()) <= _WORDS_IN_A_NAME
