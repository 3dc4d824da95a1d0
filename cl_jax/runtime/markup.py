"""A text or a document without its markup, with the way back to its own characters.

Only what is surely markup is removed. A tag that is merely mentioned stays, as does any prose
between `<` and `>`.
"""

import bisect
import html
import re
import unicodedata
from typing import NamedTuple

from .records.documents import Mention

_BLOCKS = re.compile(
    r"p|div|li|[oud]l|d[dt]|t[rdh]|table|h[1-6r]|blockquote|pre|body|main|section|article|aside"
    r"|header|footer|nav|(?:fig)?caption|address|option"
)
_NEVER_CLOSED = {"br", "hr"}
_WITHOUT_WORDS = {"a", "div", "font", "img", "p", "span"}
_NOT_SHOWN = {"script", "style", "title"}
_CLOSING_TAG = re.compile(r"</([a-z][\w:-]{0,30})\s*>", re.IGNORECASE)
_ATTRIBUTE = r"""\s+[\w:.-]+(?:\s?=\s?(?:"[^"<]*"|'[^'<]*'|[^\s"'<>]+))?"""
_ADDRESS = (
    r"\((?=[^()\s]{0,200}[/#.])(?:[^()\s]|\([^()\s]{0,200}\)){1,2000}(?: \"[^\"\n]{0,200}\")?\)"
)
# No pattern can scan far twice.
_MARKUP = rf"""
    (?P<comment><!--) | <!doctype[^<>]{{0,200}}>
    | (?P<tag><(?P<closes>/)?(?P<name>[a-z][\w:-]{{0,30}})
        (?P<attributes>(?:{_ATTRIBUTE}){{0,40}}+)\s*/?>)
    | (?P<character>&\#?\w{{2,8}}; | [\ufb00-\ufb06])
    | !?\[(?=[^\[\]\n]{{0,300}}\]{_ADDRESS}) | \]{_ADDRESS}
    | (?<![\w*])\*\*++(?=\S) | (?<=[^\s*])\*++(?!\w) | `+
    | (?<![\w*])\*(?=[^\s*][^*\n]{{0,200}}\*)
    | \u00ad\s* | [\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]
"""
_ITEM = r"[ \t]*[-*+•][ \t]+([^\s.:!?*\[<&](?:[^\r\n:!?*\[<]{0,58}[^\s.:!?*\[<])?)[ \t\r]*(?:\n|\Z)"
_ITEMS = re.compile(_ITEM)
_TABLE = re.compile(
    r"^[ \t]*+\|?[ :]*+-{3,}+[ :]*+\|[-|: \t\r]*+$|</td>", re.MULTILINE | re.IGNORECASE
)
# A text's layout weighs its passages, so it stays. A document's only parts its sentences.
_LAYOUT = (
    rf"""
    | (?P<list>:[ \t\r]*\n(?:[ \t\r]*\n)?(?:{_ITEM}){{2,40}})"""
    r"""
    | (?P<cell>\|)
    | (?P<paragraph>^[ \t]*[-*+•][ \t]+ | ^>?[ \t]*[-=]{3,}[ \t\r]*$)
    | (?P<heading>^\#{1,6}[ \t]+(?=(?P<title>.*)))
    | ^>[ \t]? | <?\bhttps?://[^\s<>]*[\w/]>?
    | (?-i:(?<=[a-zß-ÿ])-[ \t]*\r?\n[ \t]*(?=[a-zß-ÿ]))
"""
)
_FLAGS = re.VERBOSE | re.MULTILINE | re.IGNORECASE
_OF_TEXT, _OF_DOCUMENT = re.compile(_MARKUP, _FLAGS), re.compile(_MARKUP + _LAYOUT, _FLAGS)
_MAY_HAVE_MARKUP = re.compile(r"[<&*`\]]|[^\x00-\x7f]")


def plain_text(text: str) -> str:
    """What was in a `blockquote` has `>` before each line."""
    return Plain(text, is_document=False).text if _MAY_HAVE_MARKUP.search(text) else text


class _Piece(NamedTuple):
    """A part of the plain text, which starts at `at`, and what it stands for in the original."""

    at: int
    start: int
    end: int
    is_copy: bool


