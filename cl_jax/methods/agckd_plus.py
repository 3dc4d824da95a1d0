"""Gradient correction under `analytic`'s head: the most accurate method here for relations."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

import jax
import numpy as np
import optax
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cl_jax import transforms
from cl_jax.core import losses
from cl_jax.core.groups import rank_in_class
from cl_jax.core.memory import most_typical
from cl_jax.core.rows import Rows
from cl_jax.method import (
    Encoder,
    Features,
    Phase,
    Prompt,
    Setup,
    Sizes,
    State,
    Task,
    with_class_means,
)
from cl_jax.methods.analytic import Analytic
from cl_jax.models.heads.prototypes import Prototypes
from cl_jax.models.protocol import Model

# Of a large new class, so many rows serve to aim at and to measure drift.
_ROWS_A_CLASS = 20
_RIDGE = 0.1
_MANY_CLASSES, _NARROW = 64, 768


@dataclasses.dataclass(frozen=True)
class AgckdPlus(Analytic):
    """Trains the upper layers towards class means, then summarizes the new classes as `analytic`.

    One row a class is stored. It is never trained on: it is protected, and it shows the drift.

    Attributes:
      first_epochs: for the first task. `epochs` is for each later one.
      scale: the factor on the cosines in the loss.
      correction: whether updates are projected away from the stored rows' inputs.
      drift: whether old classes' means and names are moved with the encoder.
      boost: how many times faster a task of 64 classes or more is learnt. The factor falls with the
        square of fewer classes, to one, since fast learning of a few harms all the others.
    """

    learning_rate: PositiveFloat = 5e-5
    weight_decay: NonNegativeFloat = 0.01
    batch_size: PositiveInt = 10
    first_epochs: NonNegativeInt = 1
    epochs: NonNegativeInt = 2
    scale: PositiveFloat = 10.0
    correction: bool = True
    drift: bool = True
    boost: PositiveFloat = 1.0
    # Chosen on Banking77's training rows.
    defaults_for_texts: ClassVar[Mapping[str, object]] = {
        "batch_size": 24,
        "boost": 10.0,
        "first_epochs": 5,
    }

    def prompt(self) -> Prompt:
        return Prompt("{sentence} [SEP] {head} [MASK] {tail} .", token_types=True)

    def view(self, model: Model) -> Model:
        return model.with_features(Features.upper_half(model.depth, model.pooling))

    def setup(self, model: Model, sizes: Sizes) -> Setup:
        adamw = optax.adamw(self.learning_rate, weight_decay=self.weight_decay)
        return Setup(
            trainable=transforms.ffn_and_query,
            optimizer=transforms.gradient_correction(
                adamw, transforms.ffn_and_query, sizes.classes, stacked=model.stacked
            ),
            memory=sizes.classes,
            extra=super().setup(model, sizes).extra,
        )

    def phases(self, model: Model, task: Task) -> Sequence[Phase]:
        if not (epochs := self.epochs if task.index else self.first_epochs):
            return ()
        some, drift = task.rows[rank_in_class(task.rows.labels) < _ROWS_A_CLASS], _Drift()

        def start(encoder: Encoder, state: State) -> State:
            drift.mark(encoder, state, state.memory.rows + some)
            if self.correction:
                state = encoder.protect(state, state.memory.rows)
            return _aim_at_class_means(encoder, state, some)

        phase = Phase(
            "training",
            rows=lambda state, rng: task.rows,
            loss=self.loss,
            epochs=epochs,
            batch_size=self.batch_size,
            decay=True,
            start=start,
            rate=self._rate(model, len(task.names)),
        )
        return [dataclasses.replace(phase, finish=drift.follow) if self.drift else phase]

    def _rate(self, model: Model, classes: int) -> float:
        """A feature that is wider than MiniLM's gets less of the boost, in proportion."""
        share = min(classes / _MANY_CLASSES, 1) ** 2 * min(_NARROW / model.width, 1)
        return max(self.boost * share, 1.0)

    def loss(self, features: jax.Array, labels: jax.Array, to: Prototypes, _: object) -> jax.Array:
        return losses.cross_entropy(self.scale * to.scores(features), labels)

    def end_task(self, encoder: Encoder, state: State, task: Task) -> State:
        stored = state.memory.rows
        new = task.rows[~np.isin(task.rows.labels, stored.labels)]
        stored += new[most_typical(encoder.features(state, new), new.labels)]
        return super().end_task(encoder, state.replace(memory=state.memory.holding(stored)), task)


def _aim_at_class_means(encoder: Encoder, state: State, rows: Rows) -> State:
    """The loss sees plain means as prototypes. Whitened ones, as in scoring, teach less."""
    known = np.asarray(state.extra.counts) > 0
    state = state.replace(prototypes=Prototypes(np.array(state.extra.means), known))
    return with_class_means(encoder, state, rows[~known[rows.labels]])


class _Drift:
    """Infers how training moved the old classes from how it moved the rows at hand."""

    def mark(self, encoder: Encoder, state: State, rows: Rows) -> None:
        self._rows, self._before = rows, encoder.features(state, rows)

    def follow(self, encoder: Encoder, state: State) -> State:
        if not (known := np.asarray(state.extra.counts) > 0).any():
            return state
        moves = encoder.features(state, self._rows) - self._before
        means, names = np.array(state.extra.means), np.array(state.extra.names)
        for points in (means, names):
            points[known] += _regress(self._before, moves, points[known])
        return state.replace(extra=dataclasses.replace(state.extra, means=means, names=names))


def _regress(x: np.ndarray, y: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Fits an affine map from the rows of `x` to those of `y`, with a ridge, and applies it."""
    centre, level = x.mean(axis=0, dtype=np.float64), y.mean(axis=0, dtype=np.float64)
    gram = (x - centre) @ (x - centre).T
    gram += (_RIDGE * gram.diagonal().mean() + 1e-12) * np.eye(len(x))
    return level + (at - centre) @ (x - centre).T @ np.linalg.solve(gram, y - level)
