"""ERDA: embedding space regularization and data augmentation (Qin and Joty 2022)."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from cl_jax.core import losses
from cl_jax.core.arrays import Array, unit
from cl_jax.core.groups import rank_in_class
from cl_jax.core.memory import most_typical
from cl_jax.data import augment
from cl_jax.method import (
    Encoder,
    LossInputs,
    Method,
    Model,
    Objective,
    Phase,
    Rows,
    Setup,
    Sizes,
    State,
    Task,
    with_class_means,
)

_MARGIN, _CORRUPTION_MARGIN, _CORRUPTION_WEIGHT = 0.2, 0.01, 0.1
_ROWS_A_PAIR = 16


@dataclasses.dataclass(frozen=True)
class Erda(Method):
    """Trains with margins towards prototypes, on new rows and on like ones from a corpus.

    The memory holds each class's name, and after it the class's one stored row.

    Attributes:
      epochs: on the new rows, and on them with the stored ones.
      corpus: a file of unlabelled entity pairs to retrieve from. Without it, nothing is retrieved.
      same_pair_threshold: the cosine above which a sentence with a row's two entities is taken.
      nearest_threshold: failing those, the cosine from which the nearest sentence is.
    """

    learning_rate: PositiveFloat = 2e-5
    batch_size: PositiveInt = 5
    epochs: tuple[NonNegativeInt, NonNegativeInt] | NonNegativeInt = (1, 2)
    corpus: str | None = None
    same_pair_threshold: float = 0.65
    nearest_threshold: float = -1.0
    defaults_by_data: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "tacred": {"nearest_threshold": 0.96}
    }

    def setup(self, model: Model, sizes: Sizes) -> Setup:
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(self.learning_rate))
        return Setup(lambda params: True, optimizer, memory=2 * sizes.classes)

    def unlabelled_file(self) -> str | None:
        return self.corpus

    def phases(self, model: Model, task: Task) -> Sequence[Phase]:
        new = task.rows

        def begin(encoder: Encoder, state: State) -> State:
            nonlocal new
            if task.unlabelled is not None and len(state.memory.rows):
                features = (encoder.features(state, rows) for rows in (new, task.unlabelled))
                new += self.retrieve(new, task.unlabelled, *features)
            return _storing(state, task.names)

        def store(encoder: Encoder, state: State) -> State:
            typical = most_typical(encoder.features(state, task.rows), task.rows.labels)
            return _storing(state, task.rows[typical])

        def with_corrupted(state: State, rng: np.random.Generator) -> Rows:
            stored = _stored(state)
            if model.pooling == "mean":
                return new + stored
            donors = (new + stored)[rng.integers(len(new) + len(stored), size=len(stored))]
            head, tail = (augment.with_entities(stored, which, donors) for which in (0, 1))
            return new + stored + head + tail

        def no_targets(encoder: Encoder, state: State, rows: Rows) -> np.ndarray:
            return np.full(len(rows), np.nan, np.float32)

        def gold_before_corruption(encoder: Encoder, state: State, rows: Rows) -> np.ndarray:
            stored, targets = _stored(state), no_targets(encoder, state, rows)
            prototypes = unit(np.asarray(state.prototypes.vectors)[stored.labels])
            gold = (unit(encoder.features(state, stored)) * prototypes).sum(axis=1)
            corrupted = targets[len(new) + len(stored) :]
            corrupted[:] = np.resize(gold, len(corrupted))
            return targets

        stage = functools.partial(
            Phase,
            loss=Objective(loss),
            batch_size=self.batch_size,
            fresh_optimizer=True,
            before_epoch=lambda encoder, state: self.end_task(encoder, state, task),
        )
        first, second = np.broadcast_to(self.epochs, 2).tolist()
        # Each epoch is a phase, since each has a new optimizer.
        on_new = stage("new rows", lambda *_: new, epochs=1, targets=no_targets)
        on_all = stage("stored rows", with_corrupted, epochs=1, targets=gold_before_corruption)
        return (
            dataclasses.replace(on_new, epochs=0, start=begin),
            *[on_new] * first,
            dataclasses.replace(on_all, epochs=0, start=store),
            *[on_all] * second,
        )

    def end_task(self, encoder: Encoder, state: State, task: Task) -> State:
        """Each prototype is the mean of its class's name and stored row."""
        return with_class_means(encoder, state, state.memory.rows)

    def retrieve(self, rows: Rows, corpus: Rows, own: np.ndarray, theirs: np.ndarray) -> Rows:
        """Corpus rows like these rows, under their labels, given the features of both."""
        by_pair = collections.defaultdict(list)
        for row in range(len(corpus)):
            by_pair[_pair(corpus, row)].append(row)
        # An encoder's raw features all point much the same way, which would pass any threshold.
        centre = theirs.mean(axis=0)
        own, theirs = unit(own - centre), unit(theirs - centre)
        found: dict[tuple[int, int], None] = {}
        for row, label in enumerate(rows.labels.tolist()):
            cosines = theirs @ own[row]
            same = by_pair[_pair(rows, row)][:_ROWS_A_PAIR] if rows.entities[row].any() else []
            taken = [other for other in same if cosines[other] > self.same_pair_threshold]
            if not taken and cosines.max() >= self.nearest_threshold:
                taken = [int(cosines.argmax())]
            found |= dict.fromkeys((other, label) for other in taken)
        others, labels = np.array(list(found), np.int32).reshape(-1, 2).T
        return dataclasses.replace(corpus[others], labels=labels)


def loss(batch: LossInputs) -> jax.Array:
    """A corrupted row's target is its original's gold cosine. The other rows' is NaN."""
    cosines, true = batch.prototypes.scores(batch.features), jnp.isnan(batch.targets)
    gold = jnp.take_along_axis(cosines, batch.labels[:, None], axis=1)[:, 0]
    too_near = jax.nn.relu(gold - jnp.where(true, 0, batch.targets) + _CORRUPTION_MARGIN)
    base = base_loss(cosines, batch.labels, batch.prototypes.valid)
    return _mean(base, batch.real & true) + _CORRUPTION_WEIGHT * _mean(too_near, batch.real & ~true)


def base_loss(cosines: jax.Array, labels: jax.Array, seen: Array) -> jax.Array:
    """Cross-entropy, the rivals' hinges over the count of classes, and the best rival's hinge."""
    hinges = losses.hinges(cosines, labels, _MARGIN)
    return losses.cross_entropy(cosines, labels) + hinges.sum(1) / seen.sum() + hinges.max(1)


def _mean(values: jax.Array, counted: jax.Array) -> jax.Array:
    return jnp.where(counted, values, 0).sum() / jnp.maximum(counted.sum(), 1)


def _pair(rows: Rows, row: int) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(augment.entity(rows, row, which)) for which in (augment.HEAD, augment.TAIL))


def _stored(state: State) -> Rows:
    return state.memory.rows[rank_in_class(state.memory.rows.labels) > 0]


def _storing(state: State, rows: Rows) -> State:
    return state.replace(memory=state.memory.holding(state.memory.rows + rows))
