"""Finding entities by the user's list of names."""

import collections
import itertools
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .documents.words import WORD
from .errors import UserError, quote, warn
from .records.documents import Mention


class Name(NamedTuple):
    """Names with one `id` are aliases of one entity."""

    text: str
    type: str | None = None
    id: str | None = None


class NameFinder:
    """Finds the longest name at each place, as whole words."""

    def __init__(self, names: Iterable[Sequence[Any]], *, ignore_case: bool = False) -> None:
        self._ignore_case = ignore_case
        meanings = collections.defaultdict(set)
        for name in itertools.starmap(Name, names):
            meanings[self._key(WORD.findall(name.text))].add(name)
        meanings.pop((), None)
        if not meanings:
            raise UserError("The list of names is empty.")
        self._names = {words: _agreed(listed) for words, listed in meanings.items()}
        self._lengths = sorted({len(words) for words in self._names}, reverse=True)

    def __call__(self, sentences: Sequence[str]) -> list[list[Mention]]:
        return [list(self._mentions(text)) for text in sentences]

    def _key(self, words: Iterable[str]) -> tuple[str, ...]:
        return _words(map(str.casefold, words) if self._ignore_case else words)

    def _mentions(self, text: str) -> Iterator[Mention]:
        matches = list(WORD.finditer(text))
        words = self._key(match[0] for match in matches)
        place = 0
        while place < len(words):
            runs = (words[place : place + length] for length in self._lengths)
            run = next((run for run in runs if run in self._names), ())
            if run:
                name = self._names[run]
                last = matches[place + len(run) - 1]
                yield Mention(matches[place].start(), last.end(), name.type, name.id)
            place += len(run) or 1


def of_lines(text: str) -> Iterator[Name]:
    """Reads a name on each line, then perhaps a type and an id, with tabs between."""
    for line in text.splitlines():
        name, *others = line.split("\t")
        yield Name(name, *(cell.strip() or None for cell in others[:2]))


def _agreed(listed: Collection[Name]) -> Name:
    """A name that is listed with two types has none, and so fits any relation. The same for ids."""
    text = min(name.text for name in listed)

    def only(what: str, values: Iterable[str | None]) -> str | None:
        distinct = sorted(set(filter(None, values)))
        if len(distinct) > 1:
            warn(f"The name {quote(text)} has the {what}s {quote(distinct)}, so it gets no {what}.")
        return distinct[0] if len(distinct) == 1 else None

    kind = only("type", (name.type for name in listed))
    return Name(text, kind, only("id", (name.id for name in listed)))


def _words(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", word) for word in words)
