"""A document's sentences, and the entity pairs in each."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from cl_jax._util import limits
from cl_jax._util.errors import warn
from cl_jax.data.readers.annotated import Document, Mention
from cl_jax.data.readers.entities import Span
from cl_jax.data.readers.records import Record

Pair = tuple[Mention, Mention]
_PIECE = re.compile(
    rf"\S.{{0,{limits.SENTENCE_CHARACTERS - 1}}}(?!\S)|\S{{1,{limits.SENTENCE_CHARACTERS}}}",
    re.DOTALL,
)


def split(document: Document) -> list[Span]:
    """No sentence ends inside a known entity, and one that runs on is cut between words."""
    import sentencex  # Late: most files hold no documents.

    text, mentions = document.text, document.mentions or ()
    if document.one_sentence:
        return [(0, len(text))]
    starts = [
        piece.start()
        for own in sentencex.get_sentence_boundaries("en", text)
        for piece in _PIECE.finditer(text, own["start_index"], own["end_index"])
    ]
    inside = {
        start
        for own in mentions
        for start in starts[bisect.bisect(starts, own.start) : bisect.bisect_left(starts, own.end)]
    }
    ends = itertools.pairwise([*(start for start in starts if start not in inside), len(text)])
    return [(start, start + len(text[start:end].rstrip())) for start, end in ends]


def pairs(
    document: Document,
    sentences: Sequence[Span],
    mentions: Sequence[Mention],
    fit: Callable[[Mention, Mention], bool] = lambda head, tail: True,
) -> Iterator[tuple[Span, Pair]]:
    """The ordered pairs of each sentence that `fit`: the nearest, where there are too many."""
    starts, crowded = [start for start, _ in sentences], 0
    for number, own in itertools.groupby(mentions, lambda m: bisect.bisect(starts, m.start) - 1):
        found = [p for p in itertools.permutations(own, 2) if p[0][:2] != p[1][:2] and fit(*p)]
        if len(found) > limits.PAIRS:
            nearest = set(sorted(found, key=lambda p: abs(p[0].start - p[1].start))[: limits.PAIRS])
            found, crowded = [pair for pair in found if pair in nearest], crowded + 1
        yield from ((sentences[number], pair) for pair in found)
    if crowded:
        warn(
            f"{document.origin}: in {crowded} of its sentences, only the nearest {limits.PAIRS} "
            "entity pairs are used."
        )


def record(document: Document, sentence: Span, pair: Pair, label: str = "") -> Record:
    head, tail = ((own.start - sentence[0], own.end - sentence[0]) for own in pair)
    text, types = document.text[slice(*sentence)], (pair[0].type, pair[1].type)
    return Record(text, (head, tail), label, document.id, document.origin, {}, types, True)


def records(document: Document) -> Iterator[Record]:
    """One for each relation, and one without a label for each other pair of a sentence."""
    sentences = split(document)
    starts, listed = [start for start, _ in sentences], set()
    for head, tail, label in dict.fromkeys(document.relations):
        first, last = sorted(sentences[bisect.bisect(starts, m.start) - 1] for m in (head, tail))
        listed.add((head[:2], tail[:2]))
        yield record(document, (first[0], last[1]), (head, tail), label)
    for sentence, pair in pairs(document, sentences, document.mentions or ()):
        if (pair[0][:2], pair[1][:2]) not in listed:
            yield record(document, sentence, pair)
