"""Adding gates, their curve and their threshold to a rule, from taught out-of-scope rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cl_jax.learner.fitting import curve
from cl_jax.learner.fitting.threshold import Tried
from cl_jax.learner.kinds.one_label import gates
from cl_jax.learner.kinds.one_label.calibration import HIGHEST_THRESHOLD
from cl_jax.learner.kinds.one_label.cross_validation import HeldOut
from cl_jax.learner.kinds.one_label.gates import Contrast, GateRows
from cl_jax.learner.kinds.one_label.sampling import Sample
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.rules.familiarity import Familiarity
from cl_jax.runtime.rules.gates import Gates
from cl_jax.runtime.rules.one_label import GateCurve, OneLabelRule
from cl_jax.runtime.vectors import unit

# A row resembles a class whose score is at least this share of its best.
_RESEMBLING_SHARE = 0.6
_MOST_ANCHORS = 1000
_ROWS_AT_ONCE = 512
# So many out-of-scope rows weigh as much as all the taught rows that stand in for strangers.
_WORTH_OF_STRANGERS = 100
# How far each weight of the curve may usually stray from its start.
_PRIOR_SPREAD = GateCurve(margin=2.0, familiarity=5.0, lead=2.0, bias=5.0)
_FIXED = 1e-4
# These two were chosen on Banking77's training rows.
_LEAD_WEIGHT_FOR_TEXTS = 5.0
_HIGHEST_THRESHOLD_FOR_TEXTS = 0.35


class Gating(NamedTuple):
    """How a kind of row is gated.

    Attributes:
      prior: gives the curve's usual weights, how far they may stray, and their lower bounds.
    """

    has_margins: bool
    highest_threshold: float
    prior: Callable[[OneLabelRule], tuple[GateCurve, GateCurve, GateCurve]]


def _prior_of_texts(rule: OneLabelRule) -> tuple[GateCurve, GateCurve, GateCurve]:
    """Only the lead's weight is fitted, so a text near no out-of-scope row keeps its score."""
    _, slope, midpoint, _ = rule.calibration
    usual = GateCurve(0.0, slope, _LEAD_WEIGHT_FOR_TEXTS, -slope * midpoint)
    return usual, GateCurve(_FIXED, _FIXED, _PRIOR_SPREAD.lead, _FIXED), usual


# Among texts, a margin would let other strangers in.
OF_TEXTS = Gating(False, _HIGHEST_THRESHOLD_FOR_TEXTS, _prior_of_texts)
OF_PAIRS = Gating(True, 1.0, lambda _: (GateCurve(), _PRIOR_SPREAD, GateCurve(0, 0, 0, -np.inf)))


def fit(
    rule: OneLabelRule,
    version: Version,
    gating: Gating,
    samples: tuple[Sample, Sample],
    held_out: HeldOut | None,
) -> OneLabelRule:
    """`samples` has the classes' rows, and the out-of-scope ones."""
    (members, others), familiarity = samples, rule.space
    assert familiarity
    names, first_other = version.classes.names(), len(members.digests)
    rows = [version.table[digest] for digest in others.digests]
    placed = familiarity.place(others.features)
    cosines = unit(placed) @ familiarity.directions.T  # [out-of-scope rows, classes]
    scores = cosines * familiarity.gains
    fits = version.type_rules.fits(names, (row.types for row in rows))
    against = _counts_against(version, others, scores)
    opposed = against & fits

    contrasts = [
        Contrast(
            members=np.flatnonzero(members.columns == column),
            negatives=first_other + np.flatnonzero(opposed[:, column]),
            misfits=first_other + np.flatnonzero(against[:, column] & ~fits[:, column]),
        )
        for column in range(len(names))
    ]
    anchors = unit(placed[:_MOST_ANCHORS]).astype(np.float32)
    active = np.array(
        [bool(len(c.members) and len(c.negatives) + len(c.misfits)) for c in contrasts]
    )
    fitted = _FittedGates(Gates(active, anchors, opposed[:_MOST_ANCHORS].T), samples, familiarity)
    if gating.has_margins:
        fitted.add_margins(contrasts)

    best = np.where(fits, scores, -np.inf).argmax(axis=1)
    counted = np.flatnonzero(opposed[np.arange(len(best)), best])
    best = best[counted]
    refused = fitted.inputs(
        first_other + counted,
        best,
        familiarity.of(placed[counted]),
        cosines[counted, best],
    )
    known = strangers = np.zeros((0, 3))
    if held_out:
        places, trials = held_out
        gold = members.columns[places]
        known = fitted.inputs(places, gold, trials.familiarity, trials.gold_cosine)
        if len(names) > 1 and not version.type_rules.joins:  # Types would keep most strangers out.
            strangers = fitted.inputs(
                places, trials.mistaken_for, trials.stranger_familiarity, trials.mistaken_cosine
            )
    rule = rule.replace(gates=fitted.gates)
    if not (len(known) and len(refused)):
        return rule.replace(fitted_threshold=HIGHEST_THRESHOLD)
    return _with_curve(rule, version.out_of_scope_share, gating, known, refused, strangers)


