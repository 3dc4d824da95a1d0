"""An e-mail as passages, of which the model then picks the one that says what is wanted.

Only an e-mail's layout is used, and no phrase of any language. Saved models name the passages that
they were taught, so how a text is cut is part of their format.
"""

import html.parser
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MOST_OWN = 16
_MOST_QUOTED = 8
_LONGEST_TEXT = 100_000
_WRAPPED_LINE = 55
_MARKUP = re.compile(r"</(p|div|td|span|body|blockquote|li|b|a)>|<br ?/?>", re.IGNORECASE)
_BLOCK_TAGS = {"p", "div", "tr", "li", "table", "hr", "blockquote", "h1", "h2", "h3", "h4"}
_HIDDEN_TAGS = {"style", "script", "title"}
_QUOTE_MARKS = re.compile(r"[ \t]*>[> \t]*")
_HEADER_LINE = re.compile(r"\*?[^\W\d][\w .-]{0,15}[:\uff1a]\*? ?\S")
_ADDRESS = re.compile(r"\w@\w")
_SENDER = re.compile(r"<[^\s<>@]+@[^\s<>]+>")
_YEAR = re.compile(r"\b20\d\d|\d[/.]\d\d?[/.]\d\d")
_TIME = re.compile(r"\d[:h]\d\d")
_RULE = re.compile(r"[-_=* ]{3,}|-{4,}[^-].{0,40}-{4,}")
_SENTENCE_ENDS = ".!?\u3002\uff01\uff1f"
_LONGEST_INTRODUCTION = 200


class Passage(NamedTuple):
    """A paragraph. It is `quoted` if it is of an earlier message."""

    text: str
    quoted: bool


class _Line(NamedTuple):
    text: str
    quoted: bool


def passages(text: str) -> list[Passage]:
    """Gives at least one passage, and the sender's own before the quoted ones."""
    text = text[:_LONGEST_TEXT]
    plain = _without_markup(text) if _MARKUP.search(text) else text
    found = [passage for passage in _paragraphs(_lines(plain)) if _has_letter(passage.text)]
    own = [passage for passage in found if not passage.quoted]
    quoted = [passage for passage in found if passage.quoted]
    return own[:_MOST_OWN] + quoted[:_MOST_QUOTED] or [Passage(plain.strip() or text, False)]


def looks_like_mail(text: str) -> bool:
    """Says whether a text has markup, a quoted message, a signature's mark or a letter's form."""
    if "\n" not in text and "<" not in text:
        return False
    lines = [line.strip() for line in text[:_LONGEST_TEXT].splitlines() if line.strip()]
    has_salutation = len(lines) > 2 and any(
        line.endswith(",") and len(line.split()) <= 3 for line in lines
    )
    if has_salutation or "--" in lines or _MARKUP.search(text):
        return True
    return any(line.quoted for line in _lines(text[:_LONGEST_TEXT]))


def _lines(text: str) -> Iterator[_Line]:
    """Leaves out rules, addresses and dates in headers, and marked signatures."""
    raw_lines = text.splitlines()
    marks = [_QUOTE_MARKS.match(line) for line in raw_lines]
    texts = [line[m.end() if m else 0 :].strip() for line, m in zip(raw_lines, marks, strict=True)]
    headers = _header_lines(texts)
    rest_is_quoted = False
    in_signature = False
    for number, line in enumerate(texts):
        if number in headers or _introduces_quotation(line):
            following = (marks[n] for n in range(number + 1, len(texts)) if texts[n])
            rest_is_quoted |= not marks[number] and not next(following, True)
            in_signature = False
            if _ADDRESS.search(line) or _has_moment(line):  # A subject line stays, as quoted.
                line = ""
        elif line == "--":
            in_signature = True
        is_left_out = (in_signature and not marks[number]) or _RULE.fullmatch(line)
        yield _Line("" if is_left_out else line, rest_is_quoted or bool(marks[number]))


def _header_lines(lines: Sequence[str]) -> set[int]:
    """Finds runs of `Name: value` lines that have addresses, or a date and a time."""
    found: set[int] = set()
    run: list[int] = []
    for number, line in enumerate([*lines, ""]):
        if _HEADER_LINE.match(line):
            run.append(number)
            continue
        addresses = sum(bool(_ADDRESS.search(lines[place])) for place in run)
        is_dated = any(_has_moment(lines[place]) for place in run)
        if addresses + is_dated >= 2 or (is_dated and len(run) >= 4):
            found.update(run)
        run = []
    return found


def _has_moment(line: str) -> bool:
    return bool(_YEAR.search(line) and _TIME.search(line))


def _introduces_quotation(line: str) -> bool:
    """Recognises a line like `On 3 May 2024 at 10:02, Ann <ann@example.org> wrote:`."""
    if not line.endswith((":", "\uff1a")) or len(line) > _LONGEST_INTRODUCTION:
        return False
    return bool(_SENDER.search(line)) or _has_moment(line)


def _paragraphs(lines: Iterator[_Line]) -> Iterator[Passage]:
    group: list[_Line] = []
    for line in (*lines, _Line("", False)):
        if group and (not line.text or line.quoted != group[0].quoted or _ends(group[-1].text)):
            yield Passage(" ".join(member.text for member in group), group[0].quoted)
            group = []
        if line.text:
            group.append(line)


def _ends(line: str) -> bool:
    """Says whether a line ends a passage, rather than being wrapped or part of a name block."""
    return line[-1] in _SENTENCE_ENDS or (line[-1] in ",:" and len(line) < _WRAPPED_LINE)


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


def _without_markup(text: str) -> str:
    reader = _TextOfHtml()
    reader.feed(text)
    reader.close()
    return "".join(reader.parts)


class _TextOfHtml(html.parser.HTMLParser):
    """Writes a page as a plain e-mail would be, with `>` before what is in a `blockquote`."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._quote_depth = 0
        self._is_hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._is_hidden |= tag in _HIDDEN_TAGS
        self._quote_depth += tag == "blockquote"
        if "@" in tag:  # It is an address in angle brackets.
            self.parts.append(f"<{tag}>")
        self._break_lines(1 if tag == "br" else 2 * (tag in _BLOCK_TAGS))

    def handle_endtag(self, tag: str) -> None:
        self._is_hidden &= tag not in _HIDDEN_TAGS
        self._quote_depth = max(self._quote_depth - (tag == "blockquote"), 0)
        self._break_lines(2 * (tag in _BLOCK_TAGS))

    def handle_data(self, data: str) -> None:
        if not self._is_hidden:
            self.parts.append(re.sub(r"\s+", " ", data))

    def _break_lines(self, count: int) -> None:
        self.parts.append(("\n> " if self._quote_depth else "\n") * count)
