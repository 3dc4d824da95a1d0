"""The entity finder that annotated documents teach.

A kernel regression scores each word, for each type, as inside an entity, as its first word and as
its last. A logistic model then gives each span its chance, from the scores in and around it.
"""

import dataclasses
import functools
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..records.documents import Mention, in_order
from ..vectors import logistic, quadratic_kernel
from . import words
from .words import WordReader

INSIDE, FIRST, LAST = range(3)
CLUES = 11
_NEIGHBOUR_WEIGHT = 0.6
_LEAST_EDGE_SCORE = 0.08
_LEAST_CHANCE_TO_NEST = 0.5
_WORDS_AT_ONCE = 512
_ARRAYS = "states", "lengths", "center", "scale", "coefficients", "offsets", "clue_weights"


class WordSpan(NamedTuple):
    """An entity, by its first and its last word."""

    first: int
    last: int
    type: str

    def holds(self, other: "WordSpan") -> bool:
        return self.first <= other.first and other.last <= self.last and self[:2] != other[:2]


@dataclasses.dataclass(frozen=True, eq=False)
class TaughtFinder:
    """Many threads can use it at once.

    Attributes:
      states, lengths: the taught sentences' words, end to end, and how many each sentence has.
      center, scale: what standardizes a word's state.
      coefficients, offsets: `[words, types, 3]` and `[types, 3]`, of the kernel regression.
      clue_weights: of the logistic model.
      threshold: the least chance of an entity that is found.
      longest: the most words that one may have.
      nestings: each outer and inner type that the taught entities have shown.
    """

    types: tuple[str, ...]
    states: np.ndarray
    lengths: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    coefficients: np.ndarray
    offsets: np.ndarray
    clue_weights: np.ndarray
    threshold: float
    longest: int
    nestings: frozenset[tuple[str, str]]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "TaughtFinder":
        rules = json.loads(arrays["rules"].tobytes())
        return cls(
            types=tuple(rules["types"]),
            threshold=rules["threshold"],
            longest=rules["longest"],
            nestings=frozenset(map(tuple, rules["nestings"])),
            **{key: arrays[key] for key in _ARRAYS},
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Gives its stored form, for a version and for an export."""
        rules = {
            "types": self.types,
            "threshold": self.threshold,
            "longest": self.longest,
            "nestings": sorted(self.nestings),
        }
        arrays = {key: getattr(self, key) for key in _ARRAYS}
        return arrays | {"rules": np.frombuffer(json.dumps(rules).encode(), np.uint8)}

    def find(self, reader: WordReader, sentences: Sequence[str]) -> list[list[Mention]]:
        states = reader.states(sentences)
        rows = np.concatenate([in_context(of_one, self.center, self.scale) for of_one in states])
        ends = np.cumsum([len(of_one) for of_one in states])
        found = []
        for text, scores in zip(sentences, np.split(self._scores(rows), ends[:-1]), strict=True):
            spans, clues = candidates(scores, self.types, self.longest)
            entities = chosen(
                spans, chances(clues, self.clue_weights), self.threshold, self.nestings
            )
            places = words.spans(text)
            mentions = (Mention(places[e.first][0], places[e.last][1], e.type) for e in entities)
            found.append(list(in_order(mentions)))
        return found

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        scores = [
            np.tensordot(quadratic_kernel(part, self._support), self.coefficients, 1)
            for part in np.array_split(rows, len(rows) // _WORDS_AT_ONCE + 1)
        ]
        return np.concatenate(scores) + self.offsets

    @functools.cached_property
    def _support(self) -> np.ndarray:
        by_sentence = np.split(self.states, self.lengths.cumsum()[:-1])
        return np.concatenate([in_context(s, self.center, self.scale) for s in by_sentence])


def in_context(states: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Standardizes a sentence's words, and joins each with the one before and the one after."""
    standardized = (states.astype(np.float32) - center) * scale
    neighbours = _NEIGHBOUR_WEIGHT * np.pad(standardized, ((1, 1), (0, 0)))
    return np.hstack([standardized, neighbours[:-2], neighbours[2:]])


def candidates(
    scores: np.ndarray, types: Sequence[str], longest: int
) -> tuple[list[WordSpan], np.ndarray]:
    """From `[words, types, 3]` scores, lists the spans that could be entities, and their clues."""
    spans = []
    clues = []
    for column, kind in enumerate(types):
        inside, opens, closes = scores[:, column].T.tolist()
        around = [0.0, *inside, 0.0]
        for first in (word for word, score in enumerate(opens) if score > _LEAST_EDGE_SCORE):
            for last in range(first, min(first + longest, len(inside))):
                if closes[last] <= _LEAST_EDGE_SCORE:
                    continue
                within = inside[first : last + 1]
                spans.append(WordSpan(first, last, kind))
                clues.append(
                    [
                        1.0,
                        opens[first],
                        closes[last],
                        min(opens[first], closes[last]),
                        sum(within) / len(within),
                        min(within),
                        max([0.0, *opens[first + 1 : last + 1]]),  # Another opens inside it.
                        max([0.0, *closes[first:last]]),
                        around[first],  # The word before it is inside an entity too.
                        around[last + 2],
                        np.log(len(within)),
                    ]
                )
    return spans, np.array(clues).reshape(-1, CLUES)


def chances(clues: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return logistic(clues @ weights)


def chosen(
    spans: Sequence[WordSpan],
    span_chances: Iterable[float],
    threshold: float,
    nestings: Collection[tuple[str, str]],
) -> list[WordSpan]:
    """Takes the likeliest first. A span overlaps another only by nesting as taught ones do."""

    def can_stand_together(one: WordSpan, other: WordSpan, chance: float) -> bool:
        if one.last < other.first or other.last < one.first:
            return True
        outer, inner = (one, other) if one.holds(other) else (other, one)
        nests = outer.holds(inner) and (outer.type, inner.type) in nestings
        return nests and chance >= _LEAST_CHANCE_TO_NEST

    likely = [pair for pair in zip(span_chances, spans, strict=True) if pair[0] >= threshold]
    kept: list[WordSpan] = []
    for chance, span in sorted(likely, reverse=True):
        if all(can_stand_together(span, other, chance) for other in kept):
            kept.append(span)
    return kept
