"""A head of your own, and a method that uses it. From the project's folder:

cl-jax run --config demo.py --config.method.name=examples.nearest_mean:NearestMean
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from flax import struct

from cl_jax.method import Head, Method, Setup, with_rows_added


@struct.dataclass
class Sums(Head):
    """Scores a class by the distance to its mean. Zeros mean that an id has no class."""

    sums: np.ndarray  # [classes, width]
    counts: np.ndarray  # [classes]

    def scores(self, features):
        distances = jnp.linalg.norm(features[:, None] - self.centres()[None], axis=-1)
        return jnp.where(self.counts[None] > 0, -distances, -jnp.inf)

    def centres(self):
        return self.sums / self.counts.clip(1)[:, None]

    def add(self, features, labels):
        return self._plus(labels, features, 1)

    def remove(self, features, labels):
        return self._plus(labels, -features, -1)

    def merge(self, source, target):
        return self._plus(target, self.sums[source], self.counts[source]).forget([source])

    def forget(self, labels):
        return self._plus(labels, -self.sums[labels], -self.counts[labels])

    def _plus(self, labels, sums, counts):
        new = Sums(self.sums.copy(), self.counts.copy())
        np.add.at(new.sums, labels, sums)
        np.add.at(new.counts, labels, counts)
        return new


@dataclasses.dataclass(frozen=True)
class NearestMean(Method):
    def setup(self, model, sizes):
        sums = np.zeros((sizes.classes, model.width), np.float32)
        return Setup(extra=Sums(sums, np.zeros(sizes.classes, np.float32)))

    def end_task(self, encoder, state, task):
        return with_rows_added(encoder, state, task.rows)
