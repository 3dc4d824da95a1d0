"""Adding gates, their curve and their threshold to a decision, from taught out-of-scope rows."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from cl_jax.decision import gates
from cl_jax.decision.calibration import HIGHEST_THRESHOLD
from cl_jax.decision.familiarity import Trials
from cl_jax.decision.gates import Contrast, GateRows
from cl_jax.runtime.decision import Decision, Familiarity, GateCurve
from cl_jax.runtime.vectors import unit
from cl_jax.storage.sample import Sample
from cl_jax.storage.version import Version

# A row resembles a class whose score is at least this share of its best.
_RESEMBLING_SHARE = 0.6
_MOST_ANCHORS = 1000
_ROWS_AT_ONCE = 512
# So many out-of-scope rows weigh as much as all the taught rows that stand in for strangers.
_WORTH_OF_STRANGERS = 100
# How far each weight of the curve may usually stray from its start.
_PRIOR_SPREAD = GateCurve(margin=2.0, familiarity=5.0, lead=2.0, bias=5.0)
# These two were chosen on Banking77's training rows.
_LEAD_WEIGHT_FOR_TEXTS = 5.0
_HIGHEST_THRESHOLD_FOR_TEXTS = 0.35


class HeldOut(NamedTuple):
    """Some rows of a version's sample, by their places in it, and their trials."""

    places: np.ndarray
    trials: Trials


def fit(
    decision: Decision, version: Version, familiarity: Familiarity, held_out: HeldOut | None
) -> Decision:
    members, others = version.taught.sample, version.out_of_scope.sample
    assert members is not None and others is not None
    ids = np.array(list(version.classes.ids().values()))
    rows = [version.out_of_scope.rows[digest] for digest in others.digest_list()]
    placed = familiarity.place(others.features)
    cosines = unit(placed) @ familiarity.directions.T  # [out-of-scope rows, classes]
    scores = cosines * familiarity.gains
    fits = version.type_rules.fits(version.classes.names(), (row.types for row in rows))
    against = _counts_against(version, ids, scores)
    opposed = against & fits

    contrasts = [
        Contrast(
            members=np.flatnonzero(members.labels == label),
            negatives=len(members) + np.flatnonzero(opposed[:, column]),
            misfits=len(members) + np.flatnonzero(against[:, column] & ~fits[:, column]),
        )
        for column, label in enumerate(ids)
    ]
    anchors = unit(placed[:_MOST_ANCHORS]).astype(np.float32)
    fitted = _FittedGates(members, others, familiarity, contrasts, anchors, opposed)

    best = np.where(fits, scores, -np.inf).argmax(axis=1)
    counted = np.flatnonzero(opposed[np.arange(len(best)), best])
    best = best[counted]
    refused = fitted.inputs(
        len(members) + counted, best, familiarity.of(placed[counted]), cosines[counted, best]
    )
    known = strangers = np.zeros((0, 3))
    if held_out:
        places, trials = held_out
        gold = version.classes.columns()[members.labels[places]]
        known = fitted.inputs(places, gold, trials.familiarity, trials.gold_cosine)
        if len(ids) > 1 and not version.type_rules.joins:  # Types would keep most strangers out.
            strangers = fitted.inputs(
                places, trials.mistaken_for, trials.stranger_familiarity, trials.mistaken_cosine
            )
    decision = dataclasses.replace(decision, gates=fitted.gates)
    if not (len(known) and len(refused)):
        return dataclasses.replace(decision, fitted_threshold=HIGHEST_THRESHOLD)
    return _with_curve(decision, version, known, refused, strangers)


