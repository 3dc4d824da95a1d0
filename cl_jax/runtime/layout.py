"""What each line of an e-mail, a form or a chat seems to be. These guesses delete nothing."""

import enum
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_WRAPPED_LINE = 55
_LONGEST_INTRODUCTION = 200
_LONGEST_NAME = 5  # In words.
_LONGEST_SIGNATURE = 20  # In lines.
_MARKDOWN = re.compile(r"^#{2,4} ", re.MULTILINE)
_QUOTE_MARKS = re.compile(r"[ \t]*>[> \t]*")
# A heading, a ruled line, a check box, or what a form puts in place of an answer.
_OF_FORM = re.compile(r"#{1,6} |[-_=]{3}|[-*] \[[ xX]\] |[☐☑☒]|_[^_]+_$")
_FIELD = re.compile(
    r"(?:\[?\d\d?:\d\d[\d: APM]{0,6}\]? )?([^\W\d][\w .'-]{0,24})[:\uff1a](?:\s+|$)"
)
_SENDER_FIELDS = {"from", "von", "de", "da", "van", "från", "fra", "od"}
_OTHER_SPEAKERS = re.compile(
    r"(?i)\b(\w*bot|agent|assistant|system|support|operator|advisor|gpt|tool)\b"
)
# A time after a date, or an address.
_MOMENT = re.compile(r"\d\D.*?\b\d\d?[:h]\d\d|\w@\w")
_PLAIN_WORDS = re.compile(r"[^\d@]+")
_CONTACT_FIELDS = re.compile(r"(?i)name|mail|address|company|city|country|^(from|to|cc|sent|date)$")
# A greeting or a closing.
_SALUTE = re.compile(r"[^\W\d_]+\.?( [^\W\d_]+\.?){0,4} ?[,:!\uff0c]")
SENTENCE_ENDS = ".!?\u3002\uff01\uff1f"


class Role(enum.Enum):
    OWN = "the sender's own words"
    ANSWERED = "a quotation that the sender answers below it"
    QUOTED = "an earlier message, or another speaker's turn"
    FRAME = "a greeting, a signature, a header, a form's own words, a reference or a template"


class Passage(NamedTuple):
    text: str
    role: Role


def paragraphs(text: str, is_mail: bool) -> list[Passage]:
    """Cuts a text of several lines where its layout does. In Markdown, a `>` line is content."""
    raw = text.splitlines()
    may_quote = is_mail or not _MARKDOWN.search(text)
    marks = [_QUOTE_MARKS.match(line) for line in raw]
    lines = [
        Passage(
            line[mark.end() if mark else 0 :].strip(),
            Role.QUOTED if mark and may_quote else Role.OWN,
        )
        for line, mark in zip(raw, marks, strict=True)
    ]
    lines = _with_salutes(list(_with_earlier_messages(lines)))
    found = list(_unwrapped([part for line in lines for part in _with_fields(line)]))
    last_own = max((n for n, (text, role) in enumerate(found) if _says_much(text, role)), default=0)
    answered = range(last_own if any(marks) else 0)
    return [
        Passage(text, Role.ANSWERED if role is Role.QUOTED and number in answered else role)
        for number, (text, role) in enumerate(found)
    ]


def _with_earlier_messages(lines: Sequence[Passage]) -> Iterator[Passage]:
    """All below a header, or a line such as `On 3 May at 10:02, Ann wrote:`, is quoted."""
    has_spoken = is_below = False
    for number, (text, role) in enumerate(lines):
        following = [line for line in lines[number + 1 : number + 5] if line.text]
        is_introduction = text.endswith((":", "\uff1a")) and len(text) <= _LONGEST_INTRODUCTION
        is_introduction = is_introduction and bool(_MOMENT.search(text) or _is_header(following))
        is_header = _is_header([lines[number], *following])
        if (is_introduction or is_header) and has_spoken and role is Role.OWN:
            is_below |= not (following and following[0].role is Role.QUOTED)
        has_spoken |= any(map(str.isalpha, text))
        yield Passage(text, Role.FRAME if is_introduction else Role.QUOTED if is_below else role)


