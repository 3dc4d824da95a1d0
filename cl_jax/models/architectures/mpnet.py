"""MPNet (Song et al. 2020): BERT with a learnt bias for the distance between two tokens."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cl_jax.core.arrays import Params
from cl_jax.models.architectures.base import Read, Tools, require
from cl_jax.models.architectures.bert import Bert

_BUCKETS, _FARTHEST = 32, 128


def _buckets() -> np.ndarray:
    """For each distance from -128 to 128. Up to eight have their own; then two share an octave."""
    distance = np.arange(-_FARTHEST, _FARTHEST + 1)
    size = np.abs(distance)
    far = 2 + np.log2(np.maximum(size, 1) ** 2).astype(int)
    return np.where(size < 8, size, np.minimum(far, 15)) + 16 * (distance > 0)


@dataclasses.dataclass(frozen=True)
class MPNet(Bert):
    tokenizer: ClassVar[str] = "MPNetTokenizer"
    lower_tap: ClassVar[float | None] = 5 / 6  # Chosen on Banking77's training rows.
    stored_dense: ClassVar[Mapping[str, str]] = {
        **Bert.stored_dense,
        "query": "attention.attn.q",
        "key": "attention.attn.k",
        "value": "attention.attn.v",
        "mix": "attention.attn.o",
    }
    stored_norms: ClassVar[Mapping[str, str]] = {
        **Bert.stored_norms,
        "attention_norm": "attention.LayerNorm",
    }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        require(config, relative_attention_num_buckets=_BUCKETS)
        base = super().from_config(config)
        return dataclasses.replace(
            base, positions=base.positions - 2, first_position=2, token_types=0
        )

    def shared(self) -> jax.Array:
        """`[distances, heads]`."""
        return nn.Embed(_BUCKETS, self.heads, name="distances")(jnp.asarray(_buckets()))

    def attention_bias(self, tools: Tools) -> jax.Array:
        at = tools.distances.clip(-_FARTHEST, _FARTHEST) + _FARTHEST
        return jnp.moveaxis(jnp.take(tools.shared, at, axis=0, mode="clip"), -1, 1)

    def embedding_weights(self, read: Read) -> Params:
        table = read("encoder.relative_attention_bias.weight")
        return super().embedding_weights(read) | {"distances": {"embedding": table}}
