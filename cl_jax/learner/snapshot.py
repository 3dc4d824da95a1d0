"""What one version of a model holds. `format` says how it is stored."""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import pydantic
from flax import struct

from cl_jax.core.arrays import rank_in_class
from cl_jax.core.rows import Rows
from cl_jax.data.readers import Record
from cl_jax.data.readers.entities import Span
from cl_jax.data.readers.records import Types
from cl_jax.heads.calibration import Calibration
from cl_jax.heads.gates import Gates
from cl_jax.learner.joins import Joins
from cl_jax.models.recipe import Recipe

Kind = Literal["text", "relation"]
Kept = tuple[str, tuple[Span, Span] | None]


class EncoderRecord(pydantic.BaseModel):
    """Where the encoder came from, the hashes that any copy of it must have, and how it reads."""

    name: str
    revision: str | None
    sha256: dict[str, str]
    recipe: Recipe = Recipe()


class Header(pydantic.BaseModel):
    """All of a version that is not an array.

    Attributes:
      method: the method's name and every one of its settings.
      labels: the name of each class id; None for an id that is free.
      updates: how many times the model has learnt, which seeds the next time.
      keeps_rows: whether the taught texts are stored.
      none_labels: the labels that stand for no class.
      none_share: the share of traffic that is expected to be of no class, if the user has said.
    """

    kind: Kind
    encoder: EncoderRecord
    method: dict[str, Any]
    labels: list[str | None] = []
    updates: int = 0
    keeps_rows: bool = False
    calibration: Calibration = Calibration()
    none_labels: list[str] = []
    none_share: float | None = None
    joins: Joins = Joins()

    def ids(self) -> dict[str, int]:
        """Each class's id, in order of name."""
        return dict(sorted((name, i) for i, name in enumerate(self.labels) if name is not None))


@struct.dataclass
class Sample:
    """A few taught rows of each class, to calibrate on.

    Attributes:
      digests: `[n, 16]` bytes.
      rows: their labels. Their tokens are kept only if the method may need them again.
      gaps, contexts: each row's `Record.gap`, and a number that rows of one sentence share.
    """

    digests: np.ndarray
    features: np.ndarray
    rows: Rows
    gaps: np.ndarray
    contexts: np.ndarray

    @classmethod
    def of(cls, records: Sequence[Record], rows: Rows) -> "Sample":
        """Without features yet."""
        return cls(
            digest_array([record.digest() for record in records]),
            np.zeros((len(rows), 0), np.float32),
            rows,
            np.array([record.gap() for record in records], np.float32),
            np.array([zlib.crc32("".join(r.text.split()).encode()) for r in records], np.uint32),
        )

    def listed(self) -> list[bytes]:
        return list(map(bytes, self.digests))

    def __getitem__(self, index: np.ndarray | slice) -> "Sample":
        return jax.tree.map(lambda column: column[index], self)

    def __add__(self, other: "Sample") -> "Sample":
        return jax.tree.map(lambda *columns: np.concatenate(columns), self, other)

    def bounded(self, most: int) -> "Sample":
        """Each class's rows of lowest digest: a random choice that no teaching order changes."""
        keys = np.column_stack([self.digests, self.rows.labels])
        order = np.unique(keys, axis=0, return_index=True)[1]
        return self[order[rank_in_class(self.rows.labels[order]) < most]]


class NoneRow(NamedTuple):
    """A row of no class.

    Attributes:
      scope: the ids of the classes that it is known not to be.
      general: whether it also counts against later classes, unless it resembles them.
    """

    scope: frozenset[int]
    general: bool
    types: Types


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
      nones, none_sample: the rows of no class by digest, and some of their features.
      gates: fitted on those, with the classes in order of name.
    """

    header: Header
    taught: set[tuple[bytes, int]] = dataclasses.field(default_factory=set)
    doubles: dict[bytes, np.ndarray] = dataclasses.field(default_factory=dict)
    state: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    sample: Sample | None = None
    kept: dict[bytes, Kept] = dataclasses.field(default_factory=dict)
    nones: dict[bytes, NoneRow] = dataclasses.field(default_factory=dict)
    none_sample: Sample | None = None
    gates: Gates | None = None

    def digests(self) -> set[bytes]:
        """Of all that is taught, as a class or as none."""
        return {digest for digest, _ in self.taught} | self.nones.keys()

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
