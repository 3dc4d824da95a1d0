"""From texts to token ids, with a judgement of how well each text could be read."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import tokenizers

# `poor`: much of a text is unknown to the tokenizer, or is cut into single letters.
Legibility = Literal["good", "poor", "none"]
_TEXTS_AT_ONCE = 256
_MOST_UNKNOWN_SHARE = 0.25
_MOST_TOKENS_A_LETTER = 0.7
_FEWEST_LETTERS = 10


class SpecialTokens(NamedTuple):
    """The ids that a prompt's `[CLS]`, `[SEP]` and `[MASK]` stand for.

    Attributes:
      markers: the four that open and close the head and the tail; empty if there are none.
    """

    start: int
    separator: int
    mask: int | None
    unknown: int | None
    markers: tuple[int, ...] = ()


class Encoded(NamedTuple):
    """A text's tokens, and the characters that each one covers."""

    ids: list[int]
    offsets: list[tuple[int, int]]


class Tokenizer:
    """It is safe to use from many threads. It changes the settings of its `backend`."""

    def __init__(self, backend: tokenizers.Tokenizer, special: SpecialTokens) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # A literal "[MASK]" in the data is ordinary text.
        self._adopt(backend, special)

    def _adopt(self, backend: Any, special: SpecialTokens) -> None:
        self.backend = backend
        self.special = special
        added = {n for n, token in backend.get_added_tokens_decoder().items() if token.special}
        in_prompts = {special.start, special.separator, special.mask, *special.markers}
        self._reserved = (added | in_prompts) - {special.unknown}

    def __len__(self) -> int:
        return int(self.backend.get_vocab_size())

    def encode(self, texts: Sequence[str]) -> Iterator[Encoded]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = texts[start : start + _TEXTS_AT_ONCE]
            if len(batch) == 1:  # Waking the library's threads takes longer than one text.
                encodings = [self.backend.encode(batch[0], add_special_tokens=False)]
            else:
                encodings = self.backend.encode_batch(batch, add_special_tokens=False)
            for encoding in encodings:
                yield self._without_reserved(Encoded(encoding.ids, encoding.offsets))

    def covering(self, text: str, encoded: Encoded, span: tuple[int, int]) -> list[bool]:
        """Says which tokens hold any of a span's characters."""
        return [start < span[1] and end > span[0] for start, end in encoded.offsets]

    def legibility(self, text: str, encoded: Encoded) -> Legibility:
        unknown = self.special.unknown
        if unknown not in encoded.ids and text.isascii() and encoded.ids:
            return "good"
        lost_letters = 0
        letters_of_known = []
        for token, (start, end) in zip(encoded.ids, encoded.offsets, strict=True):
            if token == unknown:
                lost_letters += _letters(text[start:end])
            else:
                letters_of_known.append(_letters(text[start:end]))
        if not letters_of_known or (lost_letters and not any(letters_of_known)):
            return "none"
        letters = _letters(text)
        word_pieces = sum(map(bool, letters_of_known))
        shredded = letters >= _FEWEST_LETTERS and word_pieces > _MOST_TOKENS_A_LETTER * letters
        return "poor" if shredded or lost_letters > _MOST_UNKNOWN_SHARE * letters else "good"

    def _without_reserved(self, encoded: Encoded) -> Encoded:
        """Spells out special tokens. Some vocabularies, like XLM-R's, find them in any text."""
        if self._reserved.isdisjoint(encoded.ids):
            return encoded
        spelt = Encoded([], [])
        for token, offsets in zip(encoded.ids, encoded.offsets, strict=True):
            parts = [token]
            if token in self._reserved:
                characters = map(self.backend.token_to_id, self.backend.id_to_token(token) or "")
                parts = [part for part in characters if part is not None]
            spelt.ids.extend(parts)
            spelt.offsets.extend([offsets] * len(parts))
        return spelt


class OffsetlessTokenizer(Tokenizer):
    """Serves an export on tokenizers 1, which does not say where a token is in its text."""

    def __init__(self, backend: Any, special: SpecialTokens) -> None:
        backend.padding = None
        backend.truncation = None
        self._adopt(backend.compile(), special)

    def encode(self, texts: Sequence[str]) -> Iterator[Encoded]:
        for text in texts:
            found = self.backend.encode(text, add_special_tokens=False, encode_special_tokens=True)
            ids = list(found.ids)
            yield self._without_reserved(Encoded(ids, [(0, 0)] * len(ids)))

    def covering(self, text: str, encoded: Encoded, span: tuple[int, int]) -> list[bool]:
        """Compares the tokens of the text before the span with those of the text up to its end."""
        before, through = self.encode([text[: span[0]].rstrip(), text[: span[1]]])
        first = _shared_start(before.ids, encoded.ids)
        end = _shared_start(through.ids, encoded.ids)
        if end < len(through.ids):  # The span ends inside a token.
            end += 1
        return [first <= place < end for place in range(len(encoded.ids))]

    def legibility(self, text: str, encoded: Encoded) -> Legibility:
        """Tells only whether anything can be read."""
        known = [token for token in encoded.ids if token != self.special.unknown]
        lost = len(known) < len(encoded.ids) and _letters(text)
        readable = not lost or any(_letters(self.backend.id_to_token(token)) for token in known)
        return "good" if known and readable else "none"


def _shared_start(part: list[int], whole: list[int]) -> int:
    differing = (n for n, token in enumerate(part) if whole[n : n + 1] != [token])
    return next(differing, len(part))


def _letters(text: str) -> int:
    """Counts letters. A Chinese, Japanese or Korean character counts as two."""
    letters = (c for c in text if c.isalpha() or (c > "\u036f" and unicodedata.category(c) == "Mn"))
    return sum(1 + (unicodedata.east_asian_width(c) == "W") for c in letters)
