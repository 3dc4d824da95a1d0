"""An architecture, and how it is run."""

import dataclasses

import jax.numpy as jnp
from jax.typing import DTypeLike

from cl_jax.data.recipe import Recipe
from cl_jax.models.architectures import Architecture
from cl_jax.models.features import Features, Place, Pooling


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """All that decides the computation, apart from the weights.

    Attributes:
      dtype: the dtype of the products. Weights, normalization and softmax stay float32.
      recipe: what `mean` stands for at the architecture's last layer.
      lead: how many tokens come before a plain text.
      unrolled: whether each layer has params of its own, as `network.unstacked` gives them. That
        is the form that is translated to ONNX.
      states_layer: if set, from 1, the network gives the feature and each token's output there.
      attention_layers: if set too, it gives that output, these layers' attention weights, and the
        top layer's output.
    """

    architecture: Architecture
    pooling: Pooling
    features: Features = dataclasses.field(default_factory=Features)
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32
    recipe: Recipe = dataclasses.field(default_factory=Recipe)
    lead: int = 1
    unrolled: bool = False
    states_layer: int = 0
    attention_layers: range = range(0)

    @property
    def top(self) -> int:
        """The highest layer that is run."""
        return max((tap.layer for tap in self.features.taps), default=self.architecture.layers)

    @property
    def whole(self) -> bool:
        return self.top == self.architecture.layers

    @property
    def embeds(self) -> bool:
        """Whether the recipe's embedding is part of the feature."""
        return self.whole and "mean" in self.places(top=True)

    @property
    def width(self) -> int:
        tokens, taps = self.architecture.width, self.features.taps
        of_top = sum(tap[:2] == ("mean", self.top) for tap in taps) if taps else 1
        return tokens * max(len(taps), 1) + self.embeds * of_top * (
            self.recipe.width(tokens) - tokens
        )

    def places(self, top: bool) -> set[Place]:
        """Where the top layer is read, or else where any other is."""
        tapped = {tap.place for tap in self.features.taps if (tap.layer == self.top) == top}
        return tapped or ({self.pooling} if top else set())
