"""Which parts of an encoder make a row's feature."""

import dataclasses
from typing import Literal, NamedTuple, Self, get_args

from cl_jax.runtime.errors import UserError

Place = Literal["readout", "mean", "head", "tail", "head_marker", "tail_marker"]
# An entity pair is read out at its prompt's [MASK]; a plain text is the mean of its tokens.
Pooling = Literal["readout", "mean"]


class Tap(NamedTuple):
    """A part of a feature: the output of a layer, from 1, at a place, scaled to a length.

    A marker is the token before its entity. With a length of None the output keeps its own.
    At the last layer, a text's `mean` is the encoder's own embedding, however it is pooled.
    """

    place: Place
    layer: int
    length: float | None


@dataclasses.dataclass(frozen=True)
class Features:
    """A method's choice of feature, for `Model.with_features`.

    Attributes:
      taps: the feature is these end to end, and layers above the highest are not run. With none,
        it is the top layer's output at the model's `pooling`, unscaled.
      frozen_layers: how many of the lowest layers never train, nor then the embeddings. They lie
        below every tap. The backward pass ends above them, and their output is reused.
    """

    taps: tuple[Tap, ...] = ()
    frozen_layers: int = 0

    @classmethod
    def wide(cls, depth: int, pooling: Pooling) -> Self:
        """Adds a lower layer to a text's feature, and both entities to a pair's.

        A pair is read one layer below the top, which is too close to predicting the masked word.
        Saved models depend on these choices, and on those below.
        """
        if pooling == "mean":
            layers = max(depth * 2 // 3, 1), depth
            return cls(tuple(Tap("mean", layer, 0.5**0.5) for layer in layers))
        if depth <= 2:
            return cls((Tap("readout", depth, 1.0),))
        lower = min(depth * 3 // 4, depth - 2)
        entities = Tap("head", lower, 0.5), Tap("tail", lower, 0.5)
        return cls((Tap("readout", depth - 1, 0.5**0.5), *entities))

    @classmethod
    def from_words_up(cls, depth: int) -> Self:
        """Spans a text encoder's depth. One of several labels often hangs on a single word."""
        layers = sorted({1, max(depth // 2, 1), depth})
        return cls(tuple(Tap("mean", layer, len(layers) ** -0.5) for layer in layers))

    @classmethod
    def upper_half(cls, depth: int, pooling: Pooling) -> Self:
        """Like `wide`, with the top layer too, and with the lower half of the layers frozen."""
        taps = cls.wide(depth, pooling).taps
        if max(tap.layer for tap in taps) < depth:
            taps = Tap("readout", depth - 1, 0.5), Tap("readout", depth, 0.5), *taps[1:]
        return cls(taps, min(depth // 2, *(tap.layer - 1 for tap in taps)))

    def check(self, depth: int, pooling: Pooling) -> None:
        if not 0 <= self.frozen_layers < depth:
            raise UserError(f"frozen_layers must be from 0 to {depth - 1} for this encoder.")
        places = get_args(Place if pooling == "readout" else Pooling)
        for tap in self.taps:
            if not self.frozen_layers < tap.layer <= depth:
                raise UserError(
                    f"{tap} must be on a layer from {self.frozen_layers + 1} to {depth}."
                )
            if tap.place not in places:
                raise UserError(f"{tap} must be at one of {', '.join(places)} for these rows.")
