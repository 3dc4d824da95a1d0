"""Scoring each row of a sample as if it had not been taught."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cl_jax._util import blas
from cl_jax.learner.kinds.one_label import familiarity
from cl_jax.learner.kinds.one_label.familiarity import Trials
from cl_jax.learner.kinds.one_label.heads import FittedHead, Fold
from cl_jax.learner.kinds.one_label.sampling import Sample

_FEWEST_ROWS = 6
_FEW_CLASSES = 500
_SCORES_AT_ONCE = 4_000_000


class HeldOut(NamedTuple):
    """Some rows of a version's sample, by their places in it, and their trials."""

    places: np.ndarray
    trials: Trials


def held_out(head: FittedHead, sample: Sample) -> HeldOut | None:
    # A class of one row has none to hold out, and a few rows cannot speak for the rest.
    counts = np.bincount(sample.columns, minlength=len(head.ids))
    if 2 * (counts > 1).sum() < len(counts) or counts[counts > 1].sum() < _FEWEST_ROWS:
        return None
    counts = counts if head.counts is None else head.counts
    places = []
    parts: list[Trials] = []
    with blas.one_thread() if len(counts) <= _FEW_CLASSES else contextlib.nullcontext():
        for fold in head.folds(sample, np.flatnonzero(counts[sample.columns] > 1)):
            places.append(fold.places)
            parts += _trials(sample, head.ids, fold)
    return HeldOut(np.concatenate(places), Trials(*map(np.concatenate, zip(*parts, strict=True))))


def _trials(sample: Sample, ids: np.ndarray, fold: Fold) -> Iterator[Trials]:
    """Takes a few rows at a time, since all rows' scores for all classes may not fit the memory."""
    space = familiarity.of_classes(fold.space, ids)
    size = _SCORES_AT_ONCE // len(ids)
    for start in range(0, len(fold.places), size):
        part = slice(start, start + size)
        features, gold = sample.features[fold.places[part]], sample.columns[fold.places[part]]
        caps = None if fold.caps is None else fold.caps[part]
        trials = familiarity.trials(space, features, gold, caps)
        yield trials.with_scores(fold.scores(features), gold) if fold.scores else trials