class Plain:
    """A document also loses its bullets, headings' marks, addresses and hyphens at lines' ends."""

    def __init__(self, original: str, *, is_document: bool = True, as_it_is: bool = False) -> None:
        self._original, self._is_document = original, is_document
        self._pieces: list[_Piece] = []
        self._parts: list[str] = []
        self._closed = {name.lower() for name in _CLOSING_TAG.findall(original)}
        self._is_page = original.lstrip().startswith("<") and any(map(_is_block, self._closed))
        self.has_table = is_document and not as_it_is and bool(_TABLE.search(original))
        self._open_ended: set[str] = set()
        self._quote_depth = 0
        self._end_of_heading = len(original)
        pattern, done = _OF_DOCUMENT if is_document else _OF_TEXT, 0
        while not as_it_is and (found := pattern.search(original, done)):
            self._copy(done, found.start())
            done = self._replace(found)
        self._copy(done, len(original))
        self.text = "".join(self._parts)

    def in_original(self, mention: Mention) -> Mention:
        first, last = (self._piece_at(place) for place in (mention.start, mention.end - 1))
        return mention._replace(
            start=first.start + (mention.start - first.at) * first.is_copy,
            end=last.start + mention.end - last.at if last.is_copy else last.end,
        )

    def _replace(self, found: re.Match[str]) -> int:
        """Gives the place in the original from which to go on."""
        kind, replacement = found.lastgroup, ""
        if kind == "tag":
            return self._replace_tag(found)
        if kind == "comment":
            starts_line = self._original[max(found.start() - 1, 0) : found.start()] in "\n"
            is_sure = starts_line or self._is_page or self._is_document
            return (is_sure and self._after("-->", found)) or self._kept(found)
        if kind == "list":
            return self._replace_list(found)
        if kind == "cell" and not self.has_table:
            return self._kept(found)
        if kind == "character":
            replacement = unicodedata.normalize("NFKC", html.unescape(found[0]))
        elif kind in ("paragraph", "heading", "cell"):
            replacement = "\n\n"
        if kind == "heading":
            self._end_of_heading = found.end("title")
        self._add(replacement, *found.span(), is_copy=False)
        return found.end()

    def _replace_list(self, found: re.Match[str]) -> int:
        """Short items end the sentence that leads to them."""
        items, done = list(_ITEMS.finditer(self._original, *found.span())), found.start()
        for item, before in zip(items, [" ", *[", "] * (len(items) - 2), " and "], strict=True):
            self._add(before, done, item.start(1), is_copy=False)
            self._copy(item.start(1), done := item.end(1))
        self._add(".\n\n", done, found.end(), is_copy=False)
        return found.end()

    def _replace_tag(self, tag: re.Match[str]) -> int:
        name = tag["name"].lower()
        is_paired = name in self._closed or name in _NEVER_CLOSED
        has_value = '="' in tag["attributes"] and (is_paired or name in _WITHOUT_WORDS)
        if not (has_value or self._is_page or (is_paired and not tag["attributes"])):
            return self._kept(tag)
        hides = name in _NOT_SHOWN and self._is_page and not tag["closes"]
        if hides and (end := self._after(rf"</{name}\s*>", tag)):
            return end
        if name == "blockquote" and not self._is_document:
            self._quote_depth = max(self._quote_depth + (-1 if tag["closes"] else 1), 0)
        line_break = "\n> " if self._quote_depth else "\n"
        self._add(line_break * (1 if name == "br" else 2 * _is_block(name)), *tag.span(), False)
        return tag.end()

    def _after(self, closer: str, opener: re.Match[str]) -> int | None:
        if closer not in self._open_ended:
            if found := re.compile(closer, re.IGNORECASE).search(self._original, opener.end()):
                return found.end()
            self._open_ended.add(closer)
        return None

    def _kept(self, found: re.Match[str]) -> int:
        self._copy(*found.span())
        return found.end()

    def _piece_at(self, place: int) -> _Piece:
        return self._pieces[bisect.bisect(self._pieces, place, key=lambda piece: piece.at) - 1]

    def _copy(self, start: int, end: int) -> None:
        if start <= (cut := self._end_of_heading) < end:
            self._add(self._original[start:cut], start, cut, is_copy=True)
            self._add("\n\n", cut, cut, is_copy=False)
            start = cut
        text = self._original[start:end]
        self._add(text.replace("\n", " ") if self._is_page else text, start, end, is_copy=True)

    def _add(self, text: str, start: int, end: int, is_copy: bool) -> None:
        if text:
            at = self._pieces[-1].at + len(self._parts[-1]) if self._parts else 0
            self._pieces.append(_Piece(at, start, end, is_copy))
            self._parts.append(text)


def _is_block(name: str) -> bool:
    return bool(_BLOCKS.fullmatch(name))
