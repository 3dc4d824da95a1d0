"""Where a record's head and tail are: from marks, spans or names. Faults raise ValueError."""

import itertools
import json
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cl_jax._util.errors import quote

Span = tuple[int, int]
_ENTITIES = {"e1": "head", "e2": "tail", "head": "head", "tail": "tail"}
_MARK = re.compile(r"<(/?)(e1|e2|head|tail)>|\[(/?)(e1|e2|head|tail)\]", re.IGNORECASE)
# Only scripts that put spaces between words have word boundaries to respect.
_WORD = r"[0-9A-Za-z\u00c0-\u024f\u0370-\u052f]"
_BRACKETS = dict(zip(("-LRB-", "-RRB-", "-LSB-", "-RSB-", "-LCB-", "-RCB-"), "()[]{}", strict=True))


def unescape(token: str) -> str:
    """A Penn Treebank token, as TACRED has them, in its ordinary spelling."""
    return _BRACKETS.get(token.upper(), token)


def join(tokens: Sequence[str]) -> tuple[str, list[Span]]:
    """Tokens as one text, and where each one is in it."""
    words = [unescape(token) for token in tokens]
    starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
    return " ".join(words), [(at, at + len(w)) for at, w in zip(starts, words, strict=False)]


def locate(
    text: str, tokens: list[Span] | None, cells: Mapping[str, Any], inclusive: bool
) -> tuple[str, tuple[Span, Span] | None]:
    """The text without marks, and its entities' characters; None for a plain text.

    Args:
      tokens: where each token is, if the record came as tokens. Its spans then count tokens.
      cells: the record's values by role.
      inclusive: whether `head_end` and `tail_end` are the last position, as in TACRED.
    """
    plain, spans = _from_marks(text)
    if not spans:
        roles = [role for role in cells if not role.endswith("type")]
        given = [any(role.startswith(entity) for role in roles) for entity in ("head", "tail")]
        if not all(given):  # An e-mail's "subject" column alone does not make it a pair.
            return text, None
        spans = [_from_cells(e, text, tokens, cells, inclusive) for e in ("head", "tail")]
    head, tail = (_trimmed(e, plain, span) for e, span in zip(("head", "tail"), spans, strict=True))
    return plain, (head, tail)


def place(text: str, tokens: list[Span] | None, ends: Any, name: object) -> Span:
    """The characters of a document's entity, from its ends or else from its name."""
    if ends == [None, None]:
        return _find("entity", str(name or ""), text)
    span = _span("entity", ends, text, tokens)
    return _trimmed("entity", text, _agreed("entity", span, name, text))


def _from_marks(text: str) -> tuple[str, list[Span]]:
    marks = list(_MARK.finditer(text))
    tags = [(mark[2] or mark[4]).lower() for mark in marks]
    # A lone [E1] may be an error code, and <head> may be HTML.
    any_closed = any(mark[1] or mark[3] for mark in marks)
    if not (any_closed and ({"e1", "e2"} & set(tags) or {"head", "tail"} <= set(tags))):
        return text, []
    places: dict[str, list[tuple[bool, int]]] = {"head": [], "tail": []}
    removed = 0
    for mark, tag in zip(marks, tags, strict=True):
        places[_ENTITIES[tag]].append((bool(mark[1] or mark[3]), mark.start() - removed))
        removed += len(mark[0])
    for (entity, found), tag in zip(places.items(), ("e1", "e2"), strict=True):
        if [closing for closing, _ in found] != [False, True]:
            raise ValueError(f"the {entity} must be marked exactly once, as <{tag}>...</{tag}>")
    return _MARK.sub("", text), [(found[0][1], found[1][1]) for found in places.values()]


