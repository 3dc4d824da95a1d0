"""ConPL: consistent prototype learning (Chen, Wu and Shi 2023)."""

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
from cl_jax.method import (
    Encoder,
    Method,
    Phase,
    Prompt,
    Setup,
    Sizes,
    State,
    Task,
    with_class_means,
    with_stored_means,
    with_typical_rows,
)
from cl_jax.models.heads.prototypes import Prototypes
from cl_jax.models.protocol import Model

_LARGEST_GRADIENT = 10.0


@dataclasses.dataclass(frozen=True)
class Conpl(Method):
    """Trains every weight, and pulls stored rows back to prototypes that stay fixed.

    Its `State.extra`, the `old` of its losses, is true for the classes of earlier tasks.

    Attributes:
      epochs: of its three stages, or one number for them all.
      threshold: the alpha of `P^sim` in AGCKD's Eq. 6.
    """

    learning_rate: PositiveFloat = 2e-5
    batch_size: PositiveInt = 4
    epochs: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] | NonNegativeInt = (1, 1, 3)
    threshold: float = 0.1
    defaults_by_data: ClassVar[Mapping[str, Mapping[str, object]]] = {"tacred": {"batch_size": 5}}

    def encoder_dropout(self) -> float:
        return 0.1

    def prompt(self) -> Prompt:
        return Prompt("{head} [MASK] {tail} . {sentence}", marked=True, plain_names=True)

    def setup(self, model: Model, sizes: Sizes) -> Setup:
        clip = optax.clip_by_global_norm(_LARGEST_GRADIENT)
        return Setup(
            trainable=lambda params: True,
            optimizer=optax.chain(clip, optax.adam(self.learning_rate)),
            memory=sizes.classes,
            extra=np.zeros(sizes.classes, bool),
        )

    def phases(self, model: Model, task: Task) -> Sequence[Phase]:
        new, epochs = task.rows, np.broadcast_to(self.epochs, 3).tolist()
        stage = functools.partial(Phase, batch_size=self.batch_size, fresh_optimizer=True)
        from_stored_rows = functools.partial(with_stored_means, labels=new.labels)
        return (
            stage(
                "stage 1",
                rows=lambda state, rng: state.memory.rows + new + new,
                loss=self.classification_loss,
                epochs=epochs[0],
                start=functools.partial(with_class_means, rows=new + task.names),
            ),
            stage(
                "stage 2",
                rows=lambda state, rng: state.memory.rows + new,
                loss=self.consistency_loss,
                epochs=epochs[1],
                start=functools.partial(with_typical_rows, rows=new),
                after_epoch=from_stored_rows,
            ),
            stage(
                "stage 3",
                rows=lambda state, rng: state.memory.rows,
                loss=self.distribution_loss,
                epochs=epochs[2],
                finish=from_stored_rows,
            ),
        )

    def end_task(self, encoder: Encoder, state: State, task: Task) -> State:
        return state.replace(extra=np.array(state.prototypes.valid))

    def classification_loss(
        self, features: jax.Array, labels: jax.Array, to: Prototypes, old: jax.Array
    ) -> jax.Array:
        scores = to.scores(features)
        similarity = losses.similarity_loss(scores, labels, self.threshold)
        # A best rival within the threshold is listed twice, as in its authors' code.
        hinges = losses.hinges(scores, labels, self.threshold)
        rival = jax.nn.one_hot(hinges.argmax(axis=1), len(to.valid), dtype=bool) & (hinges > 0)
        lead = scores - jnp.take_along_axis(scores, labels[:, None], axis=1)
        similarity = jnp.logaddexp(similarity, jnp.where(rival, lead, -1e9).max(axis=1))
        return losses.cross_entropy(scores, labels) + similarity

    def consistency_loss(
        self, features: jax.Array, labels: jax.Array, to: Prototypes, old: jax.Array
    ) -> jax.Array:
        """Adds, for an old row, the squared error between its softmax and its prototype's."""
        error = jnp.square(jax.nn.softmax(features) - jax.nn.softmax(to.vectors[labels])).mean(1)
        return self.classification_loss(features, labels, to, old) + old[labels] * error

    def distribution_loss(
        self, features: jax.Array, labels: jax.Array, to: Prototypes, old: jax.Array
    ) -> jax.Array:
        """Adds the squared error between an old row's and its prototype's cosines to old ones."""
        present, wanted = (jnp.where(old, to.scores(x), 0) for x in (features, to.vectors[labels]))
        error = old[labels] * jnp.square(present - wanted).sum(axis=1) / jnp.maximum(old.sum(), 1)
        return self.consistency_loss(features, labels, to, old) + error
