"""Fitting the entity recognizer. A type learns only from the sentences that were checked for it."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from cl_jax.learner.fitting import curve
from cl_jax.learner.fitting.threshold import Tried
from cl_jax.learner.kinds.documents import quadratic
from cl_jax.learner.kinds.documents.quadratic import FEWEST_UNSEEN, TRAINED, Problem
from cl_jax.learner.storage.facts import Fact
from cl_jax.learner.storage.table import Table
from cl_jax.runtime.documents import recognizer
from cl_jax.runtime.documents.passes import Part
from cl_jax.runtime.documents.recognizer import FIRST, INSIDE, LAST, Recognizer
from cl_jax.runtime.documents.words import WordSpan
from cl_jax.runtime.vectors import logistic

WORD_STATES = "word_states"
_PENALTY = 0.05
# Where the weights of `recognizer.candidates`' clues start, and how far they may usually stray.
_USUAL_WEIGHTS = -4.0, 0.0, 0.0, 4.0, 5.0, 0.0, -2.0, -1.5, -4.0, -3.5, 0.5, 0.0, -4.0
_SPREAD = np.full(recognizer.CLUES, 2.2)
_THRESHOLDS = np.array([0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4])
_SPARE_WORDS = 4
_LONGEST_ENTITY = 48
# The first stage takes time by the cube of its words, so a type's has about so many. It also has
# the first so many sentences with that type, lest a rare type be lost.
_SAMPLED_WORDS = 4000
_SAMPLED_SENTENCES = 20
_MOST_WORDS = 200_000


class _Sentence(NamedTuple):
    digest: bytes
    entities: frozenset[WordSpan]
    checked: frozenset[str]
    states: np.ndarray
    is_trained: bool


def fit(table: Table, width: int, earlier: Recognizer | None) -> Recognizer | None:
    """Gives None if no sentence has an entity. An `earlier` one's first stage may serve again."""
    types = tuple(table.entity_counts)
    if not types:
        return None
    rows = ((d, table[d]) for d in table.having(WORD_STATES, table))
    sentences = [
        _Sentence(
            digest,
            cast(frozenset[WordSpan], row.verdict.has),
            row.verdict.checked,
            row.arrays[WORD_STATES],
            TRAINED in row.arrays,
        )
        for digest, row in rows
    ]
    sentences.sort(key=lambda sentence: sentence.is_trained)
    sample, every = (_first(sentences, types, words) for words in (_SAMPLED_WORDS, _MOST_WORDS))
    listed = [(s.digest, sorted(s.entities), sorted(s.checked)) for s in sample]
    checksum = quadratic.checksum(repr((types, listed)).encode())
    if earlier and earlier.sample == checksum:
        fitted = dataclasses.replace(earlier, scorer=quadratic.only_first_stage(earlier.scorer))
    else:
        fitted = _first_stage(sample, types, width, checksum)
    if sum(len(s.checked) for s in every) > sum(len(s.checked) for s in sample):
        problem = _problem(every, types, *fitted.scorer[:2])
        scorer = quadratic.with_second_stage(fitted.scorer, problem)
        fitted = dataclasses.replace(fitted, scorer=scorer)
    return dataclasses.replace(fitted, longest=_longest(every), nestings=_nestings(every))


def _first(sentences: Sequence[_Sentence], types: Sequence[str], words: int) -> list[_Sentence]:
    """Takes each type's first sentences. Each counts as checked for the types that took it."""
    taken: dict[bytes, set[str]] = {}
    for kind in types:
        checked = [sentence for sentence in sentences if kind in sentence.checked]
        fitting = (np.cumsum([len(sentence.states) for sentence in checked]) <= words).sum()
        having = [s for s in checked if any(entity.type == kind for entity in s.entities)]
        for sentence in checked[:fitting] + having[:_SAMPLED_SENTENCES]:
            taken.setdefault(sentence.digest, set()).update(sentence.checked.intersection(types))
    return [s._replace(checked=frozenset(taken[s.digest])) for s in sentences if s.digest in taken]