def _counts_against(version: Version, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Gives `[rows, classes]`: whether a sampled out-of-scope row is known not to be of a class."""
    assert version.out_of_scope.sample is not None
    rows = [version.out_of_scope.rows[d] for d in version.out_of_scope.sample.digest_list()]
    in_scope_of = {scope: np.isin(ids, list(scope)) for scope in {row.scope for row in rows}}
    was_checked = np.array([in_scope_of[row.scope] for row in rows])
    best = scores.max(axis=1, keepdims=True)
    is_unlike = scores < np.minimum(_RESEMBLING_SHARE * best, best)
    is_general = np.array([row.general for row in rows])[:, None]
    return was_checked | (is_general & is_unlike)


class _FittedGates:
    """Gates, with what is needed to try them on their own rows without flattering them."""

    def __init__(
        self,
        members: Sample,
        others: Sample,
        familiarity: Familiarity,
        contrasts: list[Contrast],
        anchors: np.ndarray,
        opposed: np.ndarray,
    ) -> None:
        both = members + others
        self._rows = GateRows(both.features, both.gaps, both.sentences)
        self._anchor_sentences = others.sentences[:_MOST_ANCHORS]
        self._familiarity = familiarity
        self.gates, self._held_out_margins = gates.fit(
            self._rows, contrasts, anchors, opposed[:_MOST_ANCHORS].T
        )

    def inputs(
        self, places: np.ndarray, classes: np.ndarray, familiarity: np.ndarray, cosines: np.ndarray
    ) -> np.ndarray:
        """Gives `[n, 3]` margins, familiarities and leads, for those whose class has a gate."""
        gated = self.gates.active[classes]
        places = places[gated]
        classes = classes[gated]
        margins, leads = np.zeros((2, len(places)))
        for part in np.array_split(np.arange(len(places)), len(places) // _ROWS_AT_ONCE + 1):
            features, gaps, sentences = (column[places[part]] for column in self._rows)
            margins[part] = self.gates.margins(features, gaps, classes[part])
            points = unit(self._familiarity.place(features))
            in_other_sentence = sentences[:, None] != self._anchor_sentences
            leads[part] = self.gates.leads(
                points, classes[part], cosines[gated][part], in_other_sentence
            )
        for row, (place, column) in enumerate(zip(places, classes, strict=True)):
            margins[row] = self._held_out_margins[column].get(place, margins[row])
        return np.column_stack([margins, familiarity[gated], leads])


def _with_curve(
    decision: Decision,
    version: Version,
    known: np.ndarray,
    refused: np.ndarray,
    strangers: np.ndarray,
) -> Decision:
    """Runs a logistic regression from the gates' inputs to being in scope.

    The three groups are weighted to the expected share of out-of-scope rows.
    """
    share = version.out_of_scope_share
    refused_part = len(refused) / (len(refused) + (_WORTH_OF_STRANGERS if len(strangers) else 0))
    group_weights = np.array([1 - share, share * refused_part, share * (1 - refused_part)])
    sizes = np.array([len(known), len(refused), len(strangers)])
    weights = np.repeat(group_weights / sizes.clip(1), sizes) * 2 * sizes[:2].min()
    inputs = np.column_stack([np.concatenate([known, refused, strangers]), np.ones(sizes.sum())])
    signs = np.repeat([1, -1, -1], sizes)
    start, bounds = _prior(decision, version.settings.pairs)

    def loss(curve: np.ndarray) -> float:
        prior = (((curve - start) / _PRIOR_SPREAD) ** 2).sum() / 2
        return prior - weights @ special.log_expit(signs * (inputs @ curve))

    curve = optimize.minimize(loss, start, bounds=bounds).x.round(2)
    # For calibrated scores the best threshold is half the best F1 (Lipton et al. 2014).
    threshold = _best_f1(inputs @ curve, signs > 0, weights) / 2
    if not version.settings.pairs:
        threshold = min(threshold, _HIGHEST_THRESHOLD_FOR_TEXTS)
    return dataclasses.replace(
        decision, gate_curve=GateCurve(*curve.tolist()), fitted_threshold=round(threshold, 2)
    )


def _prior(decision: Decision, pairs: bool) -> tuple[np.ndarray, list[tuple[float | None, ...]]]:
    """Gives the curve's start and bounds.

    For texts only the lead's weight is fitted, so that a text that is near no out-of-scope row
    keeps its score. The margin serves entity pairs, but among texts it lets other strangers in.
    """
    if pairs:
        return np.array(GateCurve()), [(0, None), (0, None), (0, None), (None, None)]
    _, slope, midpoint = decision.calibration
    start = GateCurve(0.0, slope, _LEAD_WEIGHT_FOR_TEXTS, -slope * midpoint)
    highest = (start.margin, start.familiarity, None, start.bias)
    return np.array(start), list(zip(start, highest, strict=True))


def _best_f1(odds: np.ndarray, in_scope: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(-odds, kind="stable")
    accepted = weights[order].cumsum()
    right = (weights * in_scope)[order].cumsum()
    return float((2 * right / (accepted + right[-1])).max())
