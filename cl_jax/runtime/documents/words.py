"""A sentence's words, and the encoder's vector for each."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..records.entities import Span
from ..tokens.tokenizer import Tokenizer
from .passes import Passes, Tokens

_UNSPACED_SCRIPTS = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af"
_COMBINING = r"\u0300-\u036f\u0900-\u0963\u0966-\u0dff"
# A word of a script that has spaces, or else one character. Saved models depend on it.
WORD = re.compile(rf"(?:[^\W_{_UNSPACED_SCRIPTS}]|[{_COMBINING}])+|\S")


class WordSpan(NamedTuple):
    """An entity, by its first and its last word."""

    first: int
    last: int
    type: str

    def holds(self, other: "WordSpan") -> bool:
        return self.first <= other.first and other.last <= self.last and self[:2] != other[:2]


class Piece(NamedTuple):
    """Words that fit a row. `shares` is `[words, tokens]`, each token's part in a word."""

    tokens: Tokens
    shares: np.ndarray


class WordReader(NamedTuple):
    """`window` is the most tokens that the encoder reads at once."""

    passes: Passes
    tokenizer: Tokenizer
    window: int

    def states(self, sentences: Sequence[str]) -> list[np.ndarray]:
        """Gives `[words, width]` for each sentence: the mean of each word's tokens.

        Any tags of a word's first token follow.
        """
        cut = [list(pieces(text, self.tokenizer, self.window)) for text in sentences]
        wanted = (piece.tokens for of_sentence in cut for piece in of_sentence)
        read = {tokens: (x.states, x.tags) for tokens, x in self.passes.each(wanted)}

        def of_words(piece: Piece) -> np.ndarray:
            states, tags = read[piece.tokens]
            return np.hstack([piece.shares @ states, tags[piece.shares.argmax(axis=1)]])

        return [np.concatenate(list(map(of_words, of_sentence))) for of_sentence in cut]


def pieces(text: str, tokenizer: Tokenizer, window: int) -> Iterator[Piece]:
    """A sentence that fits has the same tokens as its pairs. A longer one is halved."""
    words = spans(text)
    (encoded,) = tokenizer.encode([text])
    room = window - 2
    if len(encoded.ids) > room and len(words) > 1:
        middle, _ = words[len(words) // 2]
        yield from pieces(text[:middle], tokenizer, window)
        yield from pieces(text[middle:], tokenizer, window)
        return
    ids = encoded.ids[:room]
    shares = np.zeros((len(words), len(ids) + 2), np.float32)
    for row, word in zip(shares, words, strict=True):
        row[1:-1] = tokenizer.covering(text, encoded, word)[:room]
    tokens = tokenizer.special.start, *ids, tokenizer.special.separator
    yield Piece(tokens, shares / np.maximum(shares.sum(axis=1, keepdims=True), 1))


def spans(text: str) -> list[Span]:
    return [match.span() for match in WORD.finditer(text)]
