"""Fitting a version's gates, and their part of its calibration, on its rows of no class."""

from collections.abc import Mapping

import numpy as np

from cl_jax.core.arrays import unit
from cl_jax.heads import calibration, gates
from cl_jax.heads.calibration import Calibration
from cl_jax.heads.familiarity import Familiarity, Trials
from cl_jax.heads.gates import Evidence, Gates, Sides
from cl_jax.learner.snapshot import Header, NoneRow, Sample

# A row resembles a class whose score is at least this share of its best.
_RESEMBLES = 0.6
_AT_ONCE = 512


def fit(
    header: Header,
    familiarity: Familiarity,
    sample: Sample,
    nones: tuple[Mapping[bytes, NoneRow], Sample],
    held_out: tuple[Sample, Trials] | None,
    share: float,
) -> tuple[Calibration, Gates]:
    """`held_out` has rows of the `sample`, and their trials."""
    (listed, others), ids = nones, np.array(list(header.ids().values()))
    rows, first = [listed[key] for key in others.listed()], len(sample.digests)
    geometry = familiarity.geometry
    scores = unit(geometry.place(others.features)) @ geometry.prototypes.T * geometry.gains
    fits = header.joins.fits(list(header.ids()), (row.types for row in rows))
    against = _against(rows, ids, scores)
    sides = [
        Sides(
            np.flatnonzero(sample.rows.labels == label),
            first + np.flatnonzero(against[:, column] & fits[:, column]),
            first + np.flatnonzero(against[:, column] & ~fits[:, column]),
        )
        for column, label in enumerate(ids)
    ]
    both = sample + others
    fitted, margins = gates.fit(Evidence(both.features, both.gaps, both.contexts), sides)

    def trials(at: np.ndarray, columns: np.ndarray, familiar: np.ndarray) -> np.ndarray:
        at, columns, familiar = (x[fitted.active[columns]] for x in (at, columns, familiar))
        found = np.zeros(len(at))
        for some in np.array_split(np.arange(len(at)), len(at) // _AT_ONCE + 1):
            found[some] = fitted.margins(
                both.features[at[some]], both.gaps[at[some]], columns[some]
            )
        own = [margins[c].get(n, m) for n, c, m in zip(at, columns, found, strict=True)]
        return np.column_stack([own, familiar])

    best = np.where(fits, scores, -np.inf).argmax(axis=1)
    counted = np.flatnonzero((against & fits)[np.arange(len(best)), best])
    refused = trials(first + counted, best[counted], familiarity(others.features[counted]))
    known = strangers = np.zeros((0, 2))
    if held_out:
        (tried, found), columns = held_out, {label: n for n, label in enumerate(ids)}
        places = {
            key: n for n, key in enumerate(zip(sample.listed(), sample.rows.labels, strict=True))
        }
        at = np.array([places[key] for key in zip(tried.listed(), tried.rows.labels, strict=True)])
        known = trials(at, np.array([columns[c] for c in tried.rows.labels]), found.familiarity)
        if len(ids) > 1 and not header.joins.ends:  # Types would keep most of them out.
            strangers = trials(at, found.mistaken, found.as_stranger)
    return calibration.fit_gate(header.calibration, known, refused, strangers, share), fitted


def _against(rows: list[NoneRow], ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """`[rows, classes]`: whether a row counts as none of a class."""
    scopes = {scope: np.isin(ids, list(scope)) for scope in {row.scope for row in rows}}
    best = scores.max(axis=1, keepdims=True)
    unlike = scores < np.minimum(_RESEMBLES * best, best)
    general = np.array([row.general for row in rows])[:, None]
    return np.array([scopes[row.scope] for row in rows]) | (general & unlike)
