"""Whether a text is on the model's subject at all, however much its classes overlap."""

from typing import NamedTuple

import numpy as np

from ..vectors import logistic, unit

_STEEPNESS = 15.0


class Nearness(NamedTuple):
    """It compares the encoder's own embeddings, which end a feature. Whitening would hide this.

    Attributes:
      means: `[classes, width]` at length one, or zero for a class without rows.
      limit: the cosine to the nearest class at which a text is as likely to be far as not.
    """

    means: np.ndarray
    limit: np.ndarray

    def chances(self, features: np.ndarray, best: np.ndarray) -> np.ndarray:
        """A text whose `best` class has only a name always counts as near."""
        cosines = (unit(features[:, -self.means.shape[1] :]) @ self.means.T).max(axis=1)
        has_rows = self.means[best].any(axis=1)
        return np.where(has_rows, logistic(_STEEPNESS * (cosines / self.limit - 1)), 1)
