"""BERT (Devlin et al. 2019). Saved models depend on the names of its modules."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax

from cl_jax.core.arrays import Params
from cl_jax.core.rows import Batch
from cl_jax.models.architectures.base import Architecture, Read, Tools, dense_weights, norm_weights
from cl_jax.models.layers import gelu

_REQUIRED = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
# Our module names, and the same modules in a checkpoint.
_EMBEDDINGS = {"words": "word", "positions": "position", "types": "token_type"}
_DENSE = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "ffn_in": "intermediate.dense",
    "ffn_out": "output.dense",
}
_NORMS = {"attention_norm": "attention.output.LayerNorm", "ffn_norm": "output.LayerNorm"}


@dataclasses.dataclass(frozen=True)
class Bert(Architecture):
    vocabulary: int
    heads: int
    ffn_width: int
    token_types: int
    epsilon: float
    markers: ClassVar[tuple[str, ...]] = tuple(
        f"[unused{number}]" for number in range(5)
    )  # Cased: from 1.

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The defaults are BERT-base's."""
        for key, value in _REQUIRED.items():
            if config.get(key, value) != value:
                raise ValueError(f"{key}={config[key]!r}. Only {value!r} is supported")
        return cls(
            width=config.get("hidden_size", 768),
            layers=config.get("num_hidden_layers", 12),
            positions=config.get("max_position_embeddings", 512),
            vocabulary=config.get("vocab_size", 30522),
            heads=config.get("num_attention_heads", 12),
            ffn_width=config.get("intermediate_size", 3072),
            token_types=config.get("type_vocab_size", 2),
            epsilon=config.get("layer_norm_eps", 1e-12),
        )

    def embed(self, batch: Batch) -> jax.Array:
        x = nn.Embed(self.vocabulary, self.width, name="words")(batch.tokens)
        x += nn.Embed(self.positions, self.width, name="positions")(batch.positions)
        x += nn.Embed(self.token_types, self.width, name="types")(batch.types)
        return nn.LayerNorm(self.epsilon, name="embedding_norm")(x)

    def layer(self, tools: Tools, x: jax.Array) -> jax.Array:
        key, value = tools.dense("key", self.width, x), tools.dense("value", self.width, x)
        x = tools.needed(x)
        mixed = tools.attend(tools.dense("query", self.width, x), key, value, self.heads)
        x += tools.dropout(tools.dense("mix", self.width, mixed))
        x = tools.norm("attention_norm", self.epsilon, x)
        hidden = gelu(tools.dense("ffn_in", self.ffn_width, x))
        x += tools.dropout(tools.dense("ffn_out", self.width, hidden))
        return tools.norm("ffn_norm", self.epsilon, x)

    def embedding_weights(self, read: Read) -> Params:
        return {"embedding_norm": norm_weights(read, "embeddings.LayerNorm")} | {
            ours: {"embedding": read(f"embeddings.{theirs}_embeddings.weight")}
            for ours, theirs in _EMBEDDINGS.items()
        }

    def layer_weights(self, read: Read, index: int) -> Params:
        at = f"encoder.layer.{index}"
        dense = {ours: dense_weights(read, f"{at}.{theirs}") for ours, theirs in _DENSE.items()}
        return dense | {
            ours: norm_weights(read, f"{at}.{theirs}") for ours, theirs in _NORMS.items()
        }

    @staticmethod
    def tensor_name(stored: str) -> str:
        """The first checkpoints call LayerNorm's weights gamma and beta."""
        return re.sub(r"gamma$", "weight", re.sub(r"beta$", "bias", stored)).removeprefix("bert.")
