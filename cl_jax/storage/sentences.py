"""The annotated sentences of a model of documents, and the entity finder that they teach."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cl_jax.runtime.one_pass.finder import TaughtFinder, WordSpan


class TaughtSentence(NamedTuple):
    """One sentence of an annotated document.

    Attributes:
      checked: the types of which all its entities are listed.
      states: `[words, width]`, in float16.
      text: None unless the model keeps its texts.
    """

    entities: frozenset[WordSpan]
    checked: frozenset[str]
    states: np.ndarray
    text: str | None


@dataclasses.dataclass(frozen=True)
class Entities:
    """The finder is fitted on these sentences, which are in order of digest."""

    sentences: Mapping[bytes, TaughtSentence] = dataclasses.field(default_factory=dict)
    finder: TaughtFinder | None = None

    def counts(self) -> dict[str, int]:
        """Says how many entities of each type the finder learns from."""
        kinds = [e.type for sentence in self.sentences.values() for e in sentence.entities]
        return dict(collections.Counter(sorted(kinds)))
