"""What tells a class's rows from out-of-scope rows, once some of those have been taught.

Out-of-scope rows have no common mean, so each class has a gate against those nearest to it. A gate
gives the class's lead over the nearest such row and, for entity pairs, a regression's margin.
"""

from typing import NamedTuple

import numpy as np

from ..vectors import Array, unit

# An entity pair's weights vary with its `Record.gap`. These were tuned on CoNLL04's training file.
BAND_CENTRES = np.array([[-4, -2.75, -1.5, 1.5, 2.75, 4]], np.float32)
_BAND_WIDTH = 1.5
_SAFE_LEAD = 0.15  # Chosen on Banking77's training rows.


class Gates(NamedTuple):
    """The classes are in order of name.

    Attributes:
      active: `[classes]`, false for a class that no row was set against.
      anchors: `[k, width]`, out-of-scope rows in the head's space, at length one.
      opposed: `[classes, k]`, which of those count against each class.
      center: `[1, width]`, the mean of the features that the margins were fitted on.
      weights, offsets: `[classes, bands, width]` and `[classes, bands]`; None without margins.
    """

    active: Array
    anchors: Array
    opposed: Array
    center: Array = None
    weights: Array = None
    offsets: Array = None

    def margins(self, features: Array, gaps: Array, classes: Array) -> Array:
        """Gives each row's margin for one class: about 1 for a member, and -1 out of scope.

        With x the centred feature at length one, margin = sum over bands b of
        band_b(gap) (weights_b · x + offset_b).
        """
        if self.weights is None:
            return np.zeros(len(features))
        rows = unit(features - self.center)  # [n, width]
        by_band = (self.weights[classes] * rows[:, None]).sum(axis=2) + self.offsets[classes]
        return (by_band * bands(gaps, self.offsets.shape[1])).sum(axis=1)

    def leads(self, points: Array, classes: Array, cosines: Array, counted: Array = True) -> Array:
        """Gives min(0, cosine to the class - cosine to its nearest opposed anchor - a safe lead).

        Args:
          points: `[n, width]`, in the head's space at length one.
          counted: `[n, k]`, false for an anchor that a row is not to be compared with.
        """
        to_anchors = points @ self.anchors.T * (self.opposed[classes] & counted)  # [n, k]
        return (cosines - to_anchors.max(axis=1) - _SAFE_LEAD).clip(max=0)


def bands(gaps: Array, count: int) -> Array:
    """Gives `[n, count]`: a constant and, for entity pairs, how near the gap is to each centre."""
    constant = np.ones((len(gaps), 1))
    if count == 1:
        return constant
    nearness = unit(np.exp(-((gaps[:, None] - BAND_CENTRES) ** 2) / _BAND_WIDTH))
    is_pair = gaps[:, None] != 0
    return np.concat([constant, nearness * is_pair], axis=1) * 0.5**0.5
