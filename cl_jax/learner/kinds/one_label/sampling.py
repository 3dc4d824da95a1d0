"""The rows that a rule is fitted on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cl_jax.learner.kinds import labelled
from cl_jax.learner.storage.table import FEATURE, Table
from cl_jax.learner.storage.version import Version

_FEWEST_A_CLASS = 20
_MOST_A_CLASS = 200
_LARGEST_SAMPLE = 4000
_LARGEST_SAMPLE_FOR_GATES = 20_000
_MOST_NEGATIVES = 6000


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
        return Sample(
            [self.digests[place] for place in places], *(field[places] for field in self[1:])
        )


def members(version: Version, counted: Mapping[str, list[bytes]], width: int) -> Sample:
    """Takes each class's first rows, and more of them where there are few classes or gates."""
    table, names = version.table, version.classes.names()
    largest = _LARGEST_SAMPLE_FOR_GATES if table.negatives else _LARGEST_SAMPLE
    most = min(max(largest // len(names), _FEWEST_A_CLASS), _MOST_A_CLASS)
    rows = [
        (digest, column)
        for column, name in enumerate(names)
        for digest in table.having(FEATURE, counted.get(name, ()))[:most]
    ]
    return Sample.of(table, sorted(rows), width)


def negatives(version: Version, width: int) -> Sample:
    digests = version.table.having(FEATURE, version.table.negatives)
    chosen = labelled.useful_negatives(version, digests)[:_MOST_NEGATIVES]
    return Sample.of(version.table, [(digest, 0) for digest in chosen], width)
