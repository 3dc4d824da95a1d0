"""Fitting the curves from scores to probabilities, and the threshold, on held-out rows."""

import numpy as np
from scipy import optimize, special

from cl_jax.decision.familiarity import Trials
from cl_jax.runtime.decision import Calibration, Decision
from cl_jax.runtime.limits import DIGITS
from cl_jax.storage.version import DEFAULT_OUT_OF_SCOPE_SHARE

# The threshold lets this share of right answers through. That is recall, not precision.
_RIGHT_ANSWERS_KEPT = 0.95
# Its cap is about where it lies with many classes. With few the quantile is noisy, and any new
# class would move it past right answers.
HIGHEST_THRESHOLD = 0.3
# On a few rows the whole curve is noisy, so the cap is lower still: half, at so many.
_FEW_ROWS = 8


def fit(trials: Trials, out_of_scope_share: float = DEFAULT_OUT_OF_SCOPE_SHARE) -> Decision:
    """Fits by maximum likelihood. Each row counts as it is, and again as a stranger.

    A handful of rows is often separable, so weak priors hold the slopes near their defaults.
    """
    scores = np.column_stack([trials.gold_score, trials.rival_scores])  # The gold class is first.
    is_right = trials.gold_score > trials.rival_scores[:, -1]
    slope, midpoint = _in_scope_curve(trials, is_right, out_of_scope_share)
    calibration = Calibration(round(_sharpness(scores), 1), round(slope, 1), round(midpoint, 3))

    odds = calibration.in_scope_odds(trials.familiarity)
    of_right_answers = calibration.probabilities(scores, odds)[is_right, 0].round(DIGITS)
    threshold = 0.0
    if is_right.any():
        threshold = float(np.quantile(of_right_answers, 1 - _RIGHT_ANSWERS_KEPT, method="lower"))
    rows = len(scores)
    cap = round(HIGHEST_THRESHOLD * rows / (rows + _FEW_ROWS), 2)
    return Decision(calibration, fitted_threshold=min(threshold, cap), held_out_rows=rows)


def _sharpness(scores: np.ndarray) -> float:
    """Minimizes (log s - log s₀)² / 2 - Σ log softmax(s · scores)[gold]."""

    def loss(log_sharpness: float) -> float:
        prior = (log_sharpness - np.log(Calibration().sharpness)) ** 2 / 2
        return prior - special.log_softmax(np.exp(log_sharpness) * scores, axis=1)[:, 0].sum()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(0, 7)).x))


def _in_scope_curve(trials: Trials, is_right: np.ndarray, share: float) -> tuple[float, float]:
    """Runs a logistic regression from familiarity to being right, which no stranger ever is."""
    default_log_slope = np.log(Calibration().slope)

    def loss(values: np.ndarray) -> float:
        log_slope, midpoint = values
        odds = np.exp(log_slope) * (trials.familiarity - midpoint)
        stranger_odds = np.exp(log_slope) * (trials.stranger_familiarity - midpoint)
        likelihood = (1 - share) * special.log_expit(np.where(is_right, odds, -odds))
        likelihood += share * special.log_expit(-stranger_odds)
        return (log_slope - default_log_slope) ** 2 / 2 - likelihood.sum()

    start = [default_log_slope, np.median(trials.stranger_familiarity)]
    log_slope, midpoint = optimize.minimize(loss, start, bounds=[(0, 6), (-20, 20)]).x
    return float(np.exp(log_slope)), float(midpoint)
