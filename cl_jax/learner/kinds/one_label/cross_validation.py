"""Fitting the rule on a sample, with each row scored as if it had not been taught."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cl_jax._util import blas
from cl_jax.core.arrays import class_means, rank_in_class, unit
from cl_jax.learner.kinds.one_label import (
    calibration,
    familiarity,
    of_texts,
    out_of_scope,
    sampling,
    scoring,
)
from cl_jax.learner.kinds.one_label.familiarity import Trials
from cl_jax.learner.kinds.one_label.out_of_scope import HeldOut
from cl_jax.learner.kinds.one_label.sampling import Sample
from cl_jax.learner.loading.encoder import LoadedEncoder
from cl_jax.learner.storage.version import Version
from cl_jax.method import State
from cl_jax.models.heads.discriminant import Discriminant
from cl_jax.models.heads.scorer import Geometry
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.rules import OneLabelRule
from cl_jax.runtime.rules.rule import Expected

_FOLDS = 5
_FEWEST_ROWS = 6
_FEW_CLASSES = 500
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


def fit(version: Version, encoder: LoadedEncoder, state: State) -> OneLabelRule:
    sample = sampling.members(version, encoder.model.width)
    # In order of name, so that rounding ignores the order of teaching.
    ids = np.array(list(version.classes.ids().values()))
    if not scoring.is_by_geometry(encoder.method, state):
        scores = encoder.trainer.encoder.scores_of(state, sample.features[:1])
        if not np.isfinite(scores[:, ids]).all():
            raise UserError("The method gives no finite score to a class that it was taught.")
    with blas.one_thread() if len(ids) <= _FEW_CLASSES else contextlib.nullcontext():
        held_out = _held_out(encoder, version, state, sample, ids)
    rule = OneLabelRule()
    if held_out:
        tried, is_text = sample.at(held_out.places), not version.settings.pairs
        if is_text and isinstance(state.head, Discriminant):
            rule, trials = of_texts.fit(version, tried, held_out.trials)
            held_out = held_out._replace(trials=trials)
            rule = rule.replace(
                nearness=of_texts.nearness(sample, len(ids), state.head.lower_width)
            )
        share = version.out_of_scope_share
        weights = of_texts.balancing(tried.columns) if is_text else None
        rule = calibration.fit(held_out.trials, share, rule, may_multiply=is_text, weights=weights)
        rule = rule.replace(expected=_expected(held_out.trials, tried.columns, len(ids)))
    others = sampling.negatives(version, encoder.model.width)
    if not others.digests:
        return rule
    space = familiarity.of_classes(scoring.geometry(encoder.method, state), ids)
    return out_of_scope.fit(rule, version, space, (sample, others), held_out)


def _expected(trials: Trials, columns: np.ndarray, classes: int) -> Expected:
    is_right = trials.gold_score > trials.rival_scores[:, -1]
    right, tried = (np.bincount(columns, weights, classes) for weights in (is_right, None))
    return Expected.of("accuracy", right, tried)


def _held_out(
    encoder: LoadedEncoder, version: Version, state: State, sample: Sample, ids: np.ndarray
) -> HeldOut | None:
    # A class of one row has none to hold out, and a few rows cannot speak for the rest.
    counts = np.bincount(sample.columns, minlength=len(ids))
    if 2 * (counts > 1).sum() < len(ids) or counts[counts > 1].sum() < _FEWEST_ROWS:
        return None
    if state.head.accumulates:  # It also counts the rows that are not in the sample.
        counts = np.array(list(version.row_counts().values()))
    places = []
    parts: list[Trials] = []
    for fold in _folds(encoder, state, sample, ids, np.flatnonzero(counts[sample.columns] > 1)):
        places.append(fold.places)
        parts += _trials(encoder, sample, ids, fold)
    return HeldOut(np.concatenate(places), Trials(*map(np.concatenate, zip(*parts, strict=True))))


def _folds(
    encoder: LoadedEncoder, state: State, sample: Sample, ids: np.ndarray, places: np.ndarray
) -> Iterator[_Fold]:
    head, method = state.head, encoder.method
    by_geometry = scoring.is_by_geometry(method, state)
    if not head.accumulates:  # No row can leave it.
        caps = _cosines_to_other_rows(sample.features[places], sample.columns[places])
        yield _Fold(places, scoring.geometry(method, state), None if by_geometry else state, caps)
        return
    fold_numbers = _ranks(sample.columns[places], sample.contexts[places]) % _FOLDS
    parts = [places[fold_numbers == number] for number in np.unique(fold_numbers)]
    leaving = [(sample.features[part], ids[sample.columns[part]]) for part in parts]
    if by_geometry and isinstance(head, Discriminant):
        yield from map(_Fold, parts, head.geometries_without(leaving, exact=not encoder.trains))
        return
    for part, rows in zip(parts, leaving, strict=True):
        without = state.with_head(head.remove(*rows))
        yield _Fold(part, scoring.geometry(method, without), without)


def _ranks(labels: np.ndarray, contexts: np.ndarray) -> np.ndarray:
    """Gives each row's place in its class. Pairs of one sentence share it, if there are others."""
    keys = np.column_stack([labels, contexts])
    _, first_rows, group_of_row = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    by_first_row = np.argsort(first_rows)
    rank_of_group = np.empty(len(first_rows), int)
    rank_of_group[by_first_row] = rank_in_class(labels[first_rows[by_first_row]])
    has_several_sentences = np.bincount(labels[first_rows])[labels] > 1
    return np.where(
        has_several_sentences, rank_of_group[group_of_row.ravel()], rank_in_class(labels)
    )


def _cosines_to_other_rows(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Gives each row's cosine to the mean of its class's other rows.

    The encoder has seen these rows, so only a row's part in its prototype can be undone.
    """
    features = unit(features)
    _, class_of_row, counts = np.unique(labels, return_inverse=True, return_counts=True)
    sums = class_means(features, labels) * counts[:, None]
    return (features * unit(sums[class_of_row] - features)).sum(axis=1)


def _trials(
    encoder: LoadedEncoder, sample: Sample, ids: np.ndarray, fold: _Fold
) -> Iterator[Trials]:
    """Takes a few rows at a time, since all rows' scores for all classes may not fit the memory."""
    space = familiarity.of_classes(fold.geometry, ids)
    size = _SCORES_AT_ONCE // len(ids)
    for start in range(0, len(fold.places), size):
        part = slice(start, start + size)
        features, gold = sample.features[fold.places[part]], sample.columns[fold.places[part]]
        caps = None if fold.caps is None else fold.caps[part]
        trials = familiarity.trials(space, features, gold, caps)
        if fold.state is not None:
            scores = encoder.trainer.encoder.scores_of(fold.state, features)
            trials = trials.with_scores(scores[:, ids], gold)
        yield trials
