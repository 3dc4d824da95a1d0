"""A raw document as its reader sees it, with the way back to the file's own characters."""

import bisect
import html
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from ..records.documents import Mention

_BLOCK_TAGS = (
    r"p|div|li|[oud]l|d[dt]|t[rdh]|table|h[1-6r]|blockquote|pre|body|main|section|article|aside"
    r"|header|footer|nav|(?:fig)?caption|address|option"
)
_ATTRIBUTES = r"(?:\s[^<>=]{0,40}=[^<>]*|\s{0,9}/?)"
_ADDRESS = r"\((?:[^()\s]|\([^()\s]{0,200}\)){1,2000}(?: \"[^\"\n]{0,200}\")?\)"
# What is not prose, by the name of what takes its place. No pattern can scan far twice.
_NOT_PROSE = re.compile(
    rf"""
    (?P<hidden><!--|<(?:script|style|title){_ATTRIBUTES}(?<!/)>)
    | (?P<paragraph></?(?:{_BLOCK_TAGS}){_ATTRIBUTES}>
        | ^[ \t]*[-*+•][ \t]+ | ^>?[ \t]*[-=]{{3,}}[ \t\r]*$)
    | (?P<heading>^\#{{1,6}}[ \t]+(?=(?P<title>.*)))
    | (?P<line><br{_ATTRIBUTES}>)
    | (?P<character>&\#?\w{{2,8}}; | [\ufb00-\ufb06])
    | </?[a-z][\w:-]*{_ATTRIBUTES}> | <![^<>]*> | ^>[ \t]?
    | !?\[(?=[^\[\]\n]{{0,300}}\]{_ADDRESS}) | \]{_ADDRESS} | <?\bhttps?://[^\s<>]*[\w/]>?
    | \*\*+ | `+ | (?<![\w*])\*(?=[^\s*][^*\n]{{0,200}}\*) | (?<=[^\s*])\*(?!\w)
    | \u00ad\s* | [\u200b\u2060\ufeff]
    | (?-i:(?<=[a-zß-ÿ])-[ \t]*\r?\n[ \t]*(?=[a-zß-ÿ]))
    """,
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_REPLACEMENTS: dict[str | None, Callable[[str], str]] = {
    "paragraph": lambda _: "\n\n",
    "heading": lambda _: "\n\n",
    "line": lambda _: "\n",
    "character": lambda found: unicodedata.normalize("NFKC", html.unescape(found)),
}


class _Piece(NamedTuple):
    """A part of the prepared text, which starts at `at`, and what it stands for in the file."""

    at: int
    start: int
    end: int
    is_copy: bool


class Prepared:
    """It has no Markdown, HTML, addresses, soft hyphens, ligatures or words broken by a line."""

    def __init__(self, original: str, *, as_it_is: bool = False) -> None:
        self._pieces: list[_Piece] = []
        self._parts: list[str] = []
        self._never_closed: set[str] = set()
        done, end_of_heading = 0, len(original)
        while not as_it_is and (found := _NOT_PROSE.search(original, done)):
            done = self._copy(original, done, found.start(), end_of_heading)
            if found.lastgroup == "hidden":
                done = self._after_hidden(original, found)
                continue
            if found.lastgroup == "heading":
                end_of_heading = found.end("title")
            replace = _REPLACEMENTS.get(found.lastgroup, lambda _: "")
            self._add(replace(found[0]), *found.span(), is_copy=False)
            done = found.end()
        self._copy(original, done, len(original), end_of_heading)
        self.text = "".join(self._parts)

    def in_original(self, mention: Mention) -> Mention:
        first, last = (self._piece_at(place) for place in (mention.start, mention.end - 1))
        return mention._replace(
            start=first.start + (mention.start - first.at) * first.is_copy,
            end=last.start + mention.end - last.at if last.is_copy else last.end,
        )

    def _after_hidden(self, original: str, opener: re.Match[str]) -> int:
        """A tag that is never closed was only mentioned, and hides nothing."""
        name = re.split(r"\W", opener[0][1:])[0].lower()
        pattern = re.compile(rf"</{name}\s*>" if name else "-->", re.IGNORECASE)
        if name not in self._never_closed and (closer := pattern.search(original, opener.end())):
            return closer.end()
        self._never_closed.add(name)
        return opener.end()

    def _piece_at(self, place: int) -> _Piece:
        return self._pieces[bisect.bisect(self._pieces, place, key=lambda piece: piece.at) - 1]

    def _copy(self, original: str, start: int, end: int, end_of_heading: int) -> int:
        if start <= end_of_heading < end:
            self._add(original[start:end_of_heading], start, end_of_heading, is_copy=True)
            self._add("\n\n", end_of_heading, end_of_heading, is_copy=False)
            start = end_of_heading
        self._add(original[start:end], start, end, is_copy=True)
        return end

    def _add(self, text: str, start: int, end: int, *, is_copy: bool) -> None:
        if text:
            at = self._pieces[-1].at + len(self._parts[-1]) if self._parts else 0
            self._pieces.append(_Piece(at, start, end, is_copy))
            self._parts.append(text)
