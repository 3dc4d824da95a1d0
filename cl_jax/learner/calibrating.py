"""Fitting a version's calibration on taught rows, scored as if they had not been taught."""

import dataclasses
import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cl_jax._util.errors import UserError
from cl_jax.core.arrays import class_means, rank_in_class, unit
from cl_jax.heads import calibration
from cl_jax.heads.discriminant import Discriminant
from cl_jax.heads.familiarity import Familiarity, Trials, gold_and_rivals
from cl_jax.heads.gates import Gates
from cl_jax.heads.whitening import Geometry
from cl_jax.learner import gating
from cl_jax.learner.encoder import LoadedEncoder
from cl_jax.learner.nones import Nones
from cl_jax.learner.predictor import geometry_of, has_own_rule
from cl_jax.learner.snapshot import Header, Sample
from cl_jax.method import Prototypes, State

_FOLDS, _FEWEST_ROWS = 5, 6
_UNRELATED_SHARE = 0.8
_SCORES_AT_ONCE = 4_000_000


class _Fold(NamedTuple):
    """Some rows of the sample, and a head that does not count them.

    Attributes:
      state: the state to score with, unless the geometry's scores are the method's.
      caps: the most that each row's cosine to its own class may be.
    """

    sample: Sample
    geometry: Geometry
    state: State | None = None
    caps: np.ndarray | None = None


def calibrate(
    encoder: LoadedEncoder, header: Header, state: State, sample: Sample, nones: Nones
) -> tuple[calibration.Calibration, Gates | None]:
    # In order of name, so that rounding ignores the order of teaching.
    ids = np.array(list(header.ids().values()))
    if not _is_geometric(encoder, state):
        scores = encoder.trainer.encoder.scores_of(state, sample.features[:1])
        if not np.isfinite(scores[:, ids]).all():
            raise UserError("The method gives no finite score to a class that it was taught.")
    share, held_out = none_share(header, bool(nones.rows)), _held_out(encoder, state, sample, ids)
    fitted = calibration.fit(held_out[1], share) if held_out else calibration.Calibration()
    if not len(nones.sample.digests):
        return fitted, None
    header = header.model_copy(update={"calibration": fitted})
    familiarity = Familiarity.of(geometry_of(encoder.method, state), ids)
    return gating.fit(header, familiarity, sample, (nones.rows, nones.sample), held_out, share)


def none_share(header: Header, has_none_rows: bool) -> float:
    """Whoever teaches pairs without a relation means to ask about pairs of which most have none."""
    most = has_none_rows and header.kind == "relation"
    return header.none_share or (_UNRELATED_SHARE if most else calibration.UNKNOWN_SHARE)


def _held_out(
    encoder: LoadedEncoder, state: State, sample: Sample, ids: np.ndarray
) -> tuple[Sample, Trials] | None:
    # A class of one row has none to hold out, and a few rows cannot speak for the rest.
    counts = np.bincount(sample.rows.labels)
    if 2 * (counts > 1).sum() < len(ids) or counts[counts > 1].sum() < _FEWEST_ROWS:
        return None
    rows, parts = [], list[Trials]()
    for fold in _folds(encoder, state, sample):
        rows.append(dataclasses.replace(fold.sample, features=fold.sample.features[:, :0]))
        parts += _trials(encoder, fold, ids)
    if not parts:
        return None
    trials = Trials(*map(np.concatenate, zip(*parts, strict=True)))
    return functools.reduce(operator.add, rows), trials


def _is_geometric(encoder: LoadedEncoder, state: State) -> bool:
    """Whether the method's scores are the cosines of `geometry_of`."""
    head = state.head
    cosines = type(head) is Discriminant or (type(head) is Prototypes and head.metric == "cosine")
    return cosines and not has_own_rule(encoder.method)


def _folds(encoder: LoadedEncoder, state: State, sample: Sample) -> Iterator[_Fold]:
    """Cross-validation, if rows can leave the head."""
    head, geometric = state.head, _is_geometric(encoder, state)
    counts = head.counts if isinstance(head, Discriminant) else np.bincount(sample.rows.labels)
    sample = sample[counts[sample.rows.labels] > 1]
    if not head.accumulates:
        geometry = geometry_of(encoder.method, state)
        yield _Fold(sample, geometry, None if geometric else state, _caps(sample))
        return
    numbers = _ranks(sample) % _FOLDS
    parts = [sample[numbers == number] for number in np.unique(numbers)]
    if isinstance(head, Discriminant) and geometric:
        leaving = [(part.features, part.rows.labels) for part in parts]
        yield from map(_Fold, parts, head.without(leaving, exact=not encoder.trains))
        return
    for part in parts:
        left = state.with_head(head.remove(part.features, part.rows.labels))
        yield _Fold(part, geometry_of(encoder.method, left), left)


def _ranks(sample: Sample) -> np.ndarray:
    """Each row's place in its class. Pairs of one sentence share it, if there are others."""
    labels = sample.rows.labels
    keys = np.column_stack([labels, sample.contexts])
    _, firsts, sentence = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    order, ranks = np.argsort(firsts), np.empty(len(firsts), int)
    ranks[order] = rank_in_class(labels[firsts[order]])
    several = np.bincount(labels[firsts])[labels] > 1
    return np.where(several, ranks[sentence.ravel()], rank_in_class(labels))


def _caps(sample: Sample) -> np.ndarray:
    """Each row's cosine to the mean of its class's other rows.

    The encoder has seen these rows, so only a row's part in its prototype can be undone.
    """
    features, labels = unit(sample.features), sample.rows.labels
    _, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    others = (class_means(features, labels) * counts[:, None])[index] - features
    return (features * unit(others)).sum(axis=1)


def _trials(encoder: LoadedEncoder, fold: _Fold, ids: np.ndarray) -> Iterator[Trials]:
    """A few rows at a time, since all rows' scores for all classes may not fit the memory."""
    familiarity, size = Familiarity.of(fold.geometry, ids), _SCORES_AT_ONCE // len(ids)
    columns = np.zeros(ids.max() + 1, int)
    columns[ids] = range(len(ids))
    for start in range(0, len(fold.sample.features), size):
        some = slice(start, start + size)
        features, gold = fold.sample.features[some], columns[fold.sample.rows.labels[some]]
        trials = familiarity.trials(features, gold, None if fold.caps is None else fold.caps[some])
        if fold.state is not None:
            scores = encoder.trainer.encoder.scores_of(fold.state, features)[:, ids]
            trials = Trials(*gold_and_rivals(scores, gold), *trials[2:])
        yield trials
