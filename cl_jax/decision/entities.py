"""Fitting the entity finder. A type learns only from the sentences that were checked for it."""

import itertools
from collections.abc import Sequence

import numpy as np

from cl_jax.decision import kernel_ridge
from cl_jax.runtime.one_pass import finder
from cl_jax.runtime.one_pass.finder import FIRST, INSIDE, LAST, TaughtFinder, WordSpan
from cl_jax.runtime.one_pass.passes import Part
from cl_jax.storage.sentences import TaughtSentence

_RIDGE = 0.05
# Where the weights of `finder.candidates`' clues start, and how hard they are pulled there.
_USUAL_WEIGHTS = np.array([-4.0, 0.0, 0.0, 4.0, 5.0, 0.0, -2.0, -1.5, -4.0, -3.5, 0.5])
_PULL = np.full(finder.CLUES, 0.2)
_THRESHOLDS = 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4
_SPARE_WORDS = 4
_MOST_WORDS = 48

_Candidates = tuple[list[WordSpan], np.ndarray]


def fit(sentences: Sequence[TaughtSentence]) -> TaughtFinder | None:
    """Gives None if the sentences have no entity."""
    entities = [entity for sentence in sentences for entity in sentence.entities]
    if not entities:
        return None
    types = tuple(sorted({entity.type for entity in entities}))
    states = np.concatenate([sentence.states for sentence in sentences])
    lengths = np.array([len(sentence.states) for sentence in sentences], np.int32)
    center, scale = kernel_ridge.standardizer(states, [Part(states.shape[1], 1.0)])
    rows = np.concatenate([finder.in_context(s.states, center, scale) for s in sentences])
    targets = np.concatenate([_targets(sentence, types) for sentence in sentences])
    checked = np.array([[kind in sentence.checked for kind in types] for sentence in sentences])
    ridge = kernel_ridge.fit(
        rows,
        targets.reshape(len(rows), -1),
        checked.repeat(lengths, axis=0).repeat(3, axis=1),
        np.arange(len(sentences)).repeat(lengths),
        _RIDGE,
    )

    longest = min(max(e.last - e.first + 1 for e in entities) + _SPARE_WORDS, _MOST_WORDS)
    held_out = np.split(ridge.held_out.reshape(targets.shape), lengths.cumsum()[:-1])
    tried = [finder.candidates(scores, types, longest) for scores in held_out]
    clue_weights = _clue_weights(sentences, tried)
    nestings = frozenset(
        (outer.type, inner.type)
        for sentence in sentences
        for outer, inner in itertools.permutations(sentence.entities, 2)
        if outer.holds(inner)
    )
    return TaughtFinder(
        types=types,
        states=states,
        lengths=lengths,
        center=center,
        scale=scale,
        coefficients=ridge.coefficients.reshape(targets.shape),
        offsets=ridge.offsets.reshape(len(types), 3),
        clue_weights=clue_weights,
        threshold=_threshold(sentences, tried, clue_weights, nestings),
        longest=longest,
        nestings=nestings,
    )


def _targets(sentence: TaughtSentence, types: Sequence[str]) -> np.ndarray:
    targets = np.zeros((len(sentence.states), len(types), 3), bool)
    for first, last, kind in sentence.entities:
        of_type = targets[:, types.index(kind)]
        of_type[first : last + 1, INSIDE] = True
        of_type[first, FIRST] = True
        of_type[last, LAST] = True
    return targets


def _clue_weights(sentences: Sequence[TaughtSentence], tried: Sequence[_Candidates]) -> np.ndarray:
    both = zip(sentences, tried, strict=True)
    truths = np.array(
        [span in sentence.entities for sentence, (spans, _) in both for span in spans]
    )
    clues = np.concatenate([clues for _, clues in tried])
    return kernel_ridge.logistic(clues, truths, np.ones(len(truths)), _USUAL_WEIGHTS, _PULL)


def _threshold(
    sentences: Sequence[TaughtSentence],
    tried: Sequence[_Candidates],
    clue_weights: np.ndarray,
    nestings: frozenset[tuple[str, str]],
) -> float:
    """Takes the lowest with nearly the best F1.

    Held-out sentences repeat taught names, so they score higher than new names will.
    """
    taught = sum(len(sentence.entities) for sentence in sentences)

    def f1(threshold: float) -> float:
        hits = 0
        given = 0
        for sentence, (spans, clues) in zip(sentences, tried, strict=True):
            found = finder.chosen(spans, finder.chances(clues, clue_weights), threshold, nestings)
            hits += len(sentence.entities.intersection(found))
            given += len(found)
        return 2 * hits / (given + taught)

    f1s = np.array(list(map(f1, _THRESHOLDS)))
    return float(np.array(_THRESHOLDS)[f1s >= 0.995 * f1s.max()].min())
