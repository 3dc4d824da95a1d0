"""ModernBERT (Warner et al. 2024): rotary positions, local attention, a gated FFN, no biases."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cl_jax.core.arrays import Params
from cl_jax.core.rows import Batch
from cl_jax.models.architectures.base import Architecture, Read, Tools, require
from cl_jax.models.architectures.bert import Bert
from cl_jax.models.layers import gelu, normalize


@dataclasses.dataclass(frozen=True)
class ModernBert(Architecture):
    """For each layer, `bases` has the base of its rotations, and `reaches` how far a token sees."""

    vocabulary: int
    heads: int
    ffn_width: int
    epsilon: float
    bases: tuple[float, ...]
    reaches: tuple[int, ...]
    markers: ClassVar[tuple[str, ...]] = Bert.markers
    tokenizer: ClassVar[str] = "PreTrainedTokenizerFast"

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        unbiased = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias"), False)
        require(config, hidden_activation="gelu", rope_scaling=None, **unbiased)
        layers, positions = config["num_hidden_layers"], config["max_position_embeddings"]
        every = config.get("global_attn_every_n_layers", 3)
        kinds = config.get("layer_types") or [
            "sliding_attention" if index % every else "full_attention" for index in range(layers)
        ]
        whole = config.get("global_rope_theta", 160_000.0)
        bases = {"full_attention": whole, "sliding_attention": config.get("local_rope_theta", 1e4)}
        for kind, rope in (config.get("rope_parameters") or {}).items():
            require(rope, rope_type="default")
            bases[kind] = rope["rope_theta"]
        reach = config.get("local_attention", 128) // 2
        return cls(
            width=config["hidden_size"],
            layers=layers,
            positions=positions,
            vocabulary=config["vocab_size"],
            heads=config["num_attention_heads"],
            ffn_width=config["intermediate_size"],
            epsilon=config.get("norm_eps", 1e-5),
            bases=tuple(bases[kind] or whole for kind in kinds),
            reaches=tuple(positions if kind == "full_attention" else reach for kind in kinds),
        )

    def embed(self, batch: Batch) -> jax.Array:
        x = nn.Embed(self.vocabulary, self.width, name="words")(batch.tokens)
        return normalize("embedding_norm", self.epsilon, x, bias=False)

    def layer(self, tools: Tools, x: jax.Array) -> jax.Array:
        def dense(name: str, x: jax.Array, width: int = self.width) -> jax.Array:
            return tools.dense(name, width, x, bias=False)

        normal = tools.norm("attention_norm", self.epsilon, x, bias=False)
        normal = jnp.where(tools.index == 0, x, normal)  # The embeddings come normalized.
        asking, everywhere = tools.positions
        key, value = self._rotated(tools, dense("key", normal), everywhere), dense("value", normal)
        query = self._rotated(tools, dense("query", tools.needed(normal)), asking)
        near = jnp.abs(tools.distances) <= jnp.asarray(self.reaches)[tools.index]
        mixed = tools.attend(query, key, value, self.heads, jnp.where(near, 0, -1e30)[:, None])
        x = tools.needed(x) + tools.dropout(dense("mix", mixed))
        normal = tools.norm("ffn_norm", self.epsilon, x, bias=False)
        hidden, gate = jnp.split(dense("ffn_in", normal, 2 * self.ffn_width), 2, axis=-1)
        return x + tools.dropout(dense("ffn_out", gelu(hidden) * gate))

    def finish(self, tools: Tools, x: jax.Array) -> jax.Array:
        return tools.norm("final_norm", self.epsilon, x, bias=False)

    def _rotated(self, tools: Tools, x: jax.Array, positions: jax.Array) -> jax.Array:
        half = self.width // self.heads // 2
        rates = np.array(self.bases)[:, None] ** (-np.arange(half) / half)
        angles = positions[..., None] * jnp.asarray(rates, jnp.float32)[tools.index][None, None]
        cos, sin = (f(angles)[:, :, None].astype(x.dtype) for f in (jnp.cos, jnp.sin))
        first, second = jnp.split(x.reshape(*x.shape[:2], self.heads, 2 * half), 2, axis=-1)
        turned = first * cos - second * sin, second * cos + first * sin
        return jnp.concatenate(turned, axis=-1).reshape(x.shape)

    def embedding_weights(self, read: Read) -> Params:
        return {
            "words": {"embedding": read("embeddings.tok_embeddings.weight")},
            "embedding_norm": {"scale": read("embeddings.norm.weight")},
        }

    def layer_weights(self, read: Read, index: int) -> Params:
        def own(name: str) -> np.ndarray:
            return read(f"layers.{index}.{name}.weight")

        kernels = dict(zip(("query", "key", "value"), np.split(own("attn.Wqkv"), 3), strict=True))
        kernels |= {"mix": own("attn.Wo"), "ffn_in": own("mlp.Wi"), "ffn_out": own("mlp.Wo")}
        first = own("attn_norm") if index else np.ones(self.width, np.float32)
        norms = {"attention_norm": {"scale": first}, "ffn_norm": {"scale": own("mlp_norm")}}
        return norms | {name: {"kernel": kernel.T} for name, kernel in kernels.items()}

    def finish_weights(self, read: Read) -> Params:
        return {"final_norm": {"scale": read("final_norm.weight")}}

    @staticmethod
    def tensor_name(stored: str) -> str:
        return stored.removeprefix("model.")
