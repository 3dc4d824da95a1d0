"""Where a record's head and tail are: from marks, spans or names. Faults raise ValueError."""

import itertools
import json
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..errors import quote

Span = tuple[int, int]
_ENTITY_OF_TAG = {"e1": "head", "e2": "tail", "head": "head", "tail": "tail"}
_TAG_OF_ENTITY = {"head": "e1", "tail": "e2"}
_MARK = re.compile(r"<(/?)(e1|e2|head|tail)>|\[(/?)(e1|e2|head|tail)\]", re.IGNORECASE)
# Only scripts that put spaces between words have word boundaries to respect.
_LETTER = r"[0-9A-Za-z\u00c0-\u024f\u0370-\u052f]"
_UNIT = re.compile(rf"{_LETTER}+|\s+|.")
_BRACKETS = dict(zip(("-LRB-", "-RRB-", "-LSB-", "-RSB-", "-LCB-", "-RCB-"), "()[]{}", strict=True))
_SPAN_RULE = "A span counts characters from 0, and its end is one past its last"
_PLACES_COUNTED = 10


def unescape(token: str) -> str:
    """Gives a Penn Treebank token, as TACRED has them, its ordinary spelling."""
    return _BRACKETS.get(token.upper(), token)


def join(tokens: Sequence[str]) -> tuple[str, list[Span]]:
    """Joins tokens into one text, and says where each one is in it."""
    words = [unescape(token) for token in tokens]
    starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
    spans = [(start, start + len(word)) for start, word in zip(starts, words, strict=False)]
    return " ".join(words), spans


def locate(
    text: str, tokens: list[Span] | None, cells: Mapping[str, Any], inclusive: bool
) -> tuple[str, tuple[Span, Span] | None]:
    """Returns the text without marks, and its entities' characters; None for a plain text.

    Args:
      tokens: where each token is, if the record came as tokens. Its spans then count tokens.
      cells: the record's values by role.
      inclusive: whether `head_end` and `tail_end` are the last position, as in TACRED.
    """
    plain, spans = _from_marks(text)
    if not spans:
        given = {role[:4] for role in cells if not role.endswith("type")}
        if not given >= {"head", "tail"}:  # An e-mail's "subject" column alone makes no pair.
            return text, None
        spans = [_from_cells(entity, text, tokens, cells, inclusive) for entity in _TAG_OF_ENTITY]
    return plain, (_trimmed("head", plain, spans[0]), _trimmed("tail", plain, spans[1]))


def place(text: str, tokens: list[Span] | None, ends: Any, name: object) -> Span:
    """Gives the characters of a document's entity, from its ends or else from its name."""
    if ends == [None, None]:
        return _find("entity", str(name or ""), text)
    span = _span("entity", ends, text, tokens)
    return _trimmed("entity", text, _agreed("entity", span, name, text))


def _from_marks(text: str) -> tuple[str, list[Span]]:
    marks = list(_MARK.finditer(text))
    if not marks:
        return text, []
    tags = [(mark[2] or mark[4]).lower() for mark in marks]
    closing = [bool(mark[1] or mark[3]) for mark in marks]
    # A lone [E1] may be an error code, and <head> may be HTML.
    names_entities = bool({"e1", "e2"} & set(tags)) or {"head", "tail"} <= set(tags)
    if not (any(closing) and names_entities):
        return text, []
    places: dict[str, list[tuple[bool, int]]] = {"head": [], "tail": []}
    removed = 0
    for mark, tag, closes in zip(marks, tags, closing, strict=True):
        places[_ENTITY_OF_TAG[tag]].append((closes, mark.start() - removed))
        removed += len(mark[0])
    spans = []
    for entity, tag in _TAG_OF_ENTITY.items():
        if [closes for closes, _ in places[entity]] != [False, True]:
            raise ValueError(f"the {entity} must be marked exactly once, as <{tag}>...</{tag}>")
        (_, start), (_, end) = places[entity]
        spans.append((start, end))
    return _MARK.sub("", text), spans


def _from_cells(
    entity: str, text: str, tokens: list[Span] | None, cells: Mapping[str, Any], inclusive: bool
) -> Span:
    value = cells.get(entity)
    is_written_span = isinstance(value, str) and re.fullmatch(
        r"\s*\[\s*\d+\s*,\s*\d+\s*\]\s*", value
    )
    if is_written_span and str(value) not in text:
        value = json.loads(str(value))
    if isinstance(value, Mapping):  # OpenNRE, or spaCy's start and end.
        ends = value.get("pos") or value.get("span") or [value.get("start"), value.get("end")]
        value = value.get("name", value.get("text"))
        if ends != [None, None]:
            return _agreed(entity, _span(entity, ends, text, tokens), value, text)
    if isinstance(value, list | tuple):
        return _from_list(entity, value, text, tokens)

    name = "" if value is None else str(value).strip()
    for unit in ("token_", ""):
        ends = [cells.get(f"{entity}_{unit}{end}") for end in ("start", "end")]
        if any(end is not None and str(end).strip() for end in ends):
            if unit and tokens is None:
                tokens = [word.span() for word in re.finditer(r"\S+", text)]
            return _agreed(entity, _span(entity, ends, text, tokens, inclusive), name, text)
    return _find(entity, name, text)


