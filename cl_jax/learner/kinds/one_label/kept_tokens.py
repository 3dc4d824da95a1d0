"""The rows whose tokens a method may need again."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cl_jax.core.rows import Rows
from cl_jax.learner.storage.table import Table

# A row's readout, the start of its second type and its entities' four ends; and then its tokens.
TOKENS = "tokens"
_MARKS = 6
# A trained encoder reads these again at every change.
_TOKENS_A_CLASS = 20
_NEGATIVES_WITH_TOKENS = 600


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
