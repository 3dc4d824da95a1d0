"""Whom a sentence's `she`, `its` or `the company` stands for. It knows only English.

The rule is simple on purpose: where two entities could be meant, it gives neither.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..entity_types import family
from .documents import Mention
from .entities import Span

_SENTENCES_BACK = 3
_BODIES = "company|firm|business|bank|group|band|club|team|school|university|party|organi[sz]ation"
_PLACES = "city|town|village|district|county|river|island|station"
_THINGS = "album|song|single|film|book"
_SUBJECT = re.compile(
    r"\b(?:[Ss]?he|He)\b(?!['\u2019]s)|^(?P<owner>His|Her|Its)(?= [a-z\d])"
    rf"|(?:^|(?<=, ))(?:[Ii]t(?! \w+ [A-Z][\w ]{{0,40}} (?:who|that)\b)"
    rf"|[Tt]he (?:(?P<body>{_BODIES})|(?P<place>{_PLACES})|{_THINGS}))(?=,? (?!of\b)[a-z])"
)
_PERSONAL = {"he": "he", "his": "he", "she": "she", "her": "she"}
# What stands before an entity that is neither a sentence's subject nor its object.
_ASIDE = re.compile(
    r"(\b(in|of|at|from|to|on|near|by|with|for|as|an?)( the)?|[(\"\u201c]|[A-Z]\w*,)\s*$"
)
_OPENING = re.compile(r"\W*((The|In|On|From|Since|After|By)\b[^,]{0,30}?,?\s*)?")
_SOMEONE_ELSE = re.compile(r"(His|Her) (\w*(fa|mo|bro)ther|sister|son|daughter|wife|husband)\b")
_POSSESSIVE = re.compile(r" ?['\u2019]s\b")


class Reference(NamedTuple):
    """The `words` of one sentence stand for an `entity` of an earlier one, its `sentence`.

    Attributes:
      owns: whether the words are a possessive, such as `Her`.
    """

    words: Span
    entity: Mention
    sentence: Span
    owns: bool

    @property
    def stand_in(self) -> Mention:
        return self.entity._replace(start=self.words[0], end=self.words[1])


class _Earlier(NamedTuple):
    """Each candidate is an entity with the sentence that names it.

    Attributes:
      bodies: all its companies and the like, even those that stand aside, as in `works for Acme`.
    """

    subject: tuple[Mention, Span] | None
    others: list[tuple[Mention, Span]]
    bodies: list[tuple[Mention, Span]]


class References:
    """It follows one document, and must be shown each sentence in turn."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._earlier: list[_Earlier] = []
        self._pronouns: dict[Span, str] = {}

    def next(self, sentence: Span, mentions: Sequence[Mention]) -> Reference | None:
        named = [
            m for m in mentions if not self._text[m.start].isdigit() and family(m.type) != "time"
        ]
        found = self._resolved(sentence, named, mentions)
        central = [m for m in named if self._is_central(m, sentence[0])]
        others = [(mention, sentence) for mention in central]
        subject = (found.entity, found.sentence) if found and not found.owns else None
        if not found and central and _OPENING.fullmatch(self._text, sentence[0], central[0].start):
            subject = others.pop(0)
        if _SOMEONE_ELSE.match(self._text, sentence[0]):
            self._earlier = []
        bodies = [(mention, sentence) for mention in named if family(mention.type) == "body"]
        self._earlier = [_Earlier(subject, others, bodies), *self._earlier][:_SENTENCES_BACK]
        return found

    def _is_central(self, mention: Mention, start: int) -> bool:
        before = self._text[max(start, mention.start - 30) : mention.start]
        return not (_ASIDE.search(before) or _POSSESSIVE.match(self._text, mention.end))

    def _resolved(
        self, sentence: Span, named: Sequence[Mention], mentions: Sequence[Mention]
    ) -> Reference | None:
        if not (found := _SUBJECT.search(self._text[slice(*sentence)])):
            return None
        start, end = (sentence[0] + place for place in found.span())
        pronoun = _PERSONAL.get(found[0].lower(), "")

        def fits(mention: Mention) -> bool:
            if pronoun:
                is_person = family(mention.type) == "person"
                return is_person and self._pronouns.get(mention.span, pronoun) == pronoun
            ruled_out = "place" if found["body"] else "body" if found["place"] else "person"
            return family(mention.type) not in ("person", ruled_out)

        before = (mention for mention in named if mention.end <= start and fits(mention))
        is_named_here = any(pronoun or self._is_central(mention, 0) for mention in before)
        if is_named_here or any(m.start < end and start < m.end for m in mentions):
            return None
        for subject, others, bodies in self._earlier:
            fitting = [other for other in others if fits(other[0])]
            if subject and fits(subject[0]):
                goes_on = pronoun and subject[0].span in self._pronouns
                rivals = [x for x in fitting if x[0].type == subject[0].type and not goes_on]
                fitting = [subject, *rivals]
            elif found["body"]:
                fitting = fitting or bodies
            # After a subject that is no entity, `it` or `the town` may well mean that subject.
            if len(fitting) == 1 and (subject or pronoun or found["body"]):
                self._pronouns[fitting[0][0].span] = pronoun
                return Reference((start, end), *fitting[0], owns=bool(found["owner"]))
            if fitting:
                break
        return None
