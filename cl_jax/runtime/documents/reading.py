"""How a model of documents reads. Its stored features depend on that, so it keeps its own way."""

from typing import NamedTuple

from ..tokens.tokenizer import Tokenizer
from .casing import CaseRestoring
from .negation import Negation

PRESENT_READING = 2


class Reading(NamedTuple):
    """The present one restores letter case, and hears the encoder's own tagger.

    Attributes:
      negation: the first reading had a flag for it in each pair's feature.
    """

    number: int
    tokenizer: Tokenizer
    negation: Negation | None

    @classmethod
    def of(cls, number: int, tokenizer: Tokenizer) -> "Reading":
        restoring = tokenizer if number == 1 else CaseRestoring(tokenizer)
        return cls(number, restoring, negation_of(number, tokenizer))

    @property
    def hears_tagger(self) -> bool:
        return self.number > 1


def negation_of(reading: int, tokenizer: Tokenizer) -> Negation | None:
    return Negation.of(tokenizer) if reading == 1 else None
