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
_AT_ONCE, _ANCHORS = 512, 1000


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
    points = unit(geometry.place(others.features))
    scores = (cosines := points @ geometry.prototypes.T) * geometry.gains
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
    evidence, opposed = (
        Evidence(both.features, both.gaps, both.contexts),
        (against & fits)[:_ANCHORS].T,
    )
    fitted, margins = gates.fit(evidence, sides, points[:_ANCHORS].astype(np.float32), opposed)

    def trials(*given: np.ndarray) -> np.ndarray:
        """From rows of the evidence, a class for each, their familiarities and their cosines."""
        at, columns, familiar, near = (own[fitted.active[given[1]]] for own in given)
        found, leads = np.zeros((2, len(at)))
        for some in np.array_split(np.arange(len(at)), len(at) // _AT_ONCE + 1):
            features, gaps, contexts = (own[at[some]] for own in evidence)
            found[some] = fitted.margins(features, gaps, columns[some])
            apart = contexts[:, None] != others.contexts[:_ANCHORS]
            leads[some] = fitted.leads(
                unit(geometry.place(features)), columns[some], near[some], apart
            )
        own = [margins[c].get(n, m) for n, c, m in zip(at, columns, found, strict=True)]
        return np.column_stack([own, familiar, leads])

    best = np.where(fits, scores, -np.inf).argmax(axis=1)
    counted = np.flatnonzero((against & fits)[np.arange(len(best)), best])
    familiar, near = familiarity(others.features[counted]), cosines[counted, best[counted]]
    refused = trials(first + counted, best[counted], familiar, near)
    known = strangers = np.zeros((0, 3))
    if held_out:
        (tried, found), columns = held_out, {label: n for n, label in enumerate(ids)}
        keys = [list(zip(own.listed(), own.rows.labels, strict=True)) for own in (sample, tried)]
        places = {key: number for number, key in enumerate(keys[0])}
        at, gold = np.array([(places[key], columns[key[1]]) for key in keys[1]]).T
        known = trials(at, gold, found.familiarity, found.cosines[:, 0])
        if len(ids) > 1 and not header.joins.ends:  # Types would keep most of them out.
            strangers = trials(at, found.mistaken, found.as_stranger, found.cosines[:, 1])
    pairs = header.kind == "relation"
    return calibration.fit_gate(header.calibration, known, refused, strangers, share, pairs), fitted


def _against(rows: list[NoneRow], ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """`[rows, classes]`: whether a row counts as none of a class."""
    scopes = {scope: np.isin(ids, list(scope)) for scope in {row.scope for row in rows}}
    best = scores.max(axis=1, keepdims=True)
    unlike = scores < np.minimum(_RESEMBLES * best, best)
    general = np.array([row.general for row in rows])[:, None]
    return np.array([scopes[row.scope] for row in rows]) | (general & unlike)
