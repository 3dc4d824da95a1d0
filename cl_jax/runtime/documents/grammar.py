"""What a sentence's form says of its pairs, whatever the relation. It knows only English."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

from ..records.entities import Span
from ..records.record import Record

Members = tuple[Span, ...]
_REMARK = r"(\s*+\([^()]*+\))?\s*+"
_COMMA = re.compile(rf"{_REMARK}[,;]\s*(the )?")
_AND = re.compile(rf"{_REMARK}[,;]?\s*+(and|&|as well as) (the )?")
_MEMBER_BEFORE = re.compile(r"\b[A-Z\d]\S*(,| ?,? and| &) (the )?$")
_MEMBER_AFTER = re.compile(r"( ?,| ?,? and| &) (the )?[A-Z\d]")
_RESPECTIVELY = re.compile(r",? respectively\b")
# Where one of these is, its owner is too.
_OWN_PLACES = (
    "headquarters|office|seat|base|home|house|residence|birthplace|city|town|township|village|hamlet"
    "|suburb|borough|parish|community|commune|municipality|district|county|province|state|region"
    "|island|port"
)
_OWNED = rf"(?!(?:[a-z-]+ ){{0,2}}(?:{_OWN_PLACES})s?\b)(?:[a-z-]+ ){{0,2}}?[\w-]+"
_ITS_NAME = r"(?:,? (?:who|which)| ?, [^,]{1,60},|(?: [A-Z]\w*){1,4})?"
_VERB = re.compile(r" (?=(?:is|was|are|were|ha[sd]|have|[a-z]+ed|lives?|works?|runs?|owns?)\b)")
_OWNS_SUBJECT = re.compile(rf" ?['\u2019]s? {_OWNED}{_ITS_NAME}{_VERB.pattern}")
_SUBJECT_OF = re.compile(rf"\b(?:[Tt]he|[Aa]n?|[Oo]ne) (?=[a-z]){_OWNED} of (?:the )?$")
_PLACING = "in|at|on|of|from|by|with|for|to|near|since|as|during|after|before"
# Words that only say who the other is, as in `is the bank`.
_IS = re.compile(rf"(?:is|was|are|were) (?:(?!(?:{_PLACING})\b)[\w.]+ ){{0,3}}")
_NEW_CLAUSE = re.compile(rf" (?!(?:{_PLACING}|respectively|who|which|that|last|this|when)\b)[a-z]")


def statements(pairs: Sequence[Record]) -> Iterator[tuple[list[int], Record]]:
    """Groups the places of pairs of which a sentence says the same, as of a list's members.

    Each group comes with its first pair, in a sentence without the other members. A pair that its
    sentence cannot be about is in no group. A sentence's pairs must come together.
    """
    for text, group in itertools.groupby(enumerate(pairs), lambda item: item[1].text):
        ends = {row: pair.entities for row, pair in group if pair.entities}
        types = {end: pairs[row].types[side] for row in ends for side, end in enumerate(ends[row])}
        lists = {member: members for members in _lists(text, types) for member in members}
        in_order = bool(_RESPECTIVELY.search(text))
        alike: dict[tuple[Members, Members], list[int]] = collections.defaultdict(list)
        for row, (head, tail) in ends.items():
            heads, tails = lists.get(head, (head,)), lists.get(tail, (tail,))
            is_crossed = in_order and _is_crossed(text, (head, heads), (tail, tails))
            is_itself = text[slice(*head)] == text[slice(*tail)]
            first, later = (head, tails[0]) if head < tail else (tail, heads[0])
            if is_crossed or is_itself or _is_of_another(text, first, later):
                continue
            # Between entities of one type, as in an address, a list's members often differ.
            if heads == tails or (types[head] == types[tail] and not in_order):
                heads, tails = (head,), (tail,)
            alike[heads, tails].append(row)
        yield from ((rows, _alone(pairs[rows[0]], *both)) for both, rows in alike.items())


def _is_crossed(text: str, *ends: tuple[Span, Members]) -> bool:
    """Says whether two members have different places, even if a list's others were not found."""
    (few, shorter), (many, longer) = sorted(ends, key=lambda end: len(end[1]))
    lead = longer.index(many) - shorter.index(few)
    if len(shorter) == len(longer):
        return lead != 0
    lacks_first = _MEMBER_BEFORE.search(text[max(shorter[0][0] - 60, 0) : shorter[0][0]])
    if _MEMBER_AFTER.match(text, shorter[-1][1]):
        return bool(lacks_first) or lead != 0
    return bool(lacks_first) and lead != len(longer) - len(shorter)


def _alone(pair: Record, heads: Members, tails: Members) -> Record:
    """Cuts each list down to the pair's member of it."""
    assert pair.entities
    text, done, moved = "", 0, {}
    for members, end in sorted(zip((heads, tails), pair.entities, strict=True)):
        if members[0][0] < done or len(heads) == len(tails) == 1:
            return pair
        text += pair.text[done : members[0][0]]
        moved[end] = len(text), len(text) + end[1] - end[0]
        text, done = text + pair.text[slice(*end)], members[-1][1]
    head, tail = (moved[end] for end in pair.entities)
    text += _RESPECTIVELY.sub("", pair.text[done:])
    return dataclasses.replace(pair, text=text, entities=(head, tail))


def _lists(text: str, types: dict[Span, str | None]) -> Iterator[Members]:
    """Finds `A, B and C`, all of one type."""
    members: list[Span] = []
    for span in (spans := sorted(types)):
        is_alike = members and types[members[-1]] == types[span]
        gap = text[members[-1][1] : span[0]] if is_alike else "."
        # In `Acme hired Ann and Bo left`, the last name starts a clause.
        if _AND.fullmatch(gap) and (members[0] == spans[0] or not _NEW_CLAUSE.match(text, span[1])):
            yield *members, span
        members = [*members, span] if _COMMA.fullmatch(gap) else [span]


def _is_of_another(text: str, first: Span, second: Span) -> bool:
    """In `Ann's father was born in Oslo`, what follows the verb is not said of Ann."""
    verb = _OWNS_SUBJECT.match(text, first[1])
    if not verb and _SUBJECT_OF.search(text[max(first[0] - 60, 0) : first[0]]):
        verb = _VERB.match(text, first[1])
    return bool(verb and verb.end() < second[0] and not _IS.fullmatch(text, verb.end(), second[0]))
