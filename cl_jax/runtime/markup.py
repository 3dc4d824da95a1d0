"""An HTML page as the plain text that a mail program would make of it."""

import re

_TAGS = re.compile(r"</(p|div|td|span|body|blockquote|li|b|a)>|<br ?/?>", re.IGNORECASE)
_LONE_BRACKET = re.compile(r"<(?![^<>]*>|!--)")
_BLOCKS = {"p", "div", "tr", "li", "table", "hr", "blockquote", "h1", "h2", "h3", "h4"}
_CELLS = {"td", "th"}
_HIDDEN = {"style", "script", "title"}


def has_markup(text: str) -> bool:
    return "<" in text and bool(_TAGS.search(text))


def plain_text(html: str) -> str:
    """What is in a `blockquote` gets `>` before each line."""
    from lxml import etree  # Late: most texts have no markup.

    parser = etree.HTMLParser(target=_Writer(), huge_tree=True, no_network=True)
    parser.feed(_LONE_BRACKET.sub("&lt;", html))
    return str(parser.close())


class _Writer:
    """Takes lxml's events."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._quote_depth = 0
        self._is_hidden = False

    def start(self, tag: str, attributes: object) -> None:
        self._is_hidden |= tag in _HIDDEN
        self._quote_depth += tag == "blockquote"
        if "@" in tag:  # It is an address in angle brackets.
            self._parts.append(f"<{tag}>")
        self._break_lines(1 if tag == "br" else 2 * (tag in _BLOCKS))

    def end(self, tag: str) -> None:
        self._is_hidden &= tag not in _HIDDEN
        self._quote_depth = max(self._quote_depth - (tag == "blockquote"), 0)
        self._parts.append(" " * (tag in _CELLS))
        self._break_lines(2 * (tag in _BLOCKS))

    def data(self, text: str) -> None:
        if not self._is_hidden:
            self._parts.append(re.sub(r"\s+", " ", text))

    def close(self) -> str:
        return "".join(self._parts)

    def _break_lines(self, count: int) -> None:
        self._parts.append(("\n> " if self._quote_depth else "\n") * count)
