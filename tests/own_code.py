"""Methods from outside the package, to be imported by name."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cl_jax import transforms
from cl_jax.method import Method, Objective, Phase, Setup, with_class_means
from cl_jax.methods.agckd import Agckd


@dataclasses.dataclass(frozen=True)
class Diverges(Agckd):
    past_classes: int = 4

    def general_loss(self, features, labels, to, extra):
        poison = jnp.where(to.valid.sum() > self.past_classes, jnp.nan, 1.0)
        return poison * super().general_loss(features, labels, to, extra)


@dataclasses.dataclass(frozen=True)
class Contrastive(Method):
    """Uses all of an objective: the other rows, a teacher's features, the key and its own head."""

    batch_size: int = 4

    def setup(self, model, sizes):
        return Setup(
            transforms.ffn_and_query,
            optax.sgd(0.02),
            auxiliary={"projection": np.eye(model.width, 8, dtype=np.float32)},
            auxiliary_optimizer=optax.sgd(0.02),
        )

    def phases(self, model, task):
        phase = Phase(
            "contrast",
            rows=lambda state, rng: task.rows,
            loss=Objective(self.loss),
            epochs=1,
            batch_size=self.batch_size,
            trains=("weights", "auxiliary"),
            targets=lambda encoder, state, rows: {"teacher": encoder.features(state, rows)},
        )
        return [phase]

    def loss(self, batch):
        noise = 0.01 * jax.random.normal(batch.key, batch.features.shape[1:])
        points = jnp.tanh((batch.features + noise[None]) @ batch.auxiliary["projection"])
        chances = jax.nn.softmax(points @ points.T, where=batch.real[None])
        alike = (chances * (batch.labels[:, None] == batch.labels[None])).sum(axis=1)
        drift = jnp.square(batch.features - batch.targets["teacher"]).mean(axis=1)
        return batch.mean(drift - jnp.log(alike))

    def end_task(self, encoder, state, task):
        return with_class_means(encoder, state, task.rows)


@dataclasses.dataclass(frozen=True)
class Watchful(Agckd):
    """Its hook reads its optimizer's state."""

    def end_task(self, encoder, state, task):
        assert jax.tree.leaves(transforms.protected_share(state.optimizers["weights"]))
        return super().end_task(encoder, state, task)
