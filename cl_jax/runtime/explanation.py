"""Which words or paragraphs decided an answer: those without which its score falls furthest."""

import dataclasses
import re
from collections.abc import Callable, Sequence

import numpy as np

from .answers import Passage
from .limits import DIGITS
from .records.entities import Span
from .records.record import Record

_MOST_TRIED = 24
_MOST_SHOWN = 3
_LONGEST_TEXT = 4000
# A text is cut into words if it has few enough, or else into paragraphs, or into sentences.
_WORDS = re.compile(r"\S+")
_PARAGRAPHS = re.compile(r"\S(?:[^\n]|\n(?![ \t\r]*\n))*")
_SENTENCES = re.compile(r"\S[^.!?\n]*[.!?]*")


def deciding_passages(
    record: Record, fall_without: Callable[[Sequence[Record]], np.ndarray]
) -> list[Passage]:
    """`fall_without` says how far the label's score falls for each variant of the record."""
    record = (
        record if record.entities else dataclasses.replace(record, text=record.text[:_LONGEST_TEXT])
    )
    spans = [span for span in _passages(record.text) if not _touches_entity(record, span)]
    if not spans:
        return []
    falls = fall_without([_without(record, span) for span in spans])
    return [
        Passage(text=record.text[slice(*spans[n])].strip(), weight=round(float(falls[n]), DIGITS))
        for n in np.argsort(-falls, kind="stable")[:_MOST_SHOWN]
        if falls[n] > 0
    ]


def _passages(text: str) -> list[Span]:
    for pattern in (_WORDS, _PARAGRAPHS, _SENTENCES):
        spans = [found.span() for found in pattern.finditer(text)]
        if 1 < len(spans) <= _MOST_TRIED:
            return spans
    words = [found.span() for found in _WORDS.finditer(text)]
    runs = np.array_split(np.array(words), min(len(words), _MOST_TRIED))
    return [(int(run[0][0]), int(run[-1][1])) for run in runs]


def _touches_entity(record: Record, span: Span) -> bool:
    return any(span[0] < end and start < span[1] for start, end in record.entities or ())


def _without(record: Record, span: Span) -> Record:
    """Spaces take the passage's place, so that entities keep their characters."""
    start, end = span
    text = record.text[:start] + " " * (end - start) + record.text[end:]
    return dataclasses.replace(record, text=text)
