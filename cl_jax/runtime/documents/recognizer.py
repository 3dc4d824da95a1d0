"""The entity recognizer that annotated documents teach.

A regression scores each word, for each type, as inside an entity, as its first word and as its
last. A logistic model then gives each span its chance, from the scores in and around it.
"""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..records.documents import Mention, in_order
from ..vectors import logistic
from . import words
from .quadratic import KEYS, Quadratic
from .words import WordReader, WordSpan

INSIDE, FIRST, LAST = range(3)
CLUES = 13
_NEIGHBOUR_WEIGHT = 0.6
_LEAST_EDGE_SCORE = 0.08
_LEAST_CHANCE_TO_NEST = 0.5
_LEAST_TAG = 0.4


@dataclasses.dataclass(frozen=True, eq=False)
class Recognizer:
    """Many threads can use it at once.

    Attributes:
      scorer: it has three targets for each type, and standardizes one word's state.
      clue_weights: of the logistic model.
      threshold: the least chance of an entity that is found.
      longest: the most words that one may have.
      nestings: each outer and inner type that the taught entities have shown.
      named: the types for which the names that the encoder's own tagger finds are clues.
      f1: its own on held-out sentences, from 0 to 1.
      sample: a checksum of all that the scorer's first stage was fitted on.
    """

    types: tuple[str, ...]
    scorer: Quadratic
    clue_weights: np.ndarray
    threshold: float
    longest: int
    nestings: frozenset[tuple[str, str]]
    sample: str
    f1: float
    named: Sequence[str]

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values = {
            key: getattr(self, key)
            for key in ("types", "threshold", "longest", "sample", "f1", "named")
        }
        arrays = self.scorer.to_arrays("words.") | {"words.clue_weights": self.clue_weights}
        return values | {"nestings": sorted(self.nestings)}, arrays

    @classmethod
    def restored(cls, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Recognizer":
        return cls(
            types=tuple(values["types"]),
            scorer=Quadratic.from_arrays({key: arrays[f"words.{key}"] for key in KEYS}),
            clue_weights=arrays["words.clue_weights"],
            nestings=frozenset(map(tuple, values["nestings"])),
            **{key: values[key] for key in ("threshold", "longest", "sample", "f1", "named")},
        )

    def find(self, reader: WordReader, sentences: Sequence[str]) -> list[list[Mention]]:
        states, (center, scale) = reader.states(sentences), self.scorer[:2]
        rows = np.concatenate([in_context(of_one, center, scale) for of_one in states])
        scores = np.split(self.scorer.scores(rows), np.cumsum(list(map(len, states)))[:-1])
        found = []
        for text, own_states, own_scores in zip(sentences, states, scores, strict=True):
            tags = own_states[:, len(center) :]
            spans, clues = candidates(own_scores, tags, self.types, self.longest, self.named)
            chances = logistic(clues @ self.clue_weights)
            places = words.spans(text)
            mentions = (
                Mention(places[first][0], places[last][1], kind)
                for _, (first, last, kind) in chosen(spans, chances, self.threshold, self.nestings)
            )
            found.append(list(in_order(mentions)))
        return found


def in_context(states: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Standardizes a sentence's words, and joins each with the one before and the one after."""
    standardized = (states[:, : len(center)].astype(np.float32) - center) * scale
    neighbours = _NEIGHBOUR_WEIGHT * np.pad(standardized, ((1, 1), (0, 0)))
    return np.hstack([standardized, neighbours[:-2], neighbours[2:]])


def candidates(
    scores: np.ndarray, tags: np.ndarray, types: Sequence[str], longest: int, named: Sequence[str]
) -> tuple[list[WordSpan], np.ndarray]:
    """Lists the spans that could be entities, and their clues.

    Args:
      scores: `[words, 3 * types]`.
      tags: `[words, 2]`, the chance that the encoder's own tagger starts a name at each word, and
        that it goes on with one. Without a tagger there are no columns.
    """
    tagged = tagged_names(tags)
    goes_on = {word for first, last in tagged for word in range(first + 1, last + 1)}
    spans = []
    clues = []
    for column, kind in enumerate(types):
        inside, opens, closes = scores[:, 3 * column : 3 * column + 3].T.tolist()
        names = tagged if kind in named else set()
        around = [0.0, *inside, 0.0]
        by_edges = (
            (first, last)
            for first in range(len(inside))
            if opens[first] > _LEAST_EDGE_SCORE
            for last in range(first, min(first + longest, len(inside)))
            if closes[last] > _LEAST_EDGE_SCORE
        )
        for first, last in sorted(names.union(by_edges)):
            within, opening, closing = (
                by_word[first : last + 1] for by_word in (inside, opens, closes)
            )
            is_name = (first, last) in names
            if is_name:  # It counts as one word, whatever signs and small words it has.
                within, opening, closing = [max(within)], [max(opening)], [max(closing)]
            spans.append(WordSpan(first, last, kind))
            clues.append(
                [
                    1.0,
                    opening[0],
                    closing[-1],
                    min(opening[0], closing[-1]),
                    sum(within) / len(within),
                    min(within),
                    max([0.0, *opening[1:]]),  # Another opens inside it.
                    max([0.0, *closing[:-1]]),
                    around[first],  # The word before it is inside an entity too.
                    around[last + 2],
                    np.log(len(within)),
                    is_name,
                    bool(names and goes_on & {first, last + 1}),  # It cuts a tagged name.
                ]
            )
    return spans, np.array(clues).reshape(-1, CLUES)


def tagged_names(tags: np.ndarray) -> set[tuple[int, int]]:
    """The tagger reads a layer below its own, so a word of a name may seem to start another."""
    names: list[list[int]] = []
    for word, (starts, goes_on) in enumerate(tags.tolist() if tags.size else ()):
        follows = bool(names) and names[-1][1] == word - 1
        if follows and starts + goes_on > _LEAST_TAG and 3 * goes_on > starts:
            names[-1][1] = word
        elif starts + goes_on > 0.5:
            names.append([word, word])
    return {(first, last) for first, last in names}


def chosen(
    spans: Sequence[WordSpan],
    span_chances: Iterable[float],
    threshold: float,
    nestings: Collection[tuple[str, str]],
) -> list[tuple[float, WordSpan]]:
    """Takes the likeliest first. A span overlaps another only by nesting as taught ones do."""

    def can_stand_together(one: WordSpan, other: WordSpan, chance: float) -> bool:
        if one.last < other.first or other.last < one.first:
            return True
        outer, inner = (one, other) if one.holds(other) else (other, one)
        nests = outer.holds(inner) and (outer.type, inner.type) in nestings
        return nests and chance >= _LEAST_CHANCE_TO_NEST

    likely = [pair for pair in zip(span_chances, spans, strict=True) if pair[0] >= threshold]
    kept: list[tuple[float, WordSpan]] = []
    for chance, span in sorted(likely, reverse=True):
        if all(can_stand_together(span, other, chance) for _, other in kept):
            kept.append((chance, span))
    return kept
