"""From class scores and familiarity to the chance that an answer is right."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pydantic
from scipy import optimize, special

from cl_jax.core.arrays import Array
from cl_jax.heads.familiarity import Trials

# Scores are calibrated for traffic in which this share of rows belongs to no taught class.
UNKNOWN_SHARE = 0.2
# The threshold lets this share of right answers through, and any that is likelier right than not.
_KEPT_SHARE, _HIGHEST_THRESHOLD = 0.95, 0.5
DIGITS = 4


class Calibration(pydantic.BaseModel):
    """A softmax over the classes, scaled down if need be to a logistic curve in familiarity.

    Attributes:
      rows: how many held-out rows it was fitted on. With none, the model never abstains.
    """

    sharpness: float = 15.0
    slope: float = 6.0
    midpoint: float = 0.5
    threshold: float = 0.0
    rows: int = 0

    @property
    def curve(self) -> np.ndarray:
        """What `chances` needs, as an array."""
        return np.array([self.sharpness, self.slope, self.midpoint])


def chances(curve: Array, logits: Any, familiarity: Array) -> Any:
    """`[n, classes]`, in NumPy or in JAX. The rest of a row's 1 goes to untaught classes."""
    library = logits.__array_namespace__()
    shares = library.exp(curve[0] * (logits - logits.max(axis=1, keepdims=True)))
    most = (1 + library.tanh(curve[1] * (familiarity - curve[2]) / 2)) / 2  # The logistic curve.
    return shares * library.minimum(most, 1 / shares.sum(axis=1))[:, None]


def fit(folds: Sequence[Trials]) -> Calibration:
    """Maximum likelihood. Each row counts as it is, and again as a row of an untaught class.

    A handful of rows is often separable, so weak priors hold the slopes near their defaults.
    """
    default = Calibration()
    if not folds:
        return default
    gold, rivals, familiarity, as_stranger = map(np.concatenate, zip(*folds, strict=True))
    logits, right = np.column_stack([gold, rivals]), gold > rivals[:, -1]

    def softmax_loss(log_sharpness: float) -> float:
        likelihood = special.log_softmax(np.exp(log_sharpness) * logits, axis=1)[:, 0]
        return (log_sharpness - np.log(default.sharpness)) ** 2 / 2 - likelihood.sum()

    def logistic_loss(values: np.ndarray) -> float:
        known, unknown = (np.exp(values[0]) * (f - values[1]) for f in (familiarity, as_stranger))
        likelihood = (1 - UNKNOWN_SHARE) * special.log_expit(np.where(right, known, -known))
        likelihood += UNKNOWN_SHARE * special.log_expit(-unknown)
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
    return fitted.model_copy(update={"threshold": min(float(threshold), _HIGHEST_THRESHOLD)})
