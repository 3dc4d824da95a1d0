"""What one kind of encoder must say of itself. Packing, stacking and pooling are shared.

Axes: P packs, T tokens in a pack, D width.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import jax
import numpy as np

from cl_jax.core.arrays import Array, Params, PyTree
from cl_jax.core.rows import Batch
from cl_jax.runtime.tokens.tokenizer import SpecialTokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Gives a checkpoint's tensor by its name, in float32.
Read = Callable[[str], np.ndarray]


class Tools(Protocol):
    """What a layer is built from. They know about packed rows, dtypes and dropout."""

    @property
    def index(self) -> Array:
        """The layer's number, from 0. It is an array, since layers share one program."""

    @property
    def shared(self) -> PyTree:
        """What `Architecture.shared` gave."""

    @property
    def positions(self) -> tuple[jax.Array, jax.Array]:
        """`[P, needed]` and `[P, T]`: where tokens are in their own rows."""

    @property
    def distances(self) -> jax.Array:
        """`[P or 1, needed, T]`: how far each token of a row lies after a needed one."""

    def dense(self, name: str, width: int, x: jax.Array, bias: bool = True) -> jax.Array:
        """Gradient correction trains the three that are named `query`, `ffn_in` and `ffn_out`."""

    def norm(self, name: str, epsilon: float, x: jax.Array, bias: bool = True) -> jax.Array:
        """Layer normalization."""

    def needed(self, x: jax.Array) -> jax.Array:
        """The tokens whose output is used: all, or in the last layer perhaps one a row.

        Take keys and values from all tokens, and everything after from these.
        """

    def attend(
        self,
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        heads: int,
        bias: jax.Array | None = None,
    ) -> jax.Array:
        """Multi-head attention, in which a token sees only its own row.

        `bias` is added to the logits, `[P or 1, heads or 1, needed, T]`.
        """

    def dropout(self, x: jax.Array) -> jax.Array:
        """At the run's rate, in training only."""


@dataclasses.dataclass(frozen=True)
class Architecture(abc.ABC):
    """The sizes and the computation of one `model_type`. Subclass it as a frozen dataclass.

    Attributes:
      positions: the most tokens that it can read at once.
      markers: spare tokens. The first four that a vocabulary has can mark entities.
      tokenizer: the class in transformers, where a folder names none.
      lower_tap: which layer joins the last in a text's wide feature, as a share of the depth, if
        not the usual one.
    """

    width: int
    layers: int
    positions: int
    markers: ClassVar[tuple[str, ...]] = ()
    tokenizer: ClassVar[str] = "BertTokenizer"
    lower_tap: ClassVar[float | None] = None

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
        """The params of `embed` and `shared`, under its modules' names."""

    @abc.abstractmethod
    def layer_weights(self, read: Read, index: int) -> Params:
        """The params of `layer`, for the layer `index`, from 0."""

    def shared(self) -> PyTree:
        """Anything that all layers use, from named Flax modules."""
        return None

    def finish(self, tools: Tools, x: jax.Array) -> jax.Array:
        """Whatever follows the last layer, such as a norm."""
        return x

    def finish_weights(self, read: Read) -> Params:
        return {}

    @staticmethod
    def tensor_name(stored: str) -> str:
        """The name by which `read` finds a tensor, where checkpoints differ in their spelling."""
        return stored

    @classmethod
    def special_tokens(cls, tokenizer: "PreTrainedTokenizerBase") -> SpecialTokens:
        spare = map(tokenizer.backend_tokenizer.token_to_id, cls.markers)
        markers = tuple(token for token in spare if token is not None)[:4]
        special = tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.mask_token_id
        return SpecialTokens(*special, tokenizer.unk_token_id, markers if len(markers) == 4 else ())


def require(config: Mapping[str, Any], **supported: object) -> None:
    """Refuses a config that gives any of these keys another value."""
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise ValueError(f"{key}={config[key]!r}. Only {value!r} is supported")


def dense_weights(read: Read, name: str) -> Params:
    """A PyTorch `Linear` as the params of `Tools.dense`."""
    return {"kernel": read(f"{name}.weight").T, "bias": read(f"{name}.bias")}


def norm_weights(read: Read, name: str) -> Params:
    """A PyTorch `LayerNorm` as the params of `Tools.norm`."""
    return {"scale": read(f"{name}.weight"), "bias": read(f"{name}.bias")}
