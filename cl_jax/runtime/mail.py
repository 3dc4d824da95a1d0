"""What an e-mail or a post says, apart from its markup, greeting, signature and earlier messages.

Only a text's layout is used, and no phrase of any language. A text without such layout stays as it
is, so every text can be passed through here.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from . import markup

_LONGEST_TEXT = 100_000
_WRAPPED_LINE = 55
_LONGEST_INTRODUCTION = 200
_LONGEST_NAME = 5  # In words.
_LONGEST_SIGNATURE = 20  # In lines.
_LONGEST_HEADER_VALUE = 9  # In words. A longer one is prose, as in a contact form's message.
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_MARKDOWN = re.compile(r"^(```|#{2,4} )", re.MULTILINE)
_QUOTE_MARKS = re.compile(r"[ \t]*>[> \t]*")
_HEADER_LINE = re.compile(r"\*?[^\W\d][\w .-]{0,15}[:\uff1a]\*? ?\S")
_ADDRESS = re.compile(r"\w@\w")
_SENDER = re.compile(r"<[^\s<>@]+@[^\s<>]+>")
_YEAR = re.compile(r"\b20\d\d|\w[/.-]\d\d?[/.-]\d\d")
_TIME = re.compile(r"\d[:h]\d\d")
_WHO_AT_TIME = re.compile(r"\d[:h]\d\d.*(@|\b[^\W\d_a-z][^\W\d_A-Z]|[^\x00-\u024f\W])")
_RULE = re.compile(r"[-_=* ]{3,}|-{4,}[^-].{0,40}-{4,}")
# A greeting or a closing: a few words, and a comma.
_SALUTE = re.compile(r"[^\W\d_][^\W\d_]*\.?( [^\W\d_]+\.?){0,4} ?[,\uff0c]")
_SENTENCE_ENDS = ".!?\u3002\uff01\uff1f"


class Letter(NamedTuple):
    """A text, taken apart.

    Attributes:
      message: what the sender says, with any quotations that it answers one by one.
      own, quoted: the sender's passages and those of earlier messages. Both are empty if the text
        is no e-mail.
    """

    message: str
    own: Sequence[str] = ()
    quoted: Sequence[str] = ()


class _Line(NamedTuple):
    text: str
    quoted: bool


def read(text: str, is_mail: bool = False, *, always_cut: bool = False) -> Letter:
    """A text in Markdown is no mail, unless it is known to be: its quotes and tags are content.

    Args:
      always_cut: whether a text of several lines has passages even without an e-mail's layout.
    """
    if ("\n" not in text and "<" not in text) or (not is_mail and _MARKDOWN.search(text)):
        return Letter(text)
    plain = markup.plain_text(text) if markup.has_markup(text) else text
    raw_lines = _INVISIBLE.sub("", plain[:_LONGEST_TEXT]).splitlines()
    lines = _without_salutes(list(_lines(raw_lines)))
    passages = [passage for passage in _paragraphs(lines) if any(map(str.isalpha, passage.text))]
    is_as_it_was = [line.text for line in lines] == [line.strip() for line in raw_lines]
    if not passages or (is_as_it_was and plain is text and not (is_mail or always_cut)):
        return Letter(plain.strip() or text)
    own = [place for place, passage in enumerate(passages) if not passage.quoted]
    said = passages[: own[-1] + 1] if own else passages
    return Letter(
        "\n".join(passage.text for passage in said),
        [passage.text for passage in passages if not passage.quoted],
        [passage.text for passage in passages if passage.quoted],
    )


def _lines(raw_lines: Sequence[str]) -> Iterator[_Line]:
    """Tells quoted lines, and empties rules and the addresses and dates of headers."""
    marks = [_QUOTE_MARKS.match(line) for line in raw_lines]
    texts = [line[m.end() if m else 0 :].strip() for line, m in zip(raw_lines, marks, strict=True)]
    headers, introductions = _header_lines(texts), _introductions(texts)
    next_is_marked = _next_is_marked(texts, marks)
    rest_is_quoted = False
    for number, line in enumerate(texts):
        if number in headers or number in introductions:
            rest_is_quoted |= not (marks[number] or next_is_marked[number])
            is_bare = len(line.split()) <= _LONGEST_HEADER_VALUE
            if number in introductions or (
                is_bare and (_ADDRESS.search(line) or _has_moment(line))
            ):
                line = ""
        yield _Line("" if _RULE.fullmatch(line) else line, rest_is_quoted or bool(marks[number]))


def _next_is_marked(texts: Sequence[str], marks: Sequence[object]) -> list[bool]:
    """Says for each line whether the next that has text starts with `>`, or there is none."""
    found = [True]
    for text, mark in zip(texts[:0:-1], marks[:0:-1], strict=True):
        found.append(bool(mark) if text else found[-1])
    return found[::-1]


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


def _introductions(lines: Sequence[str]) -> set[int]:
    """Finds lines like `On 3 May 2024 at 10:02, Ann <ann@example.org> wrote:`, wrapped or not."""

    def names_a_message(line: str) -> bool:
        if len(line) > _LONGEST_INTRODUCTION:
            return False
        return bool(_SENDER.search(line) or (_has_moment(line) and _WHO_AT_TIME.search(line)))

    found = set()
    for number, line in enumerate(lines):
        if not line.endswith((":", "\uff1a")):
            continue
        before = lines[number - 1] if number else ""
        is_wrapped = len(before) >= _WRAPPED_LINE and before[-1] not in _SENTENCE_ENDS
        if is_wrapped and len(line.split()) <= 4 and names_a_message(f"{before} {line}"):
            found |= {number - 1, number}
        elif names_a_message(line):
            found.add(number)
    return found


def _has_moment(line: str) -> bool:
    return bool(_YEAR.search(line) and _TIME.search(line))


def _without_salutes(lines: list[_Line]) -> list[_Line]:
    """Empties the sender's greeting, and all from a closing or a line of `--` to their end."""
    own = [number for number, line in enumerate(lines) if line.text and not line.quoted]
    texts = [lines[number].text for number in own]

    def is_greeting(place: int) -> bool:
        """One of several words could be a request, so more must follow, with a capital."""
        line, rest = texts[place], " ".join(texts[place + 1 :])
        is_followed = len(line.split()) <= 2 or (len(rest) > len(line) and rest[0].isupper())
        return bool(rest and _SALUTE.fullmatch(line) and is_followed)

    def starts_signature(place: int) -> bool:
        is_signed = place + 1 == len(texts) or _is_name(texts[place + 1])
        return texts[place] == "--" or bool(_SALUTE.fullmatch(texts[place]) and is_signed)

    # A subject may come before the greeting. A second line with only a name after it is a closing.
    opening = range(min(len(texts), 1 if len(texts) > 2 and _is_name(texts[2]) else 2))
    greeting = list(filter(is_greeting, opening))[:1]
    first = max([1, *(place + 2 for place in greeting), len(texts) - _LONGEST_SIGNATURE])
    end = next(filter(starts_signature, range(first, len(texts))), len(texts))
    left_out = {*(own[place] for place in greeting), *own[end:]}
    return [line._replace(text="") if n in left_out else line for n, line in enumerate(lines)]


def _is_name(line: str) -> bool:
    words = [word for word in line.split() if word[0].isalpha()]
    are_capitalized = 2 * sum(not word[0].islower() for word in words) > len(words)
    return are_capitalized and len(words) <= _LONGEST_NAME and line[-1] not in "?!:,;"


def _paragraphs(lines: Sequence[_Line]) -> Iterator[_Line]:
    group: list[_Line] = []
    for line in (*lines, _Line("", False)):
        if group and (
            not line.text or line.quoted != group[0].quoted or _ends(group[-1].text, line.text)
        ):
            yield _Line(" ".join(member.text for member in group), group[0].quoted)
            group = []
        if line.text:
            group.append(line)


def _ends(line: str, following: str) -> bool:
    """Says whether a line ends a passage, rather than being wrapped."""
    is_broken_off = line[-1] in ",:" or following[0].isupper()
    return line[-1] in _SENTENCE_ENDS or (is_broken_off and len(line) < _WRAPPED_LINE)
