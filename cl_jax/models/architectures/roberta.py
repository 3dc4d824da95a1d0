"""RoBERTa (Liu et al. 2019) and XLM-R (Conneau et al. 2020): BERT with other vocabularies."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from cl_jax.models.architectures.bert import Bert


@dataclasses.dataclass(frozen=True)
class Roberta(Bert):
    # Three that only fill the vocabulary, and padding, which packed rows never use.
    markers: ClassVar[tuple[str, ...]] = (*(f"madeupword000{n}" for n in range(3)), "<pad>")
    tokenizer: ClassVar[str] = "RobertaTokenizer"

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Positions count from after the id of padding."""
        base, first = super().from_config(config), config.get("pad_token_id", 1) + 1
        return dataclasses.replace(base, positions=base.positions - first, first_position=first)


@dataclasses.dataclass(frozen=True)
class XlmRoberta(Roberta):
    # It has no spare tokens, so rare signs stand in.
    markers: ClassVar[tuple[str, ...]] = tuple(
        "\u27e6\u27e7\u2983\u2984\u3016\u3017\u3014\u3015\u25c4\u25ba\u25c7\u25c6"
    )
    tokenizer: ClassVar[str] = "XLMRobertaTokenizer"
