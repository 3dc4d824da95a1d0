"""Texts to token ids. An export holds a copy of this file, so it needs only `tokenizers`."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import tokenizers

# `poor`: much of a text is unknown to the tokenizer, or is cut into single letters.
Legibility = Literal["good", "poor", "none"]
_AT_ONCE = 256
_UNKNOWN_SHARE, _TOKENS_A_LETTER, _FEWEST_LETTERS = 0.25, 0.7, 10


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
    """It is safe to use from many threads, and it takes `backend` as its own."""

    def __init__(self, backend: tokenizers.Tokenizer, special: SpecialTokens) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # A literal "[MASK]" in the data is ordinary text.
        self._adopt(backend, special)

    def _adopt(self, backend: Any, special: SpecialTokens) -> None:
        self.backend, self.special = backend, special
        added = {n for n, token in backend.get_added_tokens_decoder().items() if token.special}
        own = special.start, special.separator, special.mask, *special.markers
        self._reserved = {*added, *own} - {special.unknown}

    def __len__(self) -> int:
        return int(self.backend.get_vocab_size())

    def encode(self, texts: Sequence[str]) -> Iterator[Encoded]:
        for start in range(0, len(texts), _AT_ONCE):
            some = texts[start : start + _AT_ONCE]
            if len(some) == 1:  # Waking the library's threads takes longer than one text.
                found = [self.backend.encode(some[0], add_special_tokens=False)]
            else:
                found = self.backend.encode_batch(some, add_special_tokens=False)
            for own in found:
                encoded = Encoded(own.ids, own.offsets)
                yield encoded if self._reserved.isdisjoint(encoded.ids) else self._spelt(encoded)

    def covering(self, text: str, encoded: Encoded, span: tuple[int, int]) -> list[bool]:
        """Which tokens hold any of a span's characters."""
        return [start < span[1] and end > span[0] for start, end in encoded.offsets]

    def legibility(self, text: str, encoded: Encoded) -> Legibility:
        unknown = self.special.unknown
        if unknown not in encoded.ids and text.isascii() and encoded.ids:
            return "good"
        tokens = [(token, _letters(text[slice(*at)])) for token, at in zip(*encoded, strict=True)]
        lost = sum(letters for token, letters in tokens if token == unknown)
        known = [letters for token, letters in tokens if token != unknown]
        if not known or (lost and not any(known)):
            return "none"
        letters = _letters(text)
        shredded = letters >= _FEWEST_LETTERS and sum(map(bool, known)) > _TOKENS_A_LETTER * letters
        return "poor" if shredded or lost > _UNKNOWN_SHARE * letters else "good"

    def _spelt(self, encoded: Encoded) -> Encoded:
        """Spells out special tokens. Some vocabularies, like XLM-R's, find them in any text."""
        spelt = Encoded([], [])
        for token, at in zip(*encoded, strict=True):
            parts = [token]
            if token in self._reserved:
                found = map(self.backend.token_to_id, self.backend.id_to_token(token) or "")
                parts = [part for part in found if part is not None]
            spelt.ids.extend(parts)
            spelt.offsets.extend([at] * len(parts))
        return spelt


class OffsetlessTokenizer(Tokenizer):
    """For an export on tokenizers 1, which does not say where a token is in its text."""

    def __init__(self, backend: Any, special: SpecialTokens) -> None:
        backend.padding = backend.truncation = None
        self._adopt(backend.compile(), special)

    def encode(self, texts: Sequence[str]) -> Iterator[Encoded]:
        for text in texts:
            ids = list(
                self.backend.encode(text, add_special_tokens=False, encode_special_tokens=True).ids
            )
            encoded = Encoded(ids, [(0, 0)] * len(ids))
            yield encoded if self._reserved.isdisjoint(ids) else self._spelt(encoded)

    def covering(self, text: str, encoded: Encoded, span: tuple[int, int]) -> list[bool]:
        """From the tokens of the text before the span, and of the text up to its end."""
        before, through = (
            own.ids for own in self.encode([text[: span[0]].rstrip(), text[: span[1]]])
        )
        first, last = (
            next((n for n, token in enumerate(own) if encoded.ids[n : n + 1] != [token]), len(own))
            for own in (before, through)
        )
        return [first <= n < last + (last < len(through)) for n in range(len(encoded.ids))]

    def legibility(self, text: str, encoded: Encoded) -> Legibility:
        """It tells only whether anything can be read."""
        known = [token for token in encoded.ids if token != self.special.unknown]
        lost = len(known) < len(encoded.ids) and _letters(text)
        readable = not lost or any(_letters(self.backend.id_to_token(token)) for token in known)
        return "good" if known and readable else "none"


def _letters(text: str) -> int:
    """A Chinese, Japanese or Korean character counts as two."""
    letters = (c for c in text if c.isalpha() or (c > "\u036f" and unicodedata.category(c) == "Mn"))
    return sum(1 + (unicodedata.east_asian_width(c) == "W") for c in letters)