def _from_cells(
    entity: str, text: str, tokens: list[Span] | None, cells: Mapping[str, Any], inclusive: bool
) -> Span:
    value = cells.get(entity)
    if isinstance(value, str) and re.fullmatch(r"\s*\[\s*\d+\s*,\s*\d+\s*\]\s*", value):
        value = value if value in text else json.loads(value)
    if isinstance(value, Mapping):  # OpenNRE, or spaCy's start and end.
        ends = value.get("pos") or value.get("span") or [value.get("start"), value.get("end")]
        value = value.get("name", value.get("text"))
        if ends != [None, None]:
            return _agreed(entity, _span(entity, ends, text, tokens), value, text)
    if isinstance(value, list | tuple):
        if len(value) == 3 and isinstance(value[2], list):  # FewRel: name, id, mentions.
            first = value[2][0] if value[2] else None
            if not (first and isinstance(first, list)):
                raise ValueError(f"the {entity} lists no token positions")
            return _span(entity, [first[0], first[-1]], text, tokens, inclusive=True)
        return _agreed(entity, _span(entity, value, text, tokens), None, text)

    name = "" if value is None else str(value).strip()
    for unit in ("token_", ""):
        ends = [cells.get(f"{entity}_{unit}{end}") for end in ("start", "end")]
        if any(end is not None and str(end).strip() for end in ends):
            if unit and tokens is None:
                tokens = [word.span() for word in re.finditer(r"\S+", text)]
            return _agreed(entity, _span(entity, ends, text, tokens, inclusive), name, text)
    return _find(entity, name, text)


def _agreed(entity: str, span: Span, name: object, text: str) -> Span:
    """A span must cover its entity's name or, where there is none, whole words."""
    covered, rule = (
        text[slice(*span)],
        "A span counts characters from 0, and its end is one past its last",
    )
    if name:
        if _letters(str(name)) != _letters(covered):
            raise ValueError(
                f"the {entity} is {quote(name)}, but its span covers {quote(covered)}. {rule}"
            )
    elif any(end and re.match(f"{_WORD}{{2}}", text[end - 1 : end + 1]) for end in span):
        raise ValueError(
            f"the {entity}'s span covers {quote(covered)}, which cuts a word. {rule}. "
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
    start, end = (_whole(entity, value) for value in ends)
    size, unit = (len(text), "characters") if tokens is None else (len(tokens), "tokens")
    if not start < end + inclusive <= size:
        raise ValueError(f"the {entity}'s span {start} to {end} is empty or past the {size} {unit}")
    end += inclusive
    return (start, end) if tokens is None else (tokens[start][0], tokens[end - 1][1])


def _whole(entity: str, value: Any) -> int:
    plain = isinstance(value, str | numbers.Real) and str(value).strip()
    if not (plain and (match := re.fullmatch(r"([0-9]{1,9})(\.0*)?", plain))):
        raise ValueError(f"the {entity}'s span needs two whole numbers from 0, not {quote(value)}")
    return int(match[1])


def _find(entity: str, name: str, text: str) -> Span:
    """A name's one place: as whole words if it can be, and in its own case if it can be."""
    if not name:
        raise ValueError(f"the {entity} is empty")
    letters = r"\s+".join(map(re.escape, name.split()))
    before = rf"(?<!{_WORD})" if re.match(_WORD, name[0]) else ""
    after = rf"(?!{_WORD})" if re.match(_WORD, name[-1]) else ""
    pattern = f"(?={before}({letters}){after})"  # A lookahead also finds overlapping places.
    found = list(re.finditer(pattern, text)) or list(re.finditer(pattern, text, re.IGNORECASE))
    if len(found) != 1:
        tag = "e1" if entity == "head" else "e2"
        raise ValueError(
            f"the {entity} {quote(name)} "
            + (f"occurs {len(found)} times in the text" if found else "is not in the text")
            + f". Give its span in {entity}_start and {entity}_end (characters from 0, the end "
            f"excluded), or mark it in the text as <{tag}>...</{tag}>"
        )
    return found[0].span(1)


def _trimmed(entity: str, text: str, span: Span) -> Span:
    covered = text[slice(*span)]
    if not covered.strip():
        raise ValueError(f"the {entity} is empty")
    return span[1] - len(covered.lstrip()), span[0] + len(covered.rstrip())