def _problem(
    sentences: Sequence[_Sentence], types: Sequence[str], center: np.ndarray, scale: np.ndarray
) -> Problem:
    lengths = [len(sentence.states) for sentence in sentences]
    known = (word_targets(Fact(s.entities, s.checked), len(s.states), types) for s in sentences)
    targets, checked = map(np.concatenate, zip(*known, strict=True))
    rows = np.concatenate([recognizer.in_context(s.states, center, scale) for s in sentences])
    return Problem(rows, targets, checked, np.arange(len(sentences)).repeat(lengths))


def word_targets(fact: Fact, words: int, types: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Gives `[words, 3 * types]` twice: what each word of a sentence is, and what is checked."""
    targets = np.zeros((words, len(types), 3), bool)
    for first, last, kind in cast(frozenset[WordSpan], fact.has):
        of_type = targets[:, types.index(kind)]
        of_type[first : last + 1, INSIDE] = True
        of_type[first, FIRST] = True
        of_type[last, LAST] = True
    checked = np.array([kind in fact.checked for kind in types], bool).repeat(3)
    return targets.reshape(words, -1), np.tile(checked, (words, 1))


def _first_stage(
    sentences: Sequence[_Sentence], types: tuple[str, ...], width: int, checksum: str
) -> Recognizer:
    states = np.concatenate([sentence.states[:, :width] for sentence in sentences])
    standardized_by = quadratic.standardizer(states, [Part(width, 1.0)])
    problem = _problem(sentences, types, *standardized_by)
    offsets = problem.targets.sum(axis=0) / np.maximum(problem.checked.sum(axis=0), 1)
    scorer, held_out = quadratic.first_stage(problem, standardized_by, offsets, _PENALTY)

    longest, nestings = _longest(sentences), _nestings(sentences)
    by_sentence = np.split(held_out, np.cumsum([len(s.states) for s in sentences])[:-1])
    named = _types_of_names(sentences, types, width)
    # Those that the encoder has not trained on come first.
    unseen = sentences[: sum(not sentence.is_trained for sentence in sentences)]
    if sum(len(sentence.entities) for sentence in unseen) < FEWEST_UNSEEN:
        unseen = sentences
    tried = [
        recognizer.candidates(scores, sentence.states[:, width:], types, longest, named)
        for sentence, scores in zip(unseen, by_sentence, strict=False)
    ]
    both = list(zip(unseen, tried, strict=True))
    truths = np.array([span in s.entities for s, (spans, _) in both for span in spans], bool)
    clue_weights = curve.fit(np.concatenate([c for _, c in tried]), truths, _USUAL_WEIGHTS, _SPREAD)

    found = [
        (chance, span in sentence.entities)
        for sentence, (spans, clues) in both
        for chance, span in recognizer.chosen(spans, logistic(clues @ clue_weights), 0.1, nestings)
    ]
    chances, is_right = np.array(found).reshape(-1, 2).T
    answers = Tried(chances, is_right > 0, wanted=sum(len(s.entities) for s in unseen))
    # Held-out sentences repeat taught names, so they score higher than new names will.
    threshold = float(answers.nearly_best(0.995, _THRESHOLDS).min())
    return Recognizer(
        types,
        scorer,
        clue_weights,
        threshold,
        longest,
        nestings,
        checksum,
        round(answers.best_f1(), 2),
        named,
    )


def _types_of_names(sentences: Sequence[_Sentence], types: Sequence[str], width: int) -> list[str]:
    """Lists the types whose entities are mostly the very names that the encoder's tagger finds."""
    is_name = collections.defaultdict(list)
    for sentence in sentences:
        names = recognizer.tagged_names(sentence.states[:, width:])
        for entity in sentence.entities:
            is_name[entity.type].append(entity[:2] in names)
    return [kind for kind in types if 2 * sum(is_name[kind]) > len(is_name[kind])]


def _longest(sentences: Sequence[_Sentence]) -> int:
    sizes = (e.last - e.first + 1 for sentence in sentences for e in sentence.entities)
    return min(max(sizes) + _SPARE_WORDS, _LONGEST_ENTITY)


def _nestings(sentences: Sequence[_Sentence]) -> frozenset[tuple[str, str]]:
    return frozenset(
        (outer.type, inner.type)
        for sentence in sentences
        for outer, inner in itertools.permutations(sentence.entities, 2)
        if outer.holds(inner)
    )
