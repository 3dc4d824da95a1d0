"""BERT (Devlin et al. 2019). Saved models depend on the names of its modules."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax

from cl_jax.core.arrays import Params
from cl_jax.core.rows import Batch
from cl_jax.models.architectures import base
from cl_jax.models.architectures.base import Architecture, Read, Tools
from cl_jax.models.layers import gelu, normalize


@dataclasses.dataclass(frozen=True)
class Bert(Architecture):
    """Its relatives subclass it.

    Attributes:
      token_types: how many there are; with none, there is no table for them.
      first_position: the row of the stored table that a row's first token has.
      stored_layers, stored_dense, stored_norms: what a checkpoint calls our modules.
    """

    vocabulary: int
    heads: int
    ffn_width: int
    token_types: int
    epsilon: float
    first_position: int = 0
    # A cased vocabulary's start at 1.
    markers: ClassVar[tuple[str, ...]] = tuple(f"[unused{number}]" for number in range(5))
    stored_layers: ClassVar[str] = "encoder.layer"
    stored_dense: ClassVar[Mapping[str, str]] = {
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "mix": "attention.output.dense",
        "ffn_in": "intermediate.dense",
        "ffn_out": "output.dense",
    }
    stored_norms: ClassVar[Mapping[str, str]] = {
        "attention_norm": "attention.output.LayerNorm",
        "ffn_norm": "output.LayerNorm",
    }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The defaults are BERT-base's."""
        base.require(
            config, hidden_act="gelu", position_embedding_type="absolute", is_decoder=False
        )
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
        if self.token_types:  # A table of one row gives it for any type.
            x += nn.Embed(self.token_types, self.width, name="types")(batch.types)
        return normalize("embedding_norm", self.epsilon, x)

    def layer(self, tools: Tools, x: jax.Array) -> jax.Array:
        key, value = tools.dense("key", self.width, x), tools.dense("value", self.width, x)
        x = tools.needed(x)
        query = tools.dense("query", self.width, x)
        mixed = tools.attend(query, key, value, self.heads, self.attention_bias(tools))
        x += tools.dropout(tools.dense("mix", self.width, mixed))
        x = tools.norm("attention_norm", self.epsilon, x)
        hidden = gelu(tools.dense("ffn_in", self.ffn_width, x))
        x += tools.dropout(tools.dense("ffn_out", self.width, hidden))
        return tools.norm("ffn_norm", self.epsilon, x)

    def attention_bias(self, tools: Tools) -> jax.Array | None:
        return None

    def embedding_weights(self, read: Read) -> Params:
        tables = {
            "words": read("embeddings.word_embeddings.weight"),
            "positions": read("embeddings.position_embeddings.weight")[self.first_position :],
        }
        if self.token_types:
            tables["types"] = read("embeddings.token_type_embeddings.weight")
        norm = base.norm_weights(read, "embeddings.LayerNorm")
        return {"embedding_norm": norm} | {name: {"embedding": x} for name, x in tables.items()}

    def layer_weights(self, read: Read, index: int) -> Params:
        kinds = (self.stored_dense, base.dense_weights), (self.stored_norms, base.norm_weights)
        return {
            ours: weights(read, f"{self.stored_layers}.{index}.{theirs}")
            for names, weights in kinds
            for ours, theirs in names.items()
        }

    @staticmethod
    def tensor_name(stored: str) -> str:
        """The first checkpoints call LayerNorm's weights gamma and beta."""
        stored = re.sub(r"gamma$", "weight", re.sub(r"beta$", "bias", stored))
        return re.sub(r"^(bert|roberta|mpnet|distilbert)\.", "", stored)
