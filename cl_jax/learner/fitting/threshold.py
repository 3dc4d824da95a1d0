"""What each threshold would give on held-out answers, and the search for a good one."""

from typing import NamedTuple

import numpy as np

CANDIDATES = np.linspace(0.05, 0.95, 91)


class Tried(NamedTuple):
    """Each answer that could be given, with its score and whether it is right.

    Attributes:
      wanted: how many right answers there are in all, if some are not among these.
    """

    scores: np.ndarray
    is_right: np.ndarray
    weights: np.ndarray | None = None
    wanted: float | None = None

    def f1s(self, thresholds: np.ndarray) -> np.ndarray:
        weights = np.ones(len(self.scores)) if self.weights is None else self.weights
        order = np.argsort(-self.scores, kind="stable")
        given = np.append(0, weights[order].cumsum())
        hits = np.append(0, (weights * self.is_right)[order].cumsum())
        passing = np.searchsorted(-self.scores[order], -thresholds, side="right")
        wanted = hits[-1] if self.wanted is None else self.wanted
        return 2 * hits[passing] / np.maximum(given[passing] + wanted, 1e-12)

    def best_f1(self) -> float:
        """For calibrated chances, the best threshold is half of this (Lipton et al. 2014)."""
        return float(self.f1s(self.scores).max(initial=0))

    def nearly_best(self, share: float, thresholds: np.ndarray = CANDIDATES) -> np.ndarray:
        """Lists the thresholds that reach this share of the best F1. One alone would be noisy."""
        f1s = self.f1s(thresholds)
        return thresholds[f1s >= share * f1s.max()]
