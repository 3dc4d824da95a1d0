"""A document's sentences, and the entity pairs in each."""

import bisect
import dataclasses
import heapq
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from .. import limits
from ..errors import warn
from .documents import Document, Mention
from .entities import Span
from .record import Record
from .references import Reference, References

Pair = tuple[Mention, Mention]
_LONGEST = limits.SENTENCE_CHARACTERS
_PIECE = re.compile(rf"\S.{{0,{_LONGEST - 1}}}(?!\S)|\S{{1,{_LONGEST}}}", re.DOTALL)
# In a crowded sentence, the search for pairs whose types fit gives up after so many.
_MOST_PAIRS_TRIED = 50 * limits.PAIRS
_LINE = re.compile(r"\S[^\r\n]*")
_UNFINISHED_LINE = re.compile(
    r"([,;:&(/–—-]|\b(a|an|the|of|in|on|at|to|by|for|from|with|and|or|is|was|as|that))\s*$"  # noqa: RUF001
)
_SENTENCE_END = re.compile(r"""[.!?]['")\]”]*\s*$""")


def split(document: Document) -> list[Span]:
    """No sentence ends inside a known entity, and one that runs on is cut between words."""
    import sentencex  # Late: most files hold no documents.

    text = document.text
    if document.one_sentence:
        return [(0, len(text))]
    starts = [
        piece.start()
        for found in sentencex.get_sentence_boundaries("en", text)
        for line in _separate_lines(text, found["start_index"], found["end_index"])
        for piece in _PIECE.finditer(text, *line)
    ]
    starts = list(outside_entities(starts, document.mentions or ()))
    spans = itertools.pairwise([*starts, len(text)])
    return [(start, start + len(text[start:end].rstrip())) for start, end in spans]


def _separate_lines(text: str, start: int, end: int) -> list[Span]:
    """Cuts a list of notes into its lines, and leaves a wrapped sentence whole.

    A wrapped sentence ends with a full stop. Where there is none, a line still goes on if it ends
    in mid-phrase, or if the next starts with a small letter.
    """
    if _SENTENCE_END.search(text[start:end].rstrip()[-8:]):
        return [(start, end)]
    cuts = [
        line.start()
        for before, line in itertools.pairwise(_LINE.finditer(text, start, end))
        if not (line[0][0].islower() or _UNFINISHED_LINE.search(before[0].rstrip()[-8:]))
    ]
    return list(itertools.pairwise([start, *cuts, end]))


def outside_entities(places: Sequence[int], mentions: Sequence[Mention]) -> Iterator[int]:
    """Both are in order of their starts."""
    passed = 0
    furthest_end = 0
    for place in places:
        while passed < len(mentions) and mentions[passed].start < place:
            furthest_end = max(furthest_end, mentions[passed].end)
            passed += 1
        if furthest_end <= place:
            yield place


def with_mentions(document: Document) -> list[tuple[Span, list[Mention]]]:
    """Lists the sentences, each with the known entities that start in it."""
    spans = split(document)
    starts = [start for start, _ in spans]
    inside: list[list[Mention]] = [[] for _ in spans]
    for mention in document.mentions or ():
        inside[max(bisect.bisect(starts, mention.start) - 1, 0)].append(mention)
    return list(zip(spans, inside, strict=True))


def pairs(
    origin: str,
    mentions: Sequence[Mention],
    fit: Callable[[Mention, Mention], bool] = lambda head, tail: True,
) -> list[Pair]:
    """Lists a sentence's ordered pairs that `fit`: the nearest, where there are too many."""
    tried = itertools.islice(_nearest_first(mentions), _MOST_PAIRS_TRIED)
    fitting = (
        (head, tail)
        for head, tail in tried
        if mentions[head].span != mentions[tail].span and fit(mentions[head], mentions[tail])
    )
    chosen = list(itertools.islice(fitting, limits.PAIRS + 1))
    if len(chosen) > limits.PAIRS or len(mentions) * (len(mentions) - 1) > _MOST_PAIRS_TRIED:
        warn(f"{origin}: in a crowded sentence, only the nearest {limits.PAIRS} pairs are used.")
    return [(mentions[head], mentions[tail]) for head, tail in sorted(chosen[: limits.PAIRS])]


