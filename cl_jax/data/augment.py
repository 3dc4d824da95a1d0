"""New token rows from old ones. A row that could not take a change stays as it is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cl_jax.core.rows import Rows

HEAD, TAIL = 0, 1


class _Splice(NamedTuple):
    """`tokens` take the place of a row's `[start, end)`."""

    start: int
    end: int
    tokens: list[int]


def entity(rows: Rows, row: int, which: int) -> list[int]:
    """The tokens of a row's `HEAD` or `TAIL`; none in a plain text."""
    return rows.tokens[row, slice(*rows.entities[row, which])].tolist()


def with_entities(rows: Rows, which: int, donors: Rows, theirs: int | None = None) -> Rows:
    """Gives each row its donor's entity, wherever the row spells its own, as in a prompt too.

    Args:
      theirs: which of the donor's entities, if not the same one.
    """

    def splices(row: int) -> Iterator[_Splice]:
        tokens = rows.tokens[row, : rows.lengths[row]].tolist()
        (start, end), (first, last) = rows.entities[row, [which, 1 - which]].tolist()
        new = entity(donors, row, which if theirs is None else theirs)
        if not new or start == end or (start < last and first < end):
            return
        taken, width = np.zeros(len(tokens), bool), end - start
        # Where one entity's name holds the other's, the longer has the first claim.
        for at in _places(tokens, tokens[first:last]) if last - first >= width else [first]:
            taken[at : at + last - first] = True
        taken[start:end] = True
        yield _Splice(start, end, new)
        for at in _places(tokens, tokens[start:end]):
            if not taken[at : at + width].any():
                taken[at : at + width] = True
                yield _Splice(at, at + width, new)

    return _spliced(rows, [sorted(splices(row)) for row in range(len(rows))])


def joined(rows: Rows, others: Rows) -> Rows:
    """Puts another row's sentence after each even row's, and before each odd row's.

    The rows are `[CLS] sentence [SEP]` with marked entities. The other's markers are left out, and
    so is its end if there is no room.
    """

    def splice(row: int) -> _Splice:
        kept = np.arange(1, others.lengths[row] - 1)
        kept = np.setdiff1d(kept, others.entities[row] - [1, 0])
        kept = kept[: rows.tokens.shape[1] - rows.lengths[row]]
        at = 1 if row % 2 else int(rows.lengths[row]) - 1
        return _Splice(at, at, others.tokens[row, kept].tolist())

    return _spliced(rows, [[splice(row)] for row in range(len(rows))])


def _places(tokens: list[int], part: list[int]) -> list[int]:
    return [at for at in range(len(tokens)) if tokens[at : at + len(part)] == part]


def _spliced(rows: Rows, splices: list[list[_Splice]]) -> Rows:
    new, room = rows[np.arange(len(rows))], rows.tokens.shape[1]
    for row, splice in enumerate(splices):
        tokens = rows.tokens[row, : rows.lengths[row]].tolist()
        for start, end, part in reversed(splice):
            tokens[start:end] = part
        if len(tokens) > room:
            continue
        new.tokens[row], new.lengths[row] = np.pad(tokens, (0, room - len(tokens))), len(tokens)
        for start, end, part in splice:
            for before, after in zip(_positions(rows, row), _positions(new, row), strict=True):
                after += (len(part) - (end - start)) * (before >= end)
    new.type_start[rows.type_start >= rows.lengths] = room
    return new


def _positions(rows: Rows, row: int) -> list[np.ndarray]:
    return [column[row : row + 1] for column in (rows.readout, rows.type_start, rows.entities)]
