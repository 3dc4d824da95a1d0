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
        if number == 1:
            return cls(number, tokenizer, Negation.of(tokenizer))
        return cls(number, CaseRestoring(tokenizer), None)

    @property
    def hears_tagger(self) -> bool:
        return self.number > 1
