"""Finding entities by the user's list of names."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from .errors import UserError
from .records.documents import Mention

_UNSPACED_SCRIPTS = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af"
_COMBINING = r"\u0300-\u036f\u0900-\u0963\u0966-\u0dff"
# A word of a script that has spaces, or else one character.
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED_SCRIPTS}]|[{_COMBINING}])+|\S")


class NameFinder:
    """Finds the longest name at each place, as whole words and in its exact case."""

    def __init__(self, names: Iterable[tuple[str, str | None]]) -> None:
        self._types = {_words(_WORD.findall(name)): kind for name, kind in names}
        self._types.pop((), None)
        if not self._types:
            raise UserError("The list of names is empty.")
        self._lengths = sorted({len(name) for name in self._types}, reverse=True)

    def __call__(self, sentences: Sequence[str]) -> list[list[Mention]]:
        return [list(self._mentions(text)) for text in sentences]

    def _mentions(self, text: str) -> Iterator[Mention]:
        matches = list(_WORD.finditer(text))
        words = _words(match[0] for match in matches)
        place = 0
        while place < len(words):
            runs = (words[place : place + length] for length in self._lengths)
            name = next((run for run in runs if run in self._types), ())
            if name:
                last = matches[place + len(name) - 1]
                yield Mention(matches[place].start(), last.end(), self._types[name])
            place += len(name) or 1


def of_lines(text: str) -> Iterator[tuple[str, str | None]]:
    """Reads a name on each line, then perhaps a tab and a type."""
    for line in text.splitlines():
        name, _, kind = line.partition("\t")
        yield name, kind.strip() or None


def _words(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", word) for word in words)
