"""Which row of a table names its columns, or what they hold if none does."""

import statistics
from collections.abc import Iterable, Sequence

from cl_jax.runtime.records import columns
from cl_jax.runtime.records.columns import ReadOptions

TITLE_ROWS = 30
SAMPLE_ROWS = 1000
_WORDS_IN_A_NAME = 3
Cells = Sequence[str]


def named_roles(cells: Cells, widths_above: Iterable[int], options: ReadOptions) -> set[str]:
    """Says which of `text` and `label` a row names, if it can be a header at all.

    A row of data may hold a word such as "question". So a row that does not name both must be made
    of short names, and be wider than the titles above it.
    """
    named = columns.candidates(cells, options).keys() & {"text", "label"}
    if len(named) == 2:
        return named
    width = filled(cells)
    is_lone_text = width == 1 and columns.fold("".join(cells)) == "text"
    widest_title = width if is_lone_text else width - 1
    is_under_titles = all(above <= widest_title for above in widths_above)
    is_placed = is_under_titles or (width > 1 and is_certain(cells, options))
    has_short_names = options.text_column or all(map(_is_short, cells))
    return named if is_placed and has_short_names else set()


def is_certain(cells: Cells, options: ReadOptions) -> bool:
    """Says whether a row names the text and another known column, which no row of data would."""
    roles = set(columns.candidates(cells, options))
    if not roles >= {"head", "tail"}:  # A lone "subject" is a common word.
        roles -= {"head", "tail"}
    if roles == {"text"}:
        return bool(options.text_column) or [columns.fold(cell) for cell in cells] == ["text"]
    return "text" in roles


def filled(cells: Cells) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def best(roles_by_row: Sequence[set[str]], labelled: bool) -> int:
    """Picks the first row that names all that is needed, or else any of it, or else the first."""
    needed = {"text", "label"} if labelled else {"text"}
    complete = [index for index, roles in enumerate(roles_by_row) if roles >= needed]
    partial = [index for index, roles in enumerate(roles_by_row) if roles]
    return (complete or partial or [0])[0]


def guessed_names(rows: Sequence[Cells], options: ReadOptions) -> list[str] | None:
    """Names the columns of a table that plainly has no header, or that the user says has none.

    It is plain if one column is of texts, one other repeats its values, and the first row is like
    the rest, in that its label comes again.
    """
    told = options.format == "headerless"
    width = len(rows[0])
    names = [str(number + 1) for number in range(width)]
    if options.text_column or options.label_column:
        return names if told else None
    if width == 1:
        return ["text"] if told else None
    full_rows = [row for row in rows if len(row) == width]
    by_column = [[cell.strip() for cell in column] for column in zip(*full_rows, strict=True)]
    variety = [len(set(column)) / len(column) for column in by_column]
    bulk = [statistics.fmean(map(len, c)) * v for c, v in zip(by_column, variety, strict=True)]
    text = bulk.index(max(bulk))
    repeating = [place for place in range(width) if place != text and variety[place] <= 0.8]
    if told and width == 2:
        repeating = [1 - text]
    if len(repeating) == 1 and 2 * bulk[repeating[0]] < bulk[text]:
        (label,) = repeating
        label_comes_again = by_column[label].count(by_column[label][0]) > 1
        # A header that is repeated further down has a label that comes again too.
        text_is_unique = by_column[text].count(by_column[text][0]) == 1
        if told or (label_comes_again and text_is_unique):
            names[text] = "text"
            names[label] = "label"
            return names
    return names if told else None


def _is_short(cell: str) -> bool:
    return len(cell.split()) <= _WORDS_IN_A_NAME
