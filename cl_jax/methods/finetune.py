"""Plain training on each task in turn (the papers' SeqRun), and the base of the replay methods."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

import jax
import numpy as np
import optax
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cl_jax import transforms
from cl_jax.core import losses
from cl_jax.core.memory import most_typical
from cl_jax.core.rows import Rows
from cl_jax.method import Encoder, Method, Phase, Setup, Sizes, State, Task, with_class_means
from cl_jax.models.heads.prototypes import Prototypes
from cl_jax.models.protocol import Model


@dataclasses.dataclass(frozen=True)
class Finetune(Method):
    """Trains every weight with cross-entropy on the current task's rows alone.

    A linear head trains with the encoder. Prototypes are instead set to the class means of the
    rows at hand, before the first epoch and after each.

    Attributes:
      prototype_learning_rate: the rate of a linear head.
      decay: whether the learning rates fall linearly to zero over each task.
      correction: whether to project the updates of the query and FFN kernels away from one
        pooled input of each earlier class. The other weights train freely. Without replay, that
        input comes from one stored row a class, which is never trained on.
      head_epochs: for how many epochs a linear head trains alone, before each task but the first.
        Otherwise the new classes start far behind the old. With no old rows to resist, the encoder
        closes that gap by giving every row the same feature, and never recovers.
    """

    learning_rate: PositiveFloat = 2e-5
    prototype_learning_rate: PositiveFloat = 2e-5
    weight_decay: NonNegativeFloat = 0.01
    batch_size: PositiveInt = 5
    epochs: PositiveInt = 2
    decay: bool = False
    correction: bool = False
    head_epochs: NonNegativeInt = 0
    defaults_by_data: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "newsgroups": {"head_epochs": 2}
    }

    def setup(self, model: Model, sizes: Sizes) -> Setup:
        optimizer, for_head = (
            optax.adamw(rate, weight_decay=self.weight_decay)
            for rate in (self.learning_rate, self.prototype_learning_rate)
        )
        if self.correction:
            project = transforms.project_updates(
                transforms.ffn_and_query, sizes.classes, stacked=model.stacked
            )
            optimizer = optax.chain(optimizer, project)
        return Setup(lambda params: True, optimizer, for_head, model.head, self.capacity(sizes))

    def phases(self, model: Model, task: Task) -> Sequence[Phase]:
        def means(encoder: Encoder, state: State) -> State:
            return with_class_means(encoder, state, self.at_hand(state, task))

        def open_classes(encoder: Encoder, state: State) -> State:
            return state.replace(prototypes=state.prototypes.with_classes(task.rows.labels))

        def protect(encoder: Encoder, state: State) -> State:
            return encoder.protect(state, state.memory.rows) if self.correction else state

        phase = Phase(
            "training",
            rows=lambda state, rng: self.epoch(self.at_hand(state, task), rng),
            loss=_cross_entropy,
            epochs=self.epochs,
            batch_size=self.batch_size,
            decay=self.decay,
            before_epoch=protect,
        )
        if model.head == "dot":
            both = dataclasses.replace(phase, trains=("weights", "prototypes"), start=open_classes)
            alone = dataclasses.replace(
                both, name="head", trains=("prototypes",), epochs=self.head_epochs, decay=False
            )
            return [alone, both] if task.index and self.head_epochs else [both]
        return [dataclasses.replace(phase, start=means, after_epoch=means)]

    def end_task(self, encoder: Encoder, state: State, task: Task) -> State:
        return state.replace(memory=state.memory.holding(self.to_store(encoder, state, task)))

    def capacity(self, sizes: Sizes) -> int:
        return sizes.classes if self.correction else 0

    def at_hand(self, state: State, task: Task) -> Rows:
        """The rows that this task may train on."""
        return task.rows

    def epoch(self, rows: Rows, rng: np.random.Generator) -> Rows:
        return rows

    def to_store(self, encoder: Encoder, state: State, task: Task) -> Rows:
        """The memory's content after this task."""
        if not self.correction:
            return state.memory.rows
        typical = most_typical(encoder.features(state, task.rows), task.rows.labels)
        return state.memory.rows + task.rows[typical]


def _cross_entropy(features: jax.Array, labels: jax.Array, to: Prototypes, _: object) -> jax.Array:
    return losses.cross_entropy(to.scores(features), labels)
