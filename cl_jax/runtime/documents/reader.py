"""What a pipeline of documents has beyond any other: it finds entities, and verifies triples."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..network import Network
from ..records.documents import Mention
from ..records.record import Record
from ..tokens.tokenizer import Tokenizer
from .passes import Passes
from .reading import negation_of
from .recognizer import Recognizer
from .verifier import Verifier, Wording
from .words import WordReader

_BYTES_REMEMBERED = 2**27


@dataclasses.dataclass(frozen=True)
class DocumentReader:
    """Many threads can use it at once, unless it is `remembering`.

    Attributes:
      recognizer: None until documents have taught entities.
      verifier: gives the second reader, if there is one. It loads when it is first needed.
    """

    passes: Passes
    tokenizer: Tokenizer
    recognizer: Recognizer | None
    wordings: Sequence[Wording | None]
    verifier: Callable[[], Verifier | None]

    @classmethod
    def of(
        cls,
        network: Network,
        tokenizer: Tokenizer,
        reading: int,
        rule: Any,
        verifier: Callable[[], Verifier | None],
    ) -> "DocumentReader":
        """Takes a rule that has `entities` and `wordings`."""
        passes = Passes(network, negation_of(reading, tokenizer))
        return cls(passes, tokenizer, rule.entities, rule.wordings, verifier)

    def remembering(self) -> "DocumentReader":
        """Gives a copy, for one thread, that reads a sentence once for its entities and pairs."""
        return dataclasses.replace(self, passes=self.passes.remembering(_BYTES_REMEMBERED))

    def entities(self, sentences: Sequence[str]) -> list[list[Mention]]:
        assert self.recognizer
        words = WordReader(self.passes, self.tokenizer, self.passes.network.window)
        return self.recognizer.find(words, sentences)

    def verified(
        self, pairs: Sequence[Record], chances: np.ndarray, fits: np.ndarray
    ) -> np.ndarray:
        """Takes all the pairs of some sentences."""
        verifier = self.verifier() if self.wordings else None
        return verifier.checked(pairs, chances, fits, self.wordings) if verifier else chances
