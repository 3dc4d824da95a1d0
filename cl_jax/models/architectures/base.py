"""What one kind of encoder must say of itself. Packing, stacking and pooling are shared.

Axes: P packs, T tokens in a pack, D width.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import jax
import numpy as np

from cl_jax.core.arrays import Params
from cl_jax.core.rows import Batch
from cl_jax.data.prompts import SpecialTokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Gives a checkpoint's tensor by its name, in float32.
Read = Callable[[str], np.ndarray]


class Tools(Protocol):
    """What a layer is built from. They know about packed rows, dtypes and dropout."""

    def dense(self, name: str, width: int, x: jax.Array) -> jax.Array:
        """Gradient correction trains the three that are named `query`, `ffn_in` and `ffn_out`."""

    def norm(self, name: str, epsilon: float, x: jax.Array) -> jax.Array:
        """Layer normalization."""

    def needed(self, x: jax.Array) -> jax.Array:
        """The tokens whose output is used: all, or in the last layer perhaps one a row.

        Take keys and values from all tokens, and everything after from these.
        """

    def attend(self, query: jax.Array, key: jax.Array, value: jax.Array, heads: int) -> jax.Array:
        """Multi-head attention, in which a token sees only its own row."""

    def dropout(self, x: jax.Array) -> jax.Array:
        """At the run's rate, in training only."""


@dataclasses.dataclass(frozen=True)
class Architecture(abc.ABC):
    """The sizes and the computation of one `model_type`. Subclass it as a frozen dataclass.

    Attributes:
      positions: the most tokens that it can read at once.
      markers: spare tokens. The first four that a vocabulary has can mark entities.
    """

    width: int
    layers: int
    positions: int
    markers: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abc.abstractmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """From `config.json`. Raise `ValueError` for a setting that is not supported."""

    @abc.abstractmethod
    def embed(self, batch: Batch) -> jax.Array:
        """`[P, T, D]` from `batch.tokens`, `.positions` and `.types`, with named Flax modules."""

    @abc.abstractmethod
    def layer(self, tools: Tools, x: jax.Array) -> jax.Array:
        """One layer on `[P, T, D]`. It returns the tokens that `tools.needed` gives."""

    @abc.abstractmethod
    def embedding_weights(self, read: Read) -> Params:
        """The params of `embed`, under its modules' names."""

    @abc.abstractmethod
    def layer_weights(self, read: Read, index: int) -> Params:
        """The params of `layer`, for the layer `index`, from 0."""

    @staticmethod
    def tensor_name(stored: str) -> str:
        """The name by which `read` finds a tensor, where checkpoints differ in their spelling."""
        return stored

    @classmethod
    def special_tokens(cls, tokenizer: "PreTrainedTokenizerBase") -> SpecialTokens:
        spare = tokenizer.convert_tokens_to_ids(list(cls.markers))
        markers = tuple(token for token in spare if token != tokenizer.unk_token_id)[:4]
        own = tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.mask_token_id
        return SpecialTokens(*own, markers if len(markers) == 4 else ())


def dense_weights(read: Read, name: str) -> Params:
    """A PyTorch `Linear` as the params of `Tools.dense`."""
    return {"kernel": read(f"{name}.weight").T, "bias": read(f"{name}.bias")}


def norm_weights(read: Read, name: str) -> Params:
    """A PyTorch `LayerNorm` as the params of `Tools.norm`."""
    return {"scale": read(f"{name}.weight"), "bias": read(f"{name}.bias")}
