"""From class scores and familiarity to the chance that an answer is right."""

from typing import Any

import numpy as np
import pydantic
from scipy import optimize, special

from cl_jax._util.limits import DIGITS
from cl_jax.core.arrays import Array
from cl_jax.heads.familiarity import Trials

# By default, scores are for traffic in which this share of rows belongs to no taught class.
UNKNOWN_SHARE = 0.2
# The threshold lets this share of right answers through. Its cap is about where it lies with many
# classes. With few the quantile is noisy, and any new class would move it past right answers.
# On a few rows the whole curve is noisy, so the cap is lower still.
_KEPT_SHARE, _HIGHEST_THRESHOLD, _FEW_ROWS = 0.95, 0.3, 8
# So many rows of no class weigh as much as all the taught rows that stand in for strangers.
_WORTH_OF_STRANGERS = 100
# The gates' curve until it is fitted, and how far a fit may usually stray from its start.
_GATE, _GATE_SPREAD = (4.0, 0.0, 0.0, 0.0), np.array([2.0, 5.0, 2.0, 5.0])
_LEAD, _HIGHEST_FOR_TEXTS = 5.0, 0.35  # Chosen on Banking77's training rows.


class Calibration(pydantic.BaseModel):
    """A softmax over the classes, scaled down if need be to a logistic curve in familiarity.

    Attributes:
      rows: how many held-out rows it was fitted on. With none, the model never abstains.
      gate: for a class that has a gate, the curve's weights on the gate's margin, on familiarity,
        on how far the class leads the nearest row of none, and on one.
    """

    sharpness: float = 15.0
    slope: float = 6.0
    midpoint: float = 0.5
    threshold: float = 0.0
    rows: int = 0
    gate: tuple[float, ...] = _GATE

    @property
    def curve(self) -> np.ndarray:
        """What `chances` needs, as an array."""
        return np.array([self.sharpness, self.slope, self.midpoint, *self.gate])


def chances(
    curve: Array, logits: Any, familiarity: Array, gated: tuple[Array, Array, Array] | None = None
) -> Any:
    """`[n, classes]`, in NumPy or in JAX. The rest of a row's 1 goes to untaught classes.

    Args:
      gated: whether each row's best class has a gate, and the row's margin and lead there.
    """
    library = logits.__array_namespace__()
    shares = library.exp(curve[0] * (logits - logits.max(axis=1, keepdims=True)))
    odds = curve[1] * (familiarity - curve[2])
    if gated is not None:
        own = curve[3] * gated[1] + curve[4] * familiarity + curve[5] * gated[2] + curve[6]
        odds = library.where(gated[0], own, odds)
    most = (1 + library.tanh(odds / 2)) / 2  # The logistic curve.
    return shares * library.minimum(most, 1 / shares.sum(axis=1))[:, None]


def fit(trials: Trials, share: float = UNKNOWN_SHARE) -> Calibration:
    """Maximum likelihood. Each row counts as it is, and again as a row of an untaught class.

    A handful of rows is often separable, so weak priors hold the slopes near their defaults.
    """
    default = Calibration()
    gold, rivals, familiarity, as_stranger, *_ = trials
    logits, right = np.column_stack([gold, rivals]), gold > rivals[:, -1]

    def softmax_loss(log_sharpness: float) -> float:
        likelihood = special.log_softmax(np.exp(log_sharpness) * logits, axis=1)[:, 0]
        return (log_sharpness - np.log(default.sharpness)) ** 2 / 2 - likelihood.sum()

    def logistic_loss(values: np.ndarray) -> float:
        known, unknown = (np.exp(values[0]) * (f - values[1]) for f in (familiarity, as_stranger))
        likelihood = (1 - share) * special.log_expit(np.where(right, known, -known))
        likelihood += share * special.log_expit(-unknown)
        return (values[0] - np.log(default.slope)) ** 2 / 2 - likelihood.sum()

    sharpness = optimize.minimize_scalar(softmax_loss, bounds=(0, 7)).x
    start = [np.log(default.slope), np.median(as_stranger)]
    slope, midpoint = optimize.minimize(logistic_loss, start, bounds=[(0, 6), (-20, 20)]).x
    fitted = Calibration(
        sharpness=round(np.exp(sharpness), 1),
        slope=round(np.exp(slope), 1),
        midpoint=round(midpoint, 3),
        rows=len(gold),
    )
    kept = chances(fitted.curve, logits, familiarity)[right, 0].round(DIGITS)
    threshold = np.quantile(kept, 1 - _KEPT_SHARE, method="lower") if right.any() else 0.0
    highest = round(_HIGHEST_THRESHOLD * len(gold) / (len(gold) + _FEW_ROWS), 2)
    return fitted.model_copy(update={"threshold": min(float(threshold), highest)})


def fit_gate(
    fitted: Calibration,
    known: np.ndarray,
    nones: np.ndarray,
    strangers: np.ndarray,
    share: float,
    pairs: bool,
) -> Calibration:
    """Adds the gates' curve, and sets the threshold at which F1 is highest.

    Args:
      known, nones, strangers: `[n, 3]` held-out margins, familiarities and leads of rows of the
        classes, of rows of none, and of rows with their own class hidden.
      pairs: if not, only the lead's weight is fitted, so that a text that is near no row of none
        keeps its score. The margin serves entity pairs, but lets other strangers in among texts.
    """
    if not (len(known) and len(nones)):
        return fitted.model_copy(update={"threshold": _HIGHEST_THRESHOLD})
    real = len(nones) / (len(nones) + _WORTH_OF_STRANGERS * bool(len(strangers)))
    groups, sizes = (known, nones, strangers), np.array([len(known), len(nones), len(strangers)])
    parts = np.array([1 - share, share * real, share * (1 - real)])
    weights = np.repeat(parts / sizes.clip(1), sizes) * 2 * sizes[:2].min()
    inputs, signs = (
        np.column_stack([np.concatenate(groups), np.ones(sizes.sum())]),
        np.repeat([1, -1, -1], sizes),
    )

    start = np.array(
        _GATE if pairs else (0.0, fitted.slope, _LEAD, -fitted.slope * fitted.midpoint)
    )
    lowest = (0, 0, 0, None) if pairs else (*start[:2], _LEAD, start[3])
    highest = (None,) * 4 if pairs else (*start[:2], None, start[3])

    def loss(values: np.ndarray) -> float:
        prior = (((values - start) / _GATE_SPREAD) ** 2).sum() / 2
        return prior - weights @ special.log_expit(signs * (inputs @ values))

    gate = optimize.minimize(loss, start, bounds=list(zip(lowest, highest, strict=True))).x.round(2)
    order = np.argsort(-inputs @ gate, kind="stable")
    right = (weights * (signs > 0))[order].cumsum()
    best = (2 * right / (weights[order].cumsum() + right[-1])).max()
    # For calibrated scores the best threshold is half the best F1 (Lipton et al. 2014).
    threshold = round(best / 2 if pairs else min(best / 2, _HIGHEST_FOR_TEXTS), 2)
    return fitted.model_copy(update={"gate": tuple(gate.tolist()), "threshold": threshold})
