"""Fitting the rule for the pairs of a model of documents.

A relation learns from every related pair, and from the unrelated ones that were checked for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from cl_jax.decision import kernel_ridge
from cl_jax.runtime.decision import Calibration, Relations
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.one_pass.passes import Part
from cl_jax.storage.version import Version

_RIDGE = 0.3
# Until held-out pairs say otherwise, the log-odds are -3.5 + 10 score.
_USUAL_CURVE = np.array([-3.5, 10.0])
_CURVE_PULL = np.array([0.05, 0.1])
_LEAST_SLOPE = 1.0


class _Pairs(NamedTuple):
    """The sampled pairs, in order of digest.

    Attributes:
      holds, checked: `[n, classes]`, whether a relation holds, and whether that is known.
      fits: `[n, classes]`, whether an unrelated pair has the types that a relation joins.
      counts: for how many taught pairs each stands.
    """

    features: np.ndarray
    sentences: np.ndarray
    holds: np.ndarray
    checked: np.ndarray
    fits: np.ndarray
    counts: np.ndarray


def fit(version: Version, parts: Sequence[Part]) -> Relations:
    """`parts` describes a pair's feature."""
    pairs = _pairs(version)
    center, scale = kernel_ridge.standardizer(pairs.features, parts)
    support = ((pairs.features - center) * scale).astype(np.float16).astype(np.float32)
    # Pairs of the wrong types teach direction, but must not make a usual relation seem doubtful.
    possible = pairs.checked & pairs.fits
    is_usual = 2 * pairs.holds.sum(axis=0) > possible.sum(axis=0)
    typical = pairs.fits | ~is_usual
    ridge = kernel_ridge.fit(support, pairs.holds, pairs.checked, pairs.sentences, _RIDGE, typical)

    # Each pair is tried on its best relation, as when it is answered.
    tried = np.flatnonzero(possible.any(axis=1))
    best = np.where(possible, ridge.held_out, -np.inf)[tried].argmax(axis=1)
    scores = ridge.held_out[tried, best].astype(np.float64)
    is_right = pairs.holds[tried, best]
    is_related = pairs.holds[tried].sum(axis=1) > 0
    weights = _at_share(pairs.counts[tried], is_related, version.out_of_scope.share)

    clues = np.column_stack([np.ones_like(scores), scores])
    bias, slope = kernel_ridge.logistic(clues, is_right, weights, _USUAL_CURVE, _CURVE_PULL)
    slope = max(slope, _LEAST_SLOPE)
    chances = special.expit(bias + slope * scores)
    return Relations(
        calibration=Calibration(slope=float(slope), midpoint=float(-bias / slope)),
        # For calibrated chances, the best threshold is half of the best F1.
        fitted_threshold=round(_best_f1(chances, is_right, is_related, weights) / 2, DIGITS),
        held_out_rows=len(tried),
        center=center,
        scale=scale,
        support=support,
        coefficients=ridge.coefficients,
        offsets=ridge.offsets,
    )


def _pairs(version: Version) -> _Pairs:
    related = version.taught.sample
    assert related is not None
    sample = related + (version.out_of_scope.sample or related[np.arange(0)])
    _, firsts = np.unique(sample.digests, axis=0, return_index=True)
    sample = sample[firsts]
    digests = sample.digest_list()
    holds, absent = version.known_labels(digests)
    rows = version.out_of_scope.rows

    is_related = holds.sum(axis=1) > 0
    types = (rows[digest].types if digest in rows else (None, None) for digest in digests)
    fits = version.type_rules.fits(version.classes.names(), types) | is_related[:, None]
    taught_a_sampled = np.array(list(version.row_counts().values())) / np.maximum(holds.sum(0), 1)
    unrelated_a_sampled = len(rows) / max(len(version.out_of_scope.sample or ()), 1)
    counts = np.where(is_related, (holds * taught_a_sampled).max(axis=1), unrelated_a_sampled)
    checked = absent | is_related[:, None]
    return _Pairs(sample.features, sample.sentences, holds, checked, fits, counts)


def _at_share(counts: np.ndarray, is_related: np.ndarray, share: float | None) -> np.ndarray:
    """Weighs the unrelated pairs to be this share of all. Without one, they keep their own."""
    if share is None or is_related.all():
        return counts
    wanted = counts[is_related].sum() * share / (1 - share)
    return np.where(is_related, counts, counts * wanted / counts[~is_related].sum())


def _best_f1(
    chances: np.ndarray, is_right: np.ndarray, is_related: np.ndarray, weights: np.ndarray
) -> float:
    order = np.argsort(-chances, kind="stable")
    hits = (weights * is_right)[order].cumsum()
    return float((2 * hits / (weights[order].cumsum() + weights[is_related].sum())).max())