def _from_list(entity: str, value: Sequence[Any], text: str, tokens: list[Span] | None) -> Span:
    is_fewrel = len(value) == 3 and isinstance(value[2], list)  # A name, an id and mentions.
    if not is_fewrel:
        return _agreed(entity, _span(entity, value, text, tokens), None, text)
    positions = value[2][0] if value[2] else None
    if not (positions and isinstance(positions, list)):
        raise ValueError(f"the {entity} lists no token positions")
    return _span(entity, [positions[0], positions[-1]], text, tokens, inclusive=True)


def _agreed(entity: str, span: Span, name: object, text: str) -> Span:
    """Checks that a span covers its entity's name or, where there is none, whole words."""
    covered = text[slice(*span)]
    if name:
        # Label Studio writes a line break in a name as a backslash and an n.
        spellings = str(name), re.sub(r"\\[nr]", " ", str(name))
        if _letters(covered) not in map(_letters, spellings):
            raise ValueError(
                f"the {entity} is {quote(name)}, but its span covers {quote(covered)}. {_SPAN_RULE}"
            )
    elif any(end and re.match(f"{_LETTER}{{2}}", text[end - 1 : end + 1]) for end in span):
        raise ValueError(
            f"the {entity}'s span covers {quote(covered)}, which cuts a word. {_SPAN_RULE}. "
            f"If that is meant, give it as the {entity}'s name too"
        )
    return span


def _letters(name: str) -> str:
    return "".join(map(unescape, name.split())).casefold()


def _span(
    entity: str, ends: Any, text: str, tokens: list[Span] | None, inclusive: bool = False
) -> Span:
    if not (isinstance(ends, list | tuple) and len(ends) == 2):
        raise ValueError(f"the {entity}'s span must be a start and an end, not {quote(ends)}")
    start, end = (_whole_number(entity, value) for value in ends)
    stop = end + 1 if inclusive else end
    size = len(text if tokens is None else tokens)
    if not start < stop <= size:
        unit = "characters" if tokens is None else "tokens"
        raise ValueError(f"the {entity}'s span {start} to {end} is empty or past the {size} {unit}")
    return (start, stop) if tokens is None else (tokens[start][0], tokens[stop - 1][1])


def _whole_number(entity: str, value: Any) -> int:
    spelling = str(value).strip() if isinstance(value, str | numbers.Real) else ""
    match = re.fullmatch(r"([0-9]{1,9})(\.0*)?", spelling)
    if not match:
        raise ValueError(f"the {entity}'s span needs two whole numbers from 0, not {quote(value)}")
    return int(match[1])


def is_named_once(name: str, text: str) -> bool:
    return bool(name.strip()) and len(_places_of_name(name, text)) == 1


def _places_of_name(name: str, text: str) -> list[Span]:
    name = name.strip()
    return _places(name, text, ignore_case=False) or _places(name, text, ignore_case=True)


def _find(entity: str, name: str, text: str) -> Span:
    """Finds a name's one place as whole words, in its exact case if it can be."""
    if not name.strip():
        raise ValueError(f"the {entity} is empty")
    places = _places_of_name(name, text)
    if len(places) == 1:
        return places[0]
    count = f"{len(places)} times" + (" or more" if len(places) == _PLACES_COUNTED else "")
    cause = f"occurs {count} in the text" if places else "is not in the text"
    tag = _TAG_OF_ENTITY.get(entity, "e2")
    raise ValueError(
        f"the {entity} {quote(name)} {cause}. Give its span in {entity}_start and {entity}_end "
        f"(characters from 0, the end excluded), or mark it in the text as <{tag}>...</{tag}>"
    )


def _places(name: str, text: str, ignore_case: bool) -> list[Span]:
    """Takes time in step with the text's length, which a regular expression does not promise.

    Both are cut into words, spaces and signs, and joined again with a separator around each. A
    plain search then finds whole words only.
    """
    text_units = _UNIT.findall(text)
    name_units = _UNIT.findall(name)
    haystack = _separated(text_units, ignore_case)
    needle = _separated(name_units, ignore_case)
    places = []
    for offset in itertools.islice(_offsets(needle, haystack), _PLACES_COUNTED):
        first = haystack.count("\0", 0, offset)
        start = sum(map(len, text_units[:first]))
        places.append((start, start + sum(map(len, text_units[first : first + len(name_units)]))))
    return places


def _separated(units: Sequence[str], ignore_case: bool) -> str:
    plain = (" " if unit.isspace() or unit == "\0" else unit for unit in units)
    joined = "\0" + "\0".join(plain) + "\0"
    return joined.casefold() if ignore_case else joined


def _offsets(needle: str, haystack: str) -> Iterator[int]:
    offset = haystack.find(needle)
    while offset >= 0:
        yield offset
        offset = haystack.find(needle, offset + 1)


def _trimmed(entity: str, text: str, span: Span) -> Span:
    covered = text[slice(*span)]
    if not covered.strip():
        raise ValueError(f"the {entity} is empty")
    return span[1] - len(covered.lstrip()), span[0] + len(covered.rstrip())