def _nearest_first(mentions: Sequence[Mention]) -> Iterator[tuple[int, int]]:
    """Yields the places of all ordered pairs by their distance, without listing them first."""

    def outwards(head: int, step: int) -> Iterator[tuple[int, int, int]]:
        for tail in range(head + step, len(mentions) if step > 0 else -1, step):
            yield abs(mentions[head].start - mentions[tail].start), head, tail

    streams = (outwards(head, step) for head in range(len(mentions)) for step in (-1, 1))
    return ((head, tail) for _, head, tail in heapq.merge(*streams))


def record(document: Document, sentence: Span, pair: Pair, label: str = "") -> Record:
    start, end = sentence
    head, tail = pair
    if end - start > 4 * _LONGEST:  # Long entities have held many sentences together.
        start = max(start, min(head.start, tail.start) - _LONGEST)
        end = min(end, max(head.end, tail.end) + _LONGEST)
    spans = (head.start - start, head.end - start), (tail.start - start, tail.end - start)
    return Record(
        document.text[start:end],
        spans,
        label,
        document.id,
        document.origin,
        fields={},
        types=(head.type, tail.type),
        annotated=True,
    )


def with_name(document: Document, sentence: Span, pair: Pair, reference: Reference) -> Record:
    """Gives a pair's record, with the entity's name in place of the words that stand for it."""
    (start, end), (first, last) = sentence, reference.words
    name, text = document.text[slice(*reference.entity.span)], document.text
    words = name + "'s" * reference.owns

    def moved(mention: Mention) -> Span:
        if mention == reference.stand_in:
            return first - start, first - start + len(name)
        growth = len(words) - (last - first) if mention.start >= last else 0
        return mention.start - start + growth, mention.end - start + growth

    return dataclasses.replace(
        record(document, sentence, pair),
        text=text[start:first] + words + text[last:end],
        entities=(moved(pair[0]), moved(pair[1])),
        as_written=text[start:end],
    )


def records(document: Document) -> Iterator[Record]:
    """Yields a record for each relation, and one without a label for each other pair."""
    annotated = with_mentions(document)
    sentences = [sentence for sentence, _ in annotated]
    starts = [start for start, _ in sentences]
    related, follower = set(), References(document.text)
    references = {sentence: follower.next(sentence, mentions) for sentence, mentions in annotated}

    def is_meant(mention: Mention, reference: Reference) -> bool:
        names = (document.text[slice(*m.span)].split() for m in (mention, reference.entity))
        return mention.id == reference.entity.id if mention.id else {*next(names)} <= {*next(names)}

    def through_pronoun(head: Mention, tail: Mention) -> Record | None:
        for near, far in ((tail, head), (head, tail)):
            sentence = sentences[bisect.bisect(starts, near.start) - 1]
            if (reference := references[sentence]) and is_meant(far, reference):
                pair = (reference.stand_in, near) if far is head else (near, reference.stand_in)
                return with_name(document, sentence, pair, reference)
        return None

    for head, tail, label in dict.fromkeys(document.relations):
        first, last = sorted(sentences[bisect.bisect(starts, m.start) - 1] for m in (head, tail))
        related.add((head.span, tail.span))
        if first != last and (pair := through_pronoun(head, tail)):
            yield dataclasses.replace(pair, label=label)
            continue
        pair = record(document, (first[0], last[1]), (head, tail), label)
        yield dataclasses.replace(pair, across_sentences=first != last)
    for sentence, mentions in annotated:
        for head, tail in pairs(document.origin, mentions):
            if (head.span, tail.span) not in related:
                yield record(document, sentence, (head, tail))
