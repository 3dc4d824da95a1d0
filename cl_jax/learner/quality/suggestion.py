"""`suggest`: which unlabelled rows would teach the most.

The constants were chosen on Banking77's training rows.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.quality import topics
from cl_jax.runtime.answers import AnswerOptions
from cl_jax.runtime.errors import quote, warn
from cl_jax.runtime.records.labels import joined
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.vectors import unit

_GUESSES = 3
# Two rows whose features have this cosine say the same thing.
_SAME = 0.9
_ROWS_AT_ONCE = 1024
_STRANGER_BELOW = 0.05
# A row's worth is closeness · in_scope^0.2 · density³ · (1 - cosine to a chosen row)³.
_IN_SCOPE_POWER = 0.2
_DENSITY_POWER = 3.0
_CROWDING_POWER = 3.0
_CANDIDATES_A_CHOICE = 13
_NEIGHBOURS = 20
_ROWS_SHOWN = 3


class _Guesses(NamedTuple):
    """Each row's best classes and their probabilities, `[n, k]`; and that of any class, `[n]`.

    `closeness` is `[n]`, near 1 for a close call.
    """

    columns: np.ndarray
    probabilities: np.ndarray
    in_scope: np.ndarray
    closeness: np.ndarray


class Suggestion(NamedTuple):
    record: Record
    guesses: list[str]
    score: float


def suggest(pipeline: ModelPipeline, records: Sequence[Record], count: int) -> Iterator[Suggestion]:
    """Picks close calls that are like many other rows, but unlike each other."""
    features = pipeline.features(records)
    points = pipeline.rule.points(features)
    guesses = _guesses(pipeline, records, features)
    found = _topics(pipeline, features, points, guesses)
    for topic in found:
        _name(
            topic, records, [pipeline.labels[column] for column in guesses.columns[topic.rows, 0]]
        )

    # A row of each topic near the classes comes first, or its rows go on being misrouted.
    first = [int(topic.rows[0]) for topic in found if topic.is_near_classes][: count // 3]
    chosen = _most_worth(guesses, points, unit(features), first, count)
    answers = pipeline.answers([records[row] for row in chosen], AnswerOptions())
    for row, answer in zip(chosen, answers, strict=True):
        labels = [pipeline.labels[column] for column in guesses.columns[row]]
        if "labels" in answer:
            given = [scored["label"] for scored in answer["labels"]]
            labels = [joined(given), *(label for label in labels if label not in given)]
        yield Suggestion(records[row], labels, guesses.probabilities[row, 0])


def _guesses(pipeline: ModelPipeline, records: Sequence[Record], features: np.ndarray) -> _Guesses:
    parts = []
    for start in range(0, len(records), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        probabilities = pipeline.score(records[part], features[part])[1]
        columns = np.argsort(-probabilities, axis=1, kind="stable")[:, :_GUESSES]
        best = np.take_along_axis(probabilities, columns, axis=1)
        closeness = pipeline.rule.doubts(probabilities)
        parts.append(_Guesses(columns, best, probabilities.sum(axis=1).clip(max=1), closeness))
    return _Guesses(*map(np.concatenate, zip(*parts, strict=True)))


def _topics(
    pipeline: ModelPipeline, features: np.ndarray, points: np.ndarray, guesses: _Guesses
) -> list[topics.Topic]:
    is_calibrated = pipeline.rule.held_out_rows > 0
    near = topics.near_classes(points, guesses.probabilities[:, 0]) if is_calibrated else []
    is_stranger = guesses.in_scope < _STRANGER_BELOW
    for topic in near:
        is_stranger[topic.rows] = False
    return [*near, *topics.among_strangers(features, np.flatnonzero(is_stranger))]


def _name(topic: topics.Topic, records: Sequence[Record], best_labels: list[str]) -> None:
    texts = ", ".join(quote(records[row].text) for row in topic.rows[:_ROWS_SHOWN])
    how = "that fit no taught one"
    if topic.is_near_classes:
        nearest = max(sorted(set(best_labels)), key=best_labels.count)
        how = f"that are more like each other than like {nearest!r} or any taught one"
    warn(f"A possible new class, of {len(topic.rows)} rows {how}: {texts}.")


def _most_worth(
    guesses: _Guesses, points: np.ndarray, directions: np.ndarray, first: Sequence[int], count: int
) -> list[int]:
    """Strangers come late, and so does a row that says the same as a chosen one."""
    worth = guesses.closeness * guesses.in_scope**_IN_SCOPE_POWER
    worth = worth * np.where(guesses.in_scope < _STRANGER_BELOW, 1e-6, 1) + 1e-12
    pool = np.argsort(-worth, kind="stable")[: max(_CANDIDATES_A_CHOICE * count, _ROWS_AT_ONCE)]
    pool = np.array(list(dict.fromkeys([*first, *pool.tolist()])))
    candidates = points[pool]
    worth = worth[pool] * _density(candidates, points) ** _DENSITY_POWER
    to_chosen = np.zeros(len(pool))
    chosen = []
    for number in range(min(count, len(pool))):
        best = int((worth * (1.001 - to_chosen) ** _CROWDING_POWER).argmax())
        place = number if number < len(first) else best
        chosen.append(int(pool[place]))
        to_chosen = np.maximum(to_chosen, candidates @ candidates[place]).clip(max=1)
        worth[directions[pool] @ directions[pool[place]] > _SAME] *= 1e-6
        worth[place] = -1
    return chosen


def _density(candidates: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Gives each candidate's mean cosine to its nearest other points."""
    count = min(_NEIGHBOURS + 1, len(points))  # One of them is the candidate itself.
    parts = np.array_split(candidates, math.ceil(len(candidates) / 64))
    sums = [np.partition(part @ points.T, -count)[:, -count:].sum(axis=1) for part in parts]
    return ((np.concatenate(sums) - 1) / max(count - 1, 1)).clip(0.01)
