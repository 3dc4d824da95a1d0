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
_ASIDE_REACH = 100
_BODIES = (
    "company|firm|business|start-?up|bank|group|band|club|team|school|university|party"
    "|organi[sz]ation"
)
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
    r"(\b(in|of|at|from|on|near|by|with|for|as)( the)?( [a-z-]+)?|\b(to|an?)( the)?"
    r"|\([^()]*|[\"\u201c]|[A-Z]\w*,)\s*$"
)
_OPENING = re.compile(r"\W*((The|In|On|From|Since|After|By)\b[^,]{0,30}?,?\s*)?")
_SOMEONE_ELSE = re.compile(
    r"(His|Her|The|[A-Z][\w .-]{0,40}['\u2019]s) "
    r"(\w*(fa|mo|bro)ther|sister|son|daughter|wife|husband)\b"
)
_POSSESSIVE = re.compile(r" ?['\u2019]s\b")
_Named = tuple[Mention, Span]  # With the sentence that names it.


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
    """A sentence's entities. `everyone` has even those that stand aside, as in `works for Acme`."""

    subject: _Named | None
    others: list[_Named]
    everyone: list[_Named]


class References:
    """It follows one document, and must be shown each sentence in turn."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._earlier: list[_Earlier] = []
        self._pronouns: dict[str, str] = {}  # By a person's name, and by each of its words.
        self._taken: set[str] = set()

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
        latest = _Earlier(subject, others, [(mention, sentence) for mention in named])
        self._earlier = [latest, *self._earlier][:_SENTENCES_BACK]
        return found

    def _name(self, mention: Mention) -> str:
        return self._text[mention.start : mention.end]

    def _is_central(self, mention: Mention, start: int) -> bool:
        before = self._text[max(start, mention.start - _ASIDE_REACH) : mention.start]
        return not (_ASIDE.search(before) or _POSSESSIVE.match(self._text, mention.end))

    def _is_owner(self, mention: Mention) -> bool:
        is_after_of = self._text.endswith(" of ", 0, mention.start)
        return is_after_of or bool(_POSSESSIVE.match(self._text, mention.end))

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
                return is_person and self._pronouns.get(self._name(mention), pronoun) == pronoun
            ruled_out = "place" if found["body"] else "body" if found["place"] else "person"
            return family(mention.type) not in ("person", ruled_out)

        def is_clear(meant: _Named, subject: _Named | None, others: list[_Named]) -> bool:
            if not pronoun:  # After a subject that is no entity, `it` may well mean that subject.
                return bool(subject or found["body"])
            if meant == subject or self._name(meant[0]) in self._pronouns:
                return True
            # Once a text has its `he`, that seldom passes to someone who is no sentence's subject.
            return pronoun not in self._taken and bool(subject or meant in others)

        before = (mention for mention in named if mention.end <= start and fits(mention))
        is_named_here = any(pronoun or self._is_central(mention, 0) for mention in before)
        if is_named_here or any(m.start < end and start < m.end for m in mentions):
            return None
        for subject, others, everyone in self._earlier:
            fitting = [other for other in others if fits(other[0])]
            if subject and fits(subject[0]):
                goes_on = pronoun and self._name(subject[0]) in self._pronouns
                rivals = [x for x in fitting if x[0].type == subject[0].type and not goes_on]
                fitting = [subject, *rivals]
            elif not fitting and found["body"]:
                fitting = [x for x in everyone if family(x[0].type) == "body"]
            elif not fitting and pronoun:
                fitting = [x for x in everyone if fits(x[0]) and not self._is_owner(x[0])]
            if len(fitting) == 1 and is_clear(fitting[0], subject, others):
                if pronoun:
                    name = self._name(fitting[0][0])
                    self._pronouns |= dict.fromkeys([name, *name.split()], pronoun)
                    self._taken.add(pronoun)
                return Reference((start, end), *fitting[0], owns=bool(found["owner"]))
            if fitting:
                break
        return None
