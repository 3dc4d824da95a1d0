"""What one version of a model holds, and its layout as named arrays."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Self

import jax
import numpy as np
import pydantic
from flax import struct

from cl_jax.learner.calibration import Calibration
from cl_jax.memory import rank_in_class
from cl_jax.rows import Rows

SAMPLE_PER_CLASS = 20


class EncoderRecord(pydantic.BaseModel):
    """Where the encoder came from, and the hashes that any copy of it must have."""

    name: str
    revision: str | None
    sha256: dict[str, str]


class Header(pydantic.BaseModel):
    """Stored as JSON.

    Attributes:
      method: the method's name and every one of its settings.
      labels: the name of each class id; None for an id that is free.
      updates: how many times the model has learnt, which seeds the next time.
    """

    kind: Literal["text", "relation"]
    encoder: EncoderRecord
    method: dict[str, Any]
    labels: list[str | None] = []
    updates: int = 0
    calibration: Calibration = Calibration()


@struct.dataclass
class Sample:
    """A few taught rows of each class, to calibrate on.

    Attributes:
      digests: `[n, 16]` bytes.
      rows: their labels. Their tokens are kept only if the encoder trains.
    """

    digests: np.ndarray
    features: np.ndarray
    rows: Rows

    def __getitem__(self, index: Any) -> "Sample":
        return jax.tree.map(lambda column: column[index], self)

    def __add__(self, other: "Sample") -> "Sample":
        return jax.tree.map(lambda *columns: np.concatenate(columns), self, other)

    def bounded(self) -> "Sample":
        """Each class's rows of lowest digest: a random choice that no teaching order changes."""
        keys = np.column_stack([self.digests, self.rows.labels])
        order = np.unique(keys, axis=0, return_index=True)[1]
        return self[order[rank_in_class(self.rows.labels[order]) < SAMPLE_PER_CLASS]]


@dataclasses.dataclass
class Snapshot:
    """One version.

    Attributes:
      taught: the digest and the class id of every row that counts.
      arrays: the method's state and the sample, by path.
    """

    header: Header
    taught: set[tuple[bytes, int]]
    arrays: dict[str, np.ndarray]

    def rows_by_label(self) -> dict[str, int]:
        counts = np.bincount([label for _, label in self.taught], minlength=len(self.header.labels))
        named = zip(self.header.labels, counts.tolist(), strict=True)
        return dict(sorted((name, count) for name, count in named if name is not None))

    def to_arrays(self) -> dict[str, np.ndarray]:
        taught = sorted(self.taught)
        return self.arrays | {
            "header": np.frombuffer(self.header.model_dump_json().encode(), np.uint8),
            "taught.digests": digest_array([digest for digest, _ in taught]),
            "taught.labels": np.array([label for _, label in taught], np.int32),
        }

    @classmethod
    def from_arrays(cls, stored: Mapping[str, np.ndarray]) -> Self:
        arrays = dict(stored)
        header = Header.model_validate_json(arrays.pop("header").tobytes())
        digests = map(bytes, arrays.pop("taught.digests"))
        taught = set(zip(digests, arrays.pop("taught.labels").tolist(), strict=True))
        return cls(header, taught, arrays)


def digest_array(digests: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 16)


def flatten(tree: Any) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def fill(template: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """`template` with the stored arrays as its leaves. Zeros, which mean empty, add capacity."""

    def grown(path: Any, like: Any) -> np.ndarray:
        stored = arrays[_name(path)]
        missing = np.maximum(np.subtract(like.shape, stored.shape), 0)
        return np.pad(stored, [(0, count) for count in missing]) if missing.any() else stored

    return jax.tree.map_with_path(grown, template)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
