"""The rule for one label a row: the best class, if the row is in scope at all."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ..vectors import Array, logistic, softmax, unit
from .familiarity import Familiarity
from .gates import Gates
from .nearness import Nearness
from .rule import RULED_OUT, Arrays, Inputs, Json, Rule, named, under
from .words import Words, terms

_GATE_KEYS = "active", "anchors", "opposed", "center", "weights", "offsets"
_SPACE_KEYS = "center", "whitener", "directions", "gains", "span", "explained"


class Calibration(NamedTuple):
    """The curves from raw scores to probabilities. The defaults serve until they can be fitted.

    Attributes:
      sharpness: the factor on the scores in the softmax over the classes.
      slope, midpoint: the log-odds that a row is in scope are slope (familiarity - midpoint).
      multiplies: whether that chance multiplies the softmax, as for texts, or else caps it.
    """

    sharpness: float = 15.0
    slope: float = 6.0
    midpoint: float = 0.5
    multiplies: bool = False

    def in_scope_odds(self, familiarity: Array) -> Array:
        return self.slope * (familiarity - self.midpoint)

    def probabilities(self, scores: Array, in_scope_odds: Array) -> Array:
        """Gives the softmax of `[n, classes]` scores, scaled down if the row may be out of scope.

        What is left of a row's 1 goes to classes that were not taught.
        """
        shares, in_scope = softmax(self.sharpness * scores), logistic(in_scope_odds)
        kept = in_scope if self.multiplies else np.minimum(in_scope / shares.max(axis=1), 1)
        return shares * kept[:, None]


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
      offsets, words: what each class's size and a text's words add to the scores, if they help.
      allowances, awaits_allowances: only an upgraded rule has these; see `upgrade.allowances`.
      nearness: for plain texts, what refuses those that are far from all classes.
    """

    name = "one label"
    space: Familiarity | None = None
    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    gate_curve: GateCurve = dataclasses.field(default_factory=GateCurve)
    gates: Gates | None = None
    offsets: np.ndarray | None = None
    allowances: np.ndarray | None = None
    awaits_allowances: bool = False
    words: Words | None = None
    nearness: Nearness | None = None

    def parts(self) -> tuple[Json, Arrays]:
        arrays = named("gates.", self.gates, _GATE_KEYS) | named("space.", self.space, _SPACE_KEYS)
        arrays |= named("words.", self.words, Words._fields) | named(
            "", self, ["offsets", "allowances"]
        )
        arrays |= named("nearness.", self.nearness, Nearness._fields)
        values = {"gate": list(self.gate_curve), "awaits_allowances": self.awaits_allowances}
        return self.calibration._asdict() | values, arrays

    @classmethod
    def fields(cls, values: Json, arrays: Arrays) -> dict[str, Any]:
        gates, space = under("gates.", arrays), under("space.", arrays)
        return {
            "space": Familiarity(*map(space.get, _SPACE_KEYS)) if space else None,
            "calibration": Calibration(*(values[k] for k in Calibration._fields if k in values)),
            "offsets": arrays.get("offsets"),
            "allowances": arrays.get("allowances"),
            "awaits_allowances": values.get("awaits_allowances", True),
            "words": Words(**words) if (words := under("words.", arrays)) else None,
            "nearness": Nearness(**near) if (near := under("nearness.", arrays)) else None,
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
        if self.offsets is not None:
            scores = scores + self.offsets
        if self.words:
            scores = scores + self.words.scores(list(map(terms, inputs.texts)), inputs.features)
        scores = np.where(inputs.fits, scores, scores - RULED_OUT)
        best = scores.argmax(axis=1)
        familiarity = self.space.of(placed)
        if self.allowances is not None:
            familiarity += self.allowances[best]
        odds = self.calibration.in_scope_odds(familiarity)
        if self.gates is not None:
            gated_odds = self.gate_curve.in_scope_odds(
                margin=self.gates.margins(inputs.features, inputs.gaps, best),
                familiarity=familiarity,
                lead=self.gates.leads(points, best, cosines[np.arange(len(best)), best]),
            )
            odds = np.where(self.gates.active[best], gated_odds, odds)
        chances = self.calibration.probabilities(scores, odds) * inputs.fits
        if self.nearness:
            chances *= self.nearness.chances(inputs.features, best)[:, None]
        return scores, chances
