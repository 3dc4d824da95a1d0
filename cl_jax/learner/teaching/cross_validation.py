"""Fitting a version's decision on its sample, with each row scored as if it had not been taught."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cl_jax.core.arrays import class_means, rank_in_class, unit
from cl_jax.decision import calibration, familiarity, out_of_scope
from cl_jax.decision.familiarity import Trials
from cl_jax.decision.out_of_scope import HeldOut
from cl_jax.heads.scorer import Geometry
from cl_jax.learner.loading.encoder import LoadedEncoder
from cl_jax.method import State
from cl_jax.runtime.decision import Decision
from cl_jax.runtime.errors import UserError
from cl_jax.storage.sample import Sample
from cl_jax.storage.version import Version

_FOLDS = 5
_FEWEST_ROWS = 6
_SCORES_AT_ONCE = 4_000_000


class _Fold(NamedTuple):
    """Some places in the sample, and a head that does not count their rows.

    Attributes:
      state: the state to score with, unless the geometry's scores are the method's.
      caps: the most that each row's cosine to its class may be.
    """

    places: np.ndarray
    geometry: Geometry
    state: State | None = None
    caps: np.ndarray | None = None


def fit_decision(encoder: LoadedEncoder, version: Version, state: State) -> Decision:
    sample = version.taught.sample
    assert sample is not None
    # In order of name, so that rounding ignores the order of teaching.
    ids = np.array(list(version.classes.ids().values()))
    if not encoder.scores_by_geometry(state):
        scores = encoder.trainer.encoder.scores_of(state, sample.features[:1])
        if not np.isfinite(scores[:, ids]).all():
            raise UserError("The method gives no finite score to a class that it was taught.")
    held_out = _held_out(encoder, version, state, sample)
    decision = Decision()
    if held_out:
        decision = calibration.fit(held_out.trials, version.out_of_scope_share)
    if not version.out_of_scope.sample:
        return decision
    space = familiarity.of_classes(encoder.geometry(state), ids)
    return out_of_scope.fit(decision, version, space, held_out)


def _held_out(
    encoder: LoadedEncoder, version: Version, state: State, sample: Sample
) -> HeldOut | None:
    # A class of one row has none to hold out, and a few rows cannot speak for the rest.
    counts = np.bincount(sample.labels, minlength=version.classes.ids_issued)
    if 2 * (counts > 1).sum() < len(version.classes) or counts[counts > 1].sum() < _FEWEST_ROWS:
        return None
    if state.head.accumulates:  # It also counts the rows that are not in the sample.
        counts = np.bincount([label for _, label in version.taught.labelled])
    places = []
    parts: list[Trials] = []
    for fold in _folds(encoder, state, sample, np.flatnonzero(counts[sample.labels] > 1)):
        places.append(fold.places)
        parts += _trials(encoder, version, sample, fold)
    return HeldOut(np.concatenate(places), Trials(*map(np.concatenate, zip(*parts, strict=True))))


def _folds(
    encoder: LoadedEncoder, state: State, sample: Sample, places: np.ndarray
) -> Iterator[_Fold]:
    head = state.head
    by_geometry = encoder.scores_by_geometry(state)
    if not head.accumulates:  # No row can leave it.
        caps = _cosines_to_other_rows(sample[places])
        yield _Fold(places, encoder.geometry(state), None if by_geometry else state, caps)
        return
    fold_numbers = _ranks(sample.labels[places], sample.sentences[places]) % _FOLDS
    parts = [places[fold_numbers == number] for number in np.unique(fold_numbers)]
    leaving = [(sample.features[part], sample.labels[part]) for part in parts]
    geometries = head.geometries_without(leaving, exact=not encoder.trains) if by_geometry else None
    if geometries is not None:
        yield from map(_Fold, parts, geometries)
        return
    for part, rows in zip(parts, leaving, strict=True):
        without = state.with_head(head.remove(*rows))
        yield _Fold(part, encoder.geometry(without), without)


def _ranks(labels: np.ndarray, sentences: np.ndarray) -> np.ndarray:
    """Gives each row's place in its class. Pairs of one sentence share it, if there are others."""
    keys = np.column_stack([labels, sentences])
    _, first_rows, group_of_row = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    by_first_row = np.argsort(first_rows)
    rank_of_group = np.empty(len(first_rows), int)
    rank_of_group[by_first_row] = rank_in_class(labels[first_rows[by_first_row]])
    has_several_sentences = np.bincount(labels[first_rows])[labels] > 1
    return np.where(
        has_several_sentences, rank_of_group[group_of_row.ravel()], rank_in_class(labels)
    )


def _cosines_to_other_rows(sample: Sample) -> np.ndarray:
    """Gives each row's cosine to the mean of its class's other rows.

    The encoder has seen these rows, so only a row's part in its prototype can be undone.
    """
    features = unit(sample.features)
    _, class_of_row, counts = np.unique(sample.labels, return_inverse=True, return_counts=True)
    sums = class_means(features, sample.labels) * counts[:, None]
    return (features * unit(sums[class_of_row] - features)).sum(axis=1)


def _trials(
    encoder: LoadedEncoder, version: Version, sample: Sample, fold: _Fold
) -> Iterator[Trials]:
    """Takes a few rows at a time, since all rows' scores for all classes may not fit the memory."""
    ids = np.array(list(version.classes.ids().values()))
    space = familiarity.of_classes(fold.geometry, ids)
    columns = version.classes.columns()
    size = _SCORES_AT_ONCE // len(ids)
    for start in range(0, len(fold.places), size):
        part = slice(start, start + size)
        features = sample.features[fold.places[part]]
        gold = columns[sample.labels[fold.places[part]]]
        caps = None if fold.caps is None else fold.caps[part]
        trials = familiarity.trials(space, features, gold, caps)
        if fold.state is not None:
            scores = encoder.trainer.encoder.scores_of(fold.state, features)
            trials = trials.with_scores(scores[:, ids], gold)
        yield trials
