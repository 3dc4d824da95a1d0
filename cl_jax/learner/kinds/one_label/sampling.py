"""The rows that a rule is fitted on, and those whose tokens a method may need again."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cl_jax.core.rows import Rows
from cl_jax.learner.kinds import labelled
from cl_jax.learner.storage.table import FEATURE, Table
from cl_jax.learner.storage.version import Version

# A row's readout, the start of its second type and its entities' four ends; and then its tokens.
TOKENS = "tokens"
_MARKS = 6
_FEWEST_A_CLASS = 20
_MOST_A_CLASS = 200
_LARGEST_SAMPLE = 4000
_LARGEST_SAMPLE_FOR_GATES = 20_000
_MOST_NEGATIVES = 6000
# A trained encoder reads these again at every change.
_TOKENS_A_CLASS = 20
_NEGATIVES_WITH_TOKENS = 600


class Sample(NamedTuple):
    """Each field has one entry a row.

    Attributes:
      columns: the place of each row's class in order of name; zeros for rows of none.
    """

    digests: list[bytes]
    columns: np.ndarray
    features: np.ndarray
    gaps: np.ndarray
    contexts: np.ndarray

    @classmethod
    def of(cls, table: Table, rows: Sequence[tuple[bytes, int]], width: int) -> "Sample":
        digests = [digest for digest, _ in rows]
        return cls(
            digests=digests,
            columns=np.array([column for _, column in rows], int),
            features=table.stacked(FEATURE, digests, width),
            gaps=np.array([table[digest].gap for digest in digests], np.float32),
            contexts=np.array([table[digest].context for digest in digests], np.int64),
        )

    def at(self, places: np.ndarray) -> "Sample":
        return Sample([self.digests[place] for place in places], *(own[places] for own in self[1:]))


def members(version: Version, width: int) -> Sample:
    """Takes each class's first rows, and more of them where there are few classes or gates."""
    table, names = version.table, version.classes.names()
    largest = _LARGEST_SAMPLE_FOR_GATES if table.negatives else _LARGEST_SAMPLE
    most = min(max(largest // len(names), _FEWEST_A_CLASS), _MOST_A_CLASS)
    rows = [
        (digest, column)
        for column, name in enumerate(names)
        for digest in table.having(FEATURE, table.members.get(name, ()))[:most]
    ]
    return Sample.of(table, sorted(rows), width)


def negatives(version: Version, width: int) -> Sample:
    digests = version.table.having(FEATURE, version.table.negatives)
    chosen = labelled.useful_negatives(version, digests)[:_MOST_NEGATIVES]
    return Sample.of(version.table, [(digest, 0) for digest in chosen], width)


def with_tokens(table: Table, new: Rows, places: Mapping[bytes, int]) -> Table:
    """Tokens are the text itself, so only a few rows of each class keep theirs.

    So does a row that an annotation speaks of, since no text comes when that is taken back.
    """
    marks = np.column_stack([new.readout, new.type_start, new.entities.reshape(-1, 4)])
    tokens = ((d, np.append(marks[n], new.tokens[n, : new.lengths[n]])) for d, n in places.items())
    table = table.with_arrays(TOKENS, tokens)
    kept = {digest for digest, row in table.items() if any(f.is_annotation for f in row.facts)}
    kept.update(table.having(TOKENS, table.negatives)[:_NEGATIVES_WITH_TOKENS])
    for digests in table.members.values():
        kept.update(table.having(TOKENS, digests)[:_TOKENS_A_CLASS])
    return table.without_array(TOKENS, table.keys() - kept)


def rows_of(arrays: Sequence[Any], window: int) -> Rows:
    """Takes rows' `TOKENS`."""
    marks = np.array([array[:_MARKS] for array in arrays], np.int32).reshape(-1, _MARKS)
    tokens = [array[_MARKS:] for array in arrays]
    return Rows.from_tokens(
        tokens, 0, window, marks[:, 0], marks[:, 1], marks[:, 2:].reshape(-1, 2, 2)
    )
