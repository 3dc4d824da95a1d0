"""What the trainer and the methods need from a network."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jax.typing import DTypeLike

from cl_jax._util.compiler import Arithmetic
from cl_jax.core.arrays import Metric, Params, PyTree
from cl_jax.core.plan import Plan
from cl_jax.core.rows import Batch, Rows
from cl_jax.models.features import Features, Pooling


class Lower(NamedTuple):
    """The embeddings and lowest layers, which never train, whatever a method's mask says.

    Attributes:
      owns: whether a top-level key of the params is theirs.
      noisy: whether they have dropout in training.
      states: `(params, batch) -> [packs, tokens, width]`, for `Batch.states`.
    """

    owns: Callable[[str], bool]
    noisy: bool
    width: int
    states: Callable[[Params, Batch], jax.Array]


class Model(Protocol):
    """An immutable encoder that maps each row to one feature.

    Attributes:
      width: the size of a feature.
      depth: the number of layers.
      dtype: of its products.
      pooling: `readout` for entity pairs, and `mean` for plain texts.
      head: `cosine` if its classes are prototypes, `dot` if they are a trained linear layer.
      independent_rows: whether, outside training, a row's feature ignores the other rows.
      pretrained: whether `init` gives the same params for every seed.
    """

    @property
    def width(self) -> int: ...

    @property
    def depth(self) -> int: ...

    @property
    def dtype(self) -> DTypeLike: ...

    @property
    def pooling(self) -> Pooling: ...

    @property
    def head(self) -> Metric: ...

    @property
    def independent_rows(self) -> bool: ...

    @property
    def pretrained(self) -> bool: ...

    @property
    def plan(self) -> Plan: ...

    @property
    def lower(self) -> Lower | None: ...

    def with_features(self, features: Features) -> "Model":
        """The same weights with another feature. A model trained from scratch keeps its own."""

    def init(self, seed: int, rows: Rows, arithmetic: Arithmetic) -> Params:
        """The params that a run starts from. `rows` are the first task's."""

    def outline(self, rows: Rows) -> Params:
        """The shapes of those params, known without reading or computing them."""

    def stacked(self, params: Params) -> PyTree:
        """Which kernels have a leading layer axis, in the form that the transforms take."""

    def training_batch(self, rows: Rows, members: Sequence[int], size: int, shards: int) -> Batch:
        """One batch of the listed rows, at most `size`, that `shards` devices can split.

        Under an accelerated plan, all batches of the same `rows` have one shape.
        """

    def windows(self, rows: Rows) -> tuple[Rows, np.ndarray]:
        """The pieces in which rows are read, in order, and the index of each row's first."""

    def inference_batches(self, rows: Rows, shards: int) -> Iterator[Batch]:
        """All rows, in at least one batch. The batches have one shape, or a few."""

    def features(
        self, params: Params, batch: Batch, key: jax.Array | None, axis_name: str | None
    ) -> jax.Array:
        """`[packs, slots, width]`. A key means training."""

    def kernel_inputs(self, params: Params, batch: Batch, axis_name: str | None) -> Params:
        """Each query and FFN kernel's input, `[(layers,) packs, slots, d_in]`, at its own path."""
