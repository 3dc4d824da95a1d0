"""A few taught rows of each class, on which the decision is fitted."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cl_jax.runtime.records.record import Record


@dataclasses.dataclass(frozen=True)
class Sample:
    """Each column has one entry a row. Index it with an array to select some.

    Attributes:
      digests: `[n, 16]` bytes.
      labels: class ids.
      gaps: each row's `Record.gap`.
      sentences: a number that the rows of one sentence share.
      tokens: the other columns of `Rows`. They are empty unless the method may need them again.
    """

    digests: np.ndarray
    labels: np.ndarray
    features: np.ndarray
    gaps: np.ndarray
    sentences: np.ndarray
    tokens: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, records: Sequence[Record], columns: Mapping[str, np.ndarray]) -> "Sample":
        """Takes the columns of the records' `Rows`. It has no features yet."""
        sentences = [zlib.crc32("".join(record.text.split()).encode()) for record in records]
        return cls(
            digests=digest_array([record.digest() for record in records]),
            labels=columns["labels"],
            features=np.zeros((len(records), 0), np.float32),
            gaps=np.array([record.gap() for record in records], np.float32),
            sentences=np.array(sentences, np.uint32),
            tokens={name: column for name, column in columns.items() if name != "labels"},
        )

    def digest_list(self) -> list[bytes]:
        return list(map(bytes, self.digests))

    def with_labels(self, labels: np.ndarray) -> "Sample":
        return dataclasses.replace(self, labels=labels.astype(np.int32))

    def bounded(self, most: int) -> "Sample":
        """Keeps each class's rows of lowest digest: a random choice that no order changes."""
        keys = np.column_stack([self.digests, self.labels])
        by_digest = np.unique(keys, axis=0, return_index=True)[1]
        labels = self.labels[by_digest]
        by_label = np.argsort(labels, kind="stable")
        rank = np.arange(len(labels)) - np.searchsorted(labels[by_label], labels[by_label])
        return self[by_digest[np.sort(by_label[rank < most])]]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: np.ndarray) -> "Sample":
        return _column_by_column(lambda column: column[index], self)

    def __add__(self, other: "Sample") -> "Sample":
        return _column_by_column(lambda *columns: np.concatenate(columns), self, other)


def _column_by_column(function: Callable[..., np.ndarray], *samples: Sample) -> Sample:
    names = [field.name for field in dataclasses.fields(Sample) if field.name != "tokens"]
    columns = {name: function(*(getattr(s, name) for s in samples)) for name in names}
    tokens = {name: function(*(s.tokens[name] for s in samples)) for name in samples[0].tokens}
    return Sample(**columns, tokens=tokens)


def digest_array(digests: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 16)
