"""What one version of a model holds. `format` says how it is stored."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import jax
import numpy as np
import pydantic
from flax import struct

from cl_jax.core.arrays import rank_in_class
from cl_jax.core.rows import Rows
from cl_jax.data.readers import Record
from cl_jax.data.readers.entities import Span
from cl_jax.heads.calibration import Calibration

SAMPLE_PER_CLASS = 20
Kept = tuple[str, tuple[Span, Span] | None]


class EncoderRecord(pydantic.BaseModel):
    """Where the encoder came from, and the hashes that any copy of it must have."""

    name: str
    revision: str | None
    sha256: dict[str, str]


class Header(pydantic.BaseModel):
    """All of a version that is not an array.

    Attributes:
      method: the method's name and every one of its settings.
      labels: the name of each class id; None for an id that is free.
      updates: how many times the model has learnt, which seeds the next time.
      keeps_rows: whether the taught texts are stored.
    """

    kind: Literal["text", "relation"]
    encoder: EncoderRecord
    method: dict[str, Any]
    labels: list[str | None] = []
    updates: int = 0
    keeps_rows: bool = False
    calibration: Calibration = Calibration()

    def ids(self) -> dict[str, int]:
        """Each class's id, in order of name."""
        return dict(sorted((name, i) for i, name in enumerate(self.labels) if name is not None))


@struct.dataclass
class Sample:
    """A few taught rows of each class, to calibrate on.

    Attributes:
      digests: `[n, 16]` bytes.
      rows: their labels. Their tokens are kept only if the method may need them again.
    """

    digests: np.ndarray
    features: np.ndarray
    rows: Rows

    def __getitem__(self, index: np.ndarray | slice) -> "Sample":
        return jax.tree.map(lambda column: column[index], self)

    def __add__(self, other: "Sample") -> "Sample":
        return jax.tree.map(lambda *columns: np.concatenate(columns), self, other)

    def bounded(self) -> "Sample":
        """Each class's rows of lowest digest: a random choice that no teaching order changes."""
        keys = np.column_stack([self.digests, self.rows.labels])
        order = np.unique(keys, axis=0, return_index=True)[1]
        return self[order[rank_in_class(self.rows.labels[order]) < SAMPLE_PER_CLASS]]


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """One version. It can be read without its encoder or its method's code.

    Attributes:
      taught: the digest and the class id of every row that counts.
      doubles: the feature of each text that has several labels, by digest. A merge needs it to
        count that text once.
      state: the arrays of the method's `State`, under the keys of `training.stored`.
      sample: None until something is taught.
      kept: each taught text and its entities, by digest, if the header says to keep them.
    """

    header: Header
    taught: set[tuple[bytes, int]] = dataclasses.field(default_factory=set)
    doubles: dict[bytes, np.ndarray] = dataclasses.field(default_factory=dict)
    state: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    sample: Sample | None = None
    kept: dict[bytes, Kept] = dataclasses.field(default_factory=dict)

    def taught_rows(self, texts: Mapping[bytes, Kept] | None = None) -> list[Record]:
        """Those whose texts are kept, or else given, under their present labels."""
        texts, names = self.kept if texts is None else texts, self.header.labels
        return [
            Record(*texts[digest], str(names[label]), None, "a taught row")
            for digest, label in sorted(self.taught)
            if digest in texts
        ]

    def rows_by_label(self) -> dict[str, int]:
        counts = np.bincount([label for _, label in self.taught], minlength=len(self.header.labels))
        return {name: int(counts[label]) for name, label in self.header.ids().items()}


def digest_array(digests: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 16)
