"""Rows of cells under a header, whatever file holds them."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from cl_jax._util.errors import UserError
from cl_jax.data.readers import columns, headers
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.rows import Fields, Format, Row, Skipped

Rows = Iterable[tuple[str, Sequence[object]]]
# What a spreadsheet would run as a formula. Our own CSV files put a quote mark before it.
FORMULA = re.compile(r"'*(?![-+]?[\d.]+$)[-=+@\t\r]")


def under_header(
    header: tuple[str, Sequence[str]],
    rows: Rows,
    options: ReadOptions,
    labelled: bool,
    margin: bool = False,
) -> Iterator[Fields]:
    """Names the cells of `(origin, cells)` rows. Blank rows and repeats of the header are left.

    Args:
      margin: whether cells to the right of the header are notes, rather than a split text.
    """
    origin, names = header[0], tuple(name.strip() for name in header[1])
    roles = wanted(origin, names, options, labelled)
    places = [(name, names.index(name)) for name in roles.values()]
    ours = "score" in names and ("prediction" in names or "suggested" in names)
    usual, filled_names = 0, [*filter(None, names)]
    for origin, cells in rows:
        plain = [str(cell).strip() for cell in cells]
        if len(names) == 1 and not labelled:  # Here `""` is a row, and so is the word "text".
            if not cells:
                continue
        elif not any(plain) or [*filter(None, plain)] == filled_names:
            continue
        usual = usual or len(cells)
        notes = cells[len(names) :] if margin and any(plain[len(names) :]) else ()
        if len(cells) > len(names) and not margin:
            # Empty fields past the header are harmless, unless a split text has pushed them there.
            pushed = len(cells) != usual or any(str(cell).startswith(" ") for cell in cells)
            if (pushed and names[-1] not in roles.values()) or any(plain[len(names) :]):
                raise UserError(
                    f"{origin}: {len(cells)} fields, but the header has {len(names)}. "
                    "Put double quotes around a text that holds the separator."
                )
        if len(cells) != len(names):
            cells = [*cells, *[""] * len(names)][: len(names)]
        if ours:
            cells = [_unescaped(cell) for cell in cells]
        row = Row([(name, cells[place]) for name, place in places]).within(names, cells)
        if notes:
            row.within((*names, *[""] * len(notes)), [*cells, *notes])
        left = ours and labelled and "suggested" in names and not str(row[roles["label"]]).strip()
        yield origin, Skipped("left without a label") if left else row


def wanted(
    origin: str, names: Sequence[str], options: ReadOptions, labelled: bool
) -> dict[str, str]:
    """The column for each role."""
    try:
        return columns.roles(tuple(name.strip() for name in names), options, labelled)
    except ValueError as error:
        numbered = "Name it" in str(error) or (options.text_column or "").isdecimal()
        helps = numbered and options.format != "headerless"
        hint = " If no row is a header, give --format headerless." * helps
        raise UserError(f"{origin}: {error}.{hint}") from error


def of_lists(rows: Rows, options: ReadOptions, labelled: bool) -> Iterator[Fields]:
    """A table whose first row may be its header."""
    top = list(itertools.islice(rows := iter(rows), headers.SAMPLE_ROWS))
    sample = [list(map(str, cells)) for _, cells in top]
    certain = options.format != "headerless" and headers.is_certain(sample[0], options)
    names = None if certain else headers.missing(sample, options)
    yield top[0][0], Format("lists of cells")
    body = itertools.chain(top[0 if names else 1 :], rows)
    yield from under_header((top[0][0], names or sample[0]), body, options, labelled)


def _unescaped(cell: object) -> object:
    escaped = type(cell) is str and cell.startswith("'") and FORMULA.match(cell)
    return str(cell)[1:] if escaped else cell
