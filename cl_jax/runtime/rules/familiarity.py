"""How familiar a row looks: whether it belongs to any taught class at all."""

from typing import NamedTuple

import numpy as np

from ..vectors import Array, log_length, unit, whitened

# These were tuned on Banking77's training rows, with a quarter of its classes left untaught.
RIDGE = 0.1
_ROW_LENGTH_WEIGHT = 0.5


class Familiarity(NamedTuple):
    """A row is familiar if one prototype explains it.

    A row of an untaught class is often as near to some prototype, but it takes a blend of them to
    explain it, and it lies further out. For a whitened row z and its best class's prototype p,

        familiarity = gain cos(z, p) - sqrt(blend - cos(z, p)² / (1 + RIDGE))
                      - 0.5 log |z|,

    where `blend` is the share of |z|² that a ridge regression on all prototypes explains.

    Attributes:
      center, whitener: those of `vectors.whitened`.
      directions: `[classes, width]`, the prototypes at length one, in order of name.
      gains: `[classes]`, each class's factor on its cosine.
      span: `[k, width]`, orthonormal axes for the space that the prototypes span.
      explained: `[k]`, the share of each axis that the regression explains.
    """

    center: Array | None
    whitener: Array | None
    directions: Array
    gains: Array
    span: Array
    explained: Array

    def place(self, features: Array) -> Array:
        """Moves `[n, width]` features into the prototypes' space."""
        return whitened(features, self.center, self.whitener)

    def of(self, placed: Array) -> Array:
        """Gives the `[n]` familiarities of placed rows."""
        points = unit(placed)
        blend = (points @ self.span.T) ** 2 @ self.explained
        return self.of_parts(placed, points @ self.directions.T, blend)

    def of_parts(self, placed: Array, cosines: Array, blend: Array) -> Array:
        """Applies the formula to `[n, classes]` cosines and `[n]` blends."""
        best = (cosines * self.gains[None]).argmax(axis=1)
        cosine = np.take_along_axis(cosines, best[:, None], axis=1)[:, 0]
        closeness = (cosine * self.gains[best]).clip(0)
        # Among very few classes, the rivals of a hidden one point away; a real stranger's do not.
        blend_of_others = (blend - cosine.clip(-1) ** 2 / (1 + RIDGE)).clip(0)
        return closeness - blend_of_others**0.5 - _ROW_LENGTH_WEIGHT * log_length(placed)