def _is_header(lines: Sequence[Passage]) -> bool:
    first = _FIELD.match(lines[0].text) if len(lines) > 1 else None
    return bool(first and first[1].lower() in _SENDER_FIELDS and _FIELD.match(lines[1].text))


def _with_salutes(lines: list[Passage]) -> list[Passage]:
    """Marks the sender's greeting, and all from a closing or a line of `--` to their end."""
    own = [number for number, line in enumerate(lines) if line.text and line.role is Role.OWN]
    texts = [lines[number].text for number in own]
    sizes = [len(text.split()) for text in texts]

    def is_greeting(place: int) -> bool:
        """One of several words could be a request, so more must follow."""
        is_like_one = sizes[place] <= 2 or _SALUTE.fullmatch(texts[place])
        rest = sizes[place + 1 : place + 4]
        return bool(is_like_one and rest and max(rest) > min(sizes[place], 3))

    def starts_signature(place: int) -> bool:
        is_signed = place + 1 == len(texts) or is_name(texts[place + 1])
        is_closing = sizes[place] <= 3 and (
            _SALUTE.fullmatch(texts[place]) or is_name(texts[place])
        )
        return texts[place] == "--" or bool(is_closing and is_signed)

    def goes_on(place: int) -> bool:
        """A sentence that runs on in lower case, and was not wrapped, is no signature."""
        is_wrapped = len(texts[place - 1]) >= _WRAPPED_LINE
        return texts[place][0].islower() and sizes[place] > 3 and not is_wrapped

    greeting = [0] if texts and is_greeting(0) else []
    said = next((n for n in range(len(greeting), len(texts)) if sizes[n] > 1), len(texts))
    said = max([said, *filter(goes_on, range(said, len(texts)))])
    first = max(said + 1, len(texts) - _LONGEST_SIGNATURE)
    end = next(filter(starts_signature, range(first, len(texts))), len(texts))
    framing = {*(own[place] for place in greeting), *own[end:]}
    # A line that names a field is an answer, wherever it stands.
    return [
        line._replace(role=Role.FRAME) if n in framing and not _has_answer(line.text) else line
        for n, line in enumerate(lines)
    ]


def _with_fields(line: Passage) -> list[Passage]:
    """Parts a field's label, or a speaker's name, from what follows it."""
    text, role = line
    if _OF_FORM.match(text):
        return [Passage(text, Role.FRAME)]
    if not (field := _FIELD.match(text)) or len(field[1].split()) > 3:
        return [line]
    value = text[field.end() :]
    is_contact = _CONTACT_FIELDS.search(field[1]) or field[1].lower() in _SENDER_FIELDS
    if is_name(value) and (is_contact or not _PLAIN_WORDS.fullmatch(value)):
        role = Role.FRAME
    elif role is Role.OWN and _OTHER_SPEAKERS.search(field[1]):
        role = Role.QUOTED
    return [Passage(field[0].strip(), Role.FRAME), Passage(value, role)]


def is_name(text: str) -> bool:
    """It may also be an address, a date or a number."""
    words = [word for word in text.split() if word[0].isalpha() and "@" not in word]
    are_capitalized = 2 * sum(not word[0].islower() for word in words) > len(words)
    return not words or (are_capitalized and len(words) <= _LONGEST_NAME and text[-1] not in "?:,;")


def _has_answer(text: str) -> bool:
    field = _FIELD.match(text)
    return bool(field and not is_name(text[field.end() :]))


def _says_much(text: str, role: Role) -> bool:
    return role is Role.OWN and len(text.split()) > _LONGEST_NAME


def _unwrapped(lines: Sequence[Passage]) -> Iterator[Passage]:
    group: list[Passage] = []
    for line in (*lines, Passage("", Role.OWN)):
        if group and (not line.text or line.role != group[0].role or _ends(group[-1], line)):
            yield Passage(" ".join(member.text for member in group), group[0].role)
            group = []
        if line.text:
            group.append(line)


def _ends(line: Passage, following: Passage) -> bool:
    """Says whether a line ends a paragraph, rather than being wrapped."""
    is_broken_off = line.text[-1] in ",:" or following.text[0].isupper()
    return line.text[-1] in SENTENCE_ENDS or (is_broken_off and len(line.text) < _WRAPPED_LINE)
