"""Class means under a shared, shrunk covariance, on a frozen encoder."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from pydantic import NonNegativeFloat, PositiveFloat

from cl_jax import discriminant
from cl_jax.method import Encoder, Method, Setup, Sizes, State, Task
from cl_jax.models.model import Model
from cl_jax.prototypes import Prototypes
from cl_jax.rows import Rows
from cl_jax.scatter import Summary


@struct.dataclass
class Statistics:
    """Every class's `Summary` in arrays of fixed shape, in which zeros mean empty.

    Attributes:
      factors: `[capacity, width]`, the classes' scatter factors end to end in order of id.
      ranks: `[classes]`, how many of those rows are each class's.
      names: `[classes, width]`, the feature of each class's name.
      center, whitener, gains: derived from the others; see `discriminant.Head`.
    """

    counts: Any
    means: Any
    factors: Any
    ranks: Any
    names: Any
    center: Any
    whitener: Any
    gains: Any

    @classmethod
    def empty(cls, sizes: Sizes, width: int) -> Self:
        capacity = min(sizes.rows, sizes.classes * width)
        rows = sizes.classes, capacity, sizes.classes, 1, width
        means, factors, names, center, whitener = (np.zeros((n, width), np.float32) for n in rows)
        counts, ranks, gains = (
            np.zeros(sizes.classes, t) for t in (np.int32, np.int32, np.float32)
        )
        return cls(counts, means, factors, ranks, names, center, whitener, gains)

    def summaries(self) -> dict[int, Summary]:
        counts, means = np.asarray(self.counts).tolist(), np.asarray(self.means, np.float64)
        factors = np.split(np.asarray(self.factors), np.asarray(self.ranks).cumsum())
        return {
            label: Summary(count, means[label], factors[label].astype(np.float64))
            for label, count in enumerate(counts)
            if count
        }

    def holding(self, classes: Mapping[int, Summary]) -> "Statistics":
        counts, ranks, means, factors = (
            np.zeros(like.shape, like.dtype)
            for like in (self.counts, self.ranks, self.means, self.factors)
        )
        end = 0
        for label in sorted(classes):
            own = classes[label].compact()
            counts[label], ranks[label], means[label] = own.count, len(own.factor), own.mean
            factors[end : (end := end + len(own.factor))] = own.factor
        names = np.asarray(self.names) * (counts > 0)[:, None]
        return dataclasses.replace(
            self, counts=counts, ranks=ranks, means=means, factors=factors, names=names
        )


@dataclasses.dataclass(frozen=True)
class Analytic(Method):
    """Learns in closed form, so task order does not matter and a class can be removed exactly.

    Attributes:
      shrinkage: how far the covariance is pulled to a sphere, for a given number of rows.
      name_weight: how many examples a class's name counts as, if the names tell the classes apart.
    """

    shrinkage: PositiveFloat = 1.0
    name_weight: NonNegativeFloat = 1.0

    def view(self, model: Model) -> Model:
        return model.widened()

    def setup(self, model: Model, sizes: Sizes) -> Setup:
        return Setup(extra=Statistics.empty(sizes, model.width))

    def end_task(self, encoder: Encoder, state: State, task: Task) -> State:
        features, classes = encoder.features(state, task.rows), state.extra.summaries()
        for label in np.unique(task.rows.labels).tolist():
            new = Summary.of(features[task.rows.labels == label])
            classes[label] = classes[label] + new if label in classes else new
        return self.holding(self.with_names(encoder, state, task.names), classes)

    def scores(self, prototypes: Prototypes, extra: Any, features: jax.Array) -> jax.Array:
        exact = jax.lax.Precision.HIGHEST
        whitened = jnp.matmul(features - extra.center, extra.whitener, precision=exact)
        return prototypes.scores(whitened) * jnp.where(prototypes.valid, extra.gains, 1)

    def centres(self, state: State) -> Any:
        return state.extra.means

    def with_names(self, encoder: Encoder, state: State, names: Rows) -> State:
        features = np.array(state.extra.names)
        features[names.labels] = encoder.features(state, names)
        return state.replace(extra=dataclasses.replace(state.extra, names=features))

    def holding(self, state: State, classes: Mapping[int, Summary]) -> State:
        """The state that knows just these classes. It is fitted to them as stored, in float32."""
        extra = state.extra.holding(classes)
        center, whitener, prototypes, gains = self.fit(extra.summaries(), extra.names)
        return state.replace(
            prototypes=Prototypes(prototypes, extra.counts > 0),
            extra=dataclasses.replace(extra, center=center, whitener=whitener, gains=gains),
        )

    def fit(self, classes: Mapping[int, Summary], names: np.ndarray) -> discriminant.Head:
        return discriminant.fit(classes, names, self.shrinkage, self.name_weight)