def _counts_against(version: Version, others: Sample, scores: np.ndarray) -> np.ndarray:
    """Gives `[rows, classes]`: whether a sampled out-of-scope row is known not to be of a class."""
    _, was_checked = version.table.known(others.digests, version.classes.names())
    best = scores.max(axis=1, keepdims=True)
    is_unlike = scores < np.minimum(_RESEMBLING_SHARE * best, best)
    is_general = np.array([version.table[d].verdict.out_of_scope for d in others.digests])[:, None]
    return was_checked | (is_general & is_unlike)


class _FittedGates:
    """Gates, with what is needed to try them on their own rows without flattering them."""

    def __init__(
        self, fitted: Gates, samples: tuple[Sample, Sample], familiarity: Familiarity
    ) -> None:
        self.gates = fitted
        columns = ((sample.features, sample.gaps, sample.contexts) for sample in samples)
        self._rows = GateRows(*map(np.concatenate, zip(*columns, strict=True)))
        self._anchor_sentences = samples[1].contexts[:_MOST_ANCHORS]
        self._familiarity = familiarity
        self._held_out_margins: list[dict[int, float]] = [{} for _ in fitted.active]

    def add_margins(self, contrasts: list[Contrast]) -> None:
        self.gates, self._held_out_margins = gates.with_margins(self.gates, self._rows, contrasts)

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
    rule: OneLabelRule,
    share: float,
    gating: Gating,
    known: np.ndarray,
    refused: np.ndarray,
    strangers: np.ndarray,
) -> OneLabelRule:
    """Runs a logistic regression from the gates' inputs to being in scope.

    The three groups are weighted to the expected share of out-of-scope rows.
    """
    refused_part = len(refused) / (len(refused) + (_WORTH_OF_STRANGERS if len(strangers) else 0))
    group_weights = np.array([1 - share, share * refused_part, share * (1 - refused_part)])
    sizes = np.array([len(known), len(refused), len(strangers)])
    weights = np.repeat(group_weights / sizes.clip(1), sizes) * 2 * sizes[:2].min()
    inputs = np.column_stack([np.concatenate([known, refused, strangers]), np.ones(sizes.sum())])
    in_scope = np.repeat([True, False, False], sizes)
    usual, spread, lowest = gating.prior(rule)
    factors = curve.fit(inputs, in_scope, usual, spread, weights=weights, lowest=lowest).round(2)
    threshold = Tried(inputs @ factors, in_scope, weights).best_f1() / 2
    threshold = min(threshold, gating.highest_threshold)
    return rule.replace(
        gate_curve=GateCurve(*factors.tolist()), fitted_threshold=round(threshold, 2)
    )
