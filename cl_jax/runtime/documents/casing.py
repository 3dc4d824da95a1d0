"""Letter case for a sentence that is all in small letters or all in capitals.

An encoder that tells case knows names mostly by their capitals. Its vocabulary is in order of
frequency, so it also says which form of a word is the usual one.
"""

import functools
import re
from collections.abc import Iterator, Sequence

from ..tokens.tokenizer import Encoded, Legibility, Tokenizer

_WORD = re.compile(r"[^\W\d_]+")
_FEWEST_WORDS = 3
# A name may go on with a word that is usually small, as in `Larkspur Foods`.
_FAVOUR_AFTER_NAME = 2.5
_SHORTEST_FAVOURED = 4


class CaseRestoring(Tokenizer):
    """Every character keeps its place, so offsets are those of the text as it was given."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.backend, self.special = tokenizer.backend, tokenizer.special
        self._tokenizer = tokenizer
        small, capital = tokenizer.encode(["the", "The"])
        self._tells_case = small.ids != capital.ids
        self._usual_form = functools.lru_cache(2**16)(self._find_usual_form)

    def encode(self, texts: Sequence[str]) -> Iterator[Encoded]:
        return self._tokenizer.encode(list(map(self.restored, texts)))

    def covering(self, text: str, encoded: Encoded, span: tuple[int, int]) -> list[bool]:
        return self._tokenizer.covering(self.restored(text), encoded, span)

    def legibility(self, text: str, encoded: Encoded) -> Legibility:
        return self._tokenizer.legibility(text, encoded)

    def restored(self, text: str) -> str:
        has_one_case = text.islower() or text.isupper()
        if not (self._tells_case and has_one_case and len(text.split()) >= _FEWEST_WORDS):
            return text
        first = _WORD.search(text)
        end_of_name = -2

        def recased(match: re.Match[str]) -> str:
            nonlocal end_of_name
            word = match[0].lower()
            follows_apostrophe = text[match.start() - 1 : match.start()] in ("'", "\u2019")
            is_ending = follows_apostrophe and len(word) <= 2
            form = word if is_ending else self._usual_form(word, match.start() == end_of_name + 1)
            if form != word:
                end_of_name = match.end()
            if first and match.start() == first.start():
                form = form[0].upper() + form[1:]
            return form if len(form) == len(match[0]) else match[0]

        return _WORD.sub(recased, text)

    def _find_usual_form(self, word: str, follows_name: bool) -> str:
        """Takes the form with the fewest tokens, and then the commonest. A rare word is a name."""
        if len(word) == 1:
            return word if word in "as" else word.upper()
        forms = word, word.capitalize(), word.upper()
        small, *others = (found.ids for found in self._tokenizer.encode([f" {f}" for f in forms]))
        is_favoured = follows_name and len(word) >= _SHORTEST_FAVOURED
        weights = (_FAVOUR_AFTER_NAME if is_favoured else 1), 1, 1
        whole = [
            (ids[0] * weight, form)
            for ids, form, weight in zip([small, *others], forms, weights, strict=True)
            if len(ids) == 1
        ]
        if whole:
            return min(whole)[1]
        return word if len(small) < len(others[0]) else forms[1]
