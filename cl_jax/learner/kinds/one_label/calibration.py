"""Fitting the curves from scores to probabilities, and the threshold, on held-out rows."""

import numpy as np

from cl_jax.learner.fitting import curve
from cl_jax.learner.kinds.one_label.familiarity import Trials
from cl_jax.learner.storage.version import DEFAULT_OUT_OF_SCOPE_SHARE
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.rules.one_label import Calibration, OneLabelRule

# How far the in-scope curve's slope and bias may usually stray.
_SPREAD = 8.0, 10.0
# The threshold lets this share of right answers through. That is recall, not precision.
_RIGHT_ANSWERS_KEPT = 0.95
# Its cap is about where it lies with many classes. With few the quantile is noisy, and any new
# class would move it past right answers.
HIGHEST_THRESHOLD = 0.3
# On a few rows the whole curve is noisy, so the cap is lower still: half, at so many.
_FEW_ROWS = 8


def fit(
    trials: Trials,
    out_of_scope_share: float = DEFAULT_OUT_OF_SCOPE_SHARE,
    rule: OneLabelRule | None = None,
    *,
    multiplies: bool = False,
    weights: np.ndarray | None = None,
) -> OneLabelRule:
    """Fits by maximum likelihood. Each row counts as it is, and again as a stranger.

    A handful of rows is often separable, so weak priors hold the slopes near their defaults.
    """
    scores = np.column_stack([trials.gold_score, trials.rival_scores])  # The gold class is first.
    is_right = trials.gold_score > trials.rival_scores[:, -1]
    weights = np.ones(len(scores)) if weights is None else weights
    sharpness = round(curve.sharpness(scores, Calibration().sharpness), 1)

    slope, midpoint = _in_scope_curve(trials, is_right | multiplies, out_of_scope_share, weights)
    calibration = Calibration(sharpness, round(slope, 1), round(midpoint, 3), multiplies)
    odds = calibration.in_scope_odds(trials.familiarity)
    of_right_answers = calibration.probabilities(scores, odds)[is_right, 0].round(DIGITS)
    threshold = 0.0
    if is_right.any():
        threshold = float(np.quantile(of_right_answers, 1 - _RIGHT_ANSWERS_KEPT, method="lower"))
    rows = len(scores)
    usual_factor = 1 - out_of_scope_share * calibration.multiplies
    cap = round(HIGHEST_THRESHOLD * usual_factor * rows / (rows + _FEW_ROWS), 2)
    return (rule or OneLabelRule()).replace(
        calibration=calibration, fitted_threshold=min(threshold, cap), held_out_rows=rows
    )


def _in_scope_curve(
    trials: Trials, is_right: np.ndarray, share: float, weights: np.ndarray
) -> tuple[float, float]:
    """Runs a logistic regression from familiarity to a truth that no stranger ever has."""
    origin = np.median(trials.stranger_familiarity)
    familiarity = np.append(trials.familiarity, trials.stranger_familiarity) - origin
    slope, bias = curve.fit(
        np.column_stack([familiarity, np.ones(len(familiarity))]),
        np.append(is_right, np.zeros_like(is_right)),
        usual=(Calibration().slope, 0),
        spread=_SPREAD,
        weights=np.outer([1 - share, share], weights).ravel(),
        lowest=(1, -np.inf),
    )
    return float(slope), float(origin - bias / slope)
