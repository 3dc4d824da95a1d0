"""The rule for the pairs of a model of documents."""

import dataclasses

from ..vectors import Array, logistic, quadratic_kernel
from .familiarity import Familiarity
from .rule import RULED_OUT, Decision


@dataclasses.dataclass(frozen=True)
class Relations(Decision):
    """A kernel regression scores each relation against all other pairs, related or not.

    Attributes:
      center, scale: `[width]`, which standardize a feature.
      support: `[taught pairs, width]`, standardized.
      coefficients, offsets: `[taught pairs, classes]` and `[classes]`. The scores aim at 1 where a
        relation holds, and at 0 where it does not.
      calibration: a relation's log-odds are slope (score - midpoint).
    """

    center: Array = None
    scale: Array = None
    support: Array = None
    coefficients: Array = None
    offsets: Array = None

    def probabilities(
        self, scores: Array, familiarity: Familiarity, features: Array, gaps: Array, fits: Array
    ) -> tuple[Array, Array]:
        """The head's `scores` know nothing of unrelated pairs, so they are not used."""
        library = features.__array_namespace__()
        standardized = (features - self.center[None]) * self.scale[None]
        similarities = quadratic_kernel(standardized, self.support)
        scores = similarities @ self.coefficients + self.offsets[None]
        odds = self.calibration.slope * (scores - self.calibration.midpoint)
        each_alone = logistic(odds) * fits
        total = library.maximum(each_alone.sum(axis=1, keepdims=True), 1)
        return library.where(fits, scores, scores - RULED_OUT), each_alone / total
