"""The rule for one label a row: the best class, if the row is in scope at all."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ..vectors import Array, logistic, softmax, unit
from .familiarity import Familiarity
from .gates import Gates
from .rule import RULED_OUT, Arrays, Inputs, Json, Rule, named, under

_GATE_KEYS = "active", "anchors", "opposed", "center", "weights", "offsets"
_SPACE_KEYS = "center", "whitener", "directions", "gains", "log_lengths", "span", "explained"


class Calibration(NamedTuple):
    """The curves from raw scores to probabilities. The defaults serve until they can be fitted.

    Attributes:
      sharpness: the factor on the scores in the softmax over the classes.
      slope, midpoint: the log-odds that a row is in scope are slope (familiarity - midpoint).
    """

    sharpness: float = 15.0
    slope: float = 6.0
    midpoint: float = 0.5

    def in_scope_odds(self, familiarity: Array) -> Array:
        return self.slope * (familiarity - self.midpoint)

    def probabilities(self, scores: Array, in_scope_odds: Array) -> Array:
        """Gives the softmax of `[n, classes]` scores, scaled down if the row may be out of scope.

        The best class gets min(its softmax, logistic(in_scope_odds)). What is left of a row's 1
        goes to classes that were not taught.
        """
        shares = softmax(self.sharpness * scores)
        return shares * np.minimum(logistic(in_scope_odds) / shares.max(axis=1), 1)[:, None]


class GateCurve(NamedTuple):
    """The weights of the in-scope log-odds, for a row whose best class has a gate."""

    margin: float = 4.0
    familiarity: float = 0.0
    lead: float = 0.0
    bias: float = 0.0

    def in_scope_odds(self, margin: Array, familiarity: Array, lead: Array) -> Array:
        return self.margin * margin + self.familiarity * familiarity + self.lead * lead + self.bias


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class OneLabelRule(Rule):
    """A head ranks the classes, and the row's familiarity says whether any of them is right.

    Attributes:
      space: the head's own. A model makes it from its state, so only an export stores it.
      gates: None until out-of-scope rows are taught.
    """

    name = "one label"
    space: Familiarity | None = None
    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    gate_curve: GateCurve = dataclasses.field(default_factory=GateCurve)
    gates: Gates | None = None

    def own_parts(self) -> tuple[Json, Arrays]:
        sharpness, slope, midpoint = self.calibration
        values = {"sharpness": sharpness, "slope": slope, "midpoint": midpoint}
        arrays = named("gates.", self.gates, _GATE_KEYS) | named("space.", self.space, _SPACE_KEYS)
        return values | {"gate": list(self.gate_curve)}, arrays

    @classmethod
    def own_fields(cls, values: Json, arrays: Arrays) -> dict[str, Any]:
        gates, space = under("gates.", arrays), under("space.", arrays)
        return {
            "space": Familiarity(*map(space.get, _SPACE_KEYS)) if space else None,
            "calibration": Calibration(values["sharpness"], values["slope"], values["midpoint"]),
            "gate_curve": GateCurve(*values["gate"]),
            "gates": Gates(**gates) if gates else None,
        }

    @property
    def knows_out_of_scope(self) -> bool:
        return self.gates is not None

    def points(self, features: np.ndarray) -> np.ndarray:
        assert self.space
        return unit(self.space.place(features))

    def probabilities(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        assert self.space
        placed = self.space.place(inputs.features.astype(np.float64))
        points = unit(placed)
        cosines = points @ self.space.directions.T
        scores = (
            cosines * self.space.gains if inputs.method_scores is None else inputs.method_scores
        )
        scores = np.where(inputs.fits, scores, scores - RULED_OUT)
        familiarity = self.space.of(placed)
        odds = self.calibration.in_scope_odds(familiarity)
        if self.gates is not None:
            best = scores.argmax(axis=1)
            gated_odds = self.gate_curve.in_scope_odds(
                margin=self.gates.margins(inputs.features, inputs.gaps, best),
                familiarity=familiarity,
                lead=self.gates.leads(points, best, cosines[np.arange(len(best)), best]),
            )
            odds = np.where(self.gates.active[best], gated_odds, odds)
        return scores, self.calibration.probabilities(scores, odds) * inputs.fits
