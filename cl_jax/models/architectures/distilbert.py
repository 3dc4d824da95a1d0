"""DistilBERT (Sanh et al. 2019): BERT without token types, under other names."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from cl_jax.models.architectures.base import require
from cl_jax.models.architectures.bert import Bert


@dataclasses.dataclass(frozen=True)
class DistilBert(Bert):
    stored_layers: ClassVar[str] = "transformer.layer"
    stored_dense: ClassVar[Mapping[str, str]] = {
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "mix": "attention.out_lin",
        "ffn_in": "ffn.lin1",
        "ffn_out": "ffn.lin2",
    }
    stored_norms: ClassVar[Mapping[str, str]] = {
        "attention_norm": "sa_layer_norm",
        "ffn_norm": "output_layer_norm",
    }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        require(config, activation="gelu")
        return cls(
            width=config["dim"],
            layers=config["n_layers"],
            positions=config["max_position_embeddings"],
            vocabulary=config["vocab_size"],
            heads=config["n_heads"],
            ffn_width=config["hidden_dim"],
            token_types=0,
            epsilon=1e-12,
        )
