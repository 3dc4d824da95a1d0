"""Whether a pair stands in a clause with an English negation, for models of the first reading.

It is one number of the pair's feature, and decides nothing by itself: taught pairs show what it
means. An encoder's own vectors differ too little for a few negative examples to generalize.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..tokens.tokenizer import Tokenizer

# Saved models depend on both lists.
_NEGATIONS = (
    "no not never none neither nor without cannot absence absent denied denies unrelated unlikely "
    "excluded ruled didn doesn isn wasn weren hasn hadn"
)
_CLAUSE_BREAKS = ", ; : but although though however because while whereas until"


class Negation(NamedTuple):
    """Both are token ids."""

    words: frozenset[int]
    breaks: frozenset[int]

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "Negation":
        def ids(words: str) -> frozenset[int]:
            cased = [form for word in words.split() for form in (word, word.capitalize())]
            encoded = tokenizer.encode([*cased, *(f" {word}" for word in cased)])
            whole = {item.ids[0] for item in encoded if len(item.ids) == 1}
            return frozenset(whole - {tokenizer.special.unknown})

        return cls(ids(_NEGATIONS), ids(_CLAUSE_BREAKS))

    def covers(self, tokens: Sequence[int], head: slice, tail: slice) -> bool:
        """Looks from each entity, both ways, as far as the end of its clause."""
        in_entities = {*range(head.start, head.stop), *range(tail.start, tail.stop)}

        def meets_negation(places: range) -> bool:
            for token in (tokens[place] for place in places if place not in in_entities):
                if token in self.words or token in self.breaks:
                    return token in self.words
            return False

        return any(
            meets_negation(range(entity.start, 0, -1))
            or meets_negation(range(entity.stop, len(tokens)))
            for entity in (head, tail)
        )
