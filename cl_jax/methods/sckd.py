"""SCKD: serial contrastive knowledge distillation (Wang, Wang and Hu 2023)."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from cl_jax.core import losses
from cl_jax.core.arrays import Array, Params, PyTree, unit
from cl_jax.core.groups import by_class
from cl_jax.data import augment
from cl_jax.method import (
    Encoder,
    LossInputs,
    Model,
    Objective,
    Phase,
    Prototypes,
    Rows,
    Setup,
    Sizes,
    State,
    Task,
    with_class_means,
)
from cl_jax.methods import _parts

_DRAWS, _POINTS, _TEMPERATURE = 10, 10, 2.0


@dataclasses.dataclass(frozen=True)
class Sckd(_parts.OnMarkers):
    """Distils the last task's model at three depths, and contrasts rows with made-up points.

    `State.auxiliary` is the projection and the classifier. `State.extra` has their copy from the
    last task's `end`, which predicts and teaches; the `old` classes; each class's `deviation`; and
    the `pool` of points with their `pool_labels`, -1 where there is none.

    Attributes:
      epochs: of cross-entropy, of the full loss on new rows, and of it on stored rows.
      hidden: the width of the projection.
      swap_threshold: the cosine from which two entities may take each other's place.
    """

    learning_rate: PositiveFloat = 1e-5
    classifier_learning_rate: PositiveFloat = 1e-3
    batch_size: PositiveInt = 16
    epochs: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] | NonNegativeInt = (5, 15, 20)
    hidden: PositiveInt = 768
    swap_threshold: float = 0.95

    def setup(self, model: Model, sizes: Sizes) -> Setup:
        top = self._new_top(np.random.default_rng(0), model.width, sizes.classes)
        points = _POINTS * sizes.classes + sizes.rows
        adam = optax.adam(self.learning_rate)
        return Setup(
            trainable=lambda params: True,
            optimizer=adam,
            memory=sizes.classes,
            extra={
                "end": top,
                "old": np.zeros(sizes.classes, bool),
                "deviation": np.zeros((sizes.classes, self.hidden), np.float32),
                "pool": np.zeros((points, self.hidden), np.float32),
                "pool_labels": np.full(points, -1, np.int32),
            },
            auxiliary=top,
            auxiliary_optimizer=_parts.classifier_apart(
                optax.adam(self.classifier_learning_rate), adam
            ),
        )

    def phases(self, model: Model, task: Task) -> Sequence[Phase]:
        new, teacher = task.rows, _parts.Teacher()
        swapped: dict[bytes, Rows] = {}

        def begin(encoder: Encoder, state: State) -> State:
            old, at_hand = np.array(state.prototypes.valid), state.memory.rows + new
            top = self._new_top(task.rng(), model.width, len(old))
            if old.any():
                top = state.auxiliary | {"classifier": top["classifier"]}
                if model.pooling == "readout":
                    swapped.update(self.swaps(at_hand, encoder.features(state, at_hand)))
            teacher.look(encoder, state, with_swaps(at_hand))
            known = state.prototypes.with_classes(new.labels)
            return state.replace(auxiliary=top, prototypes=known, extra=state.extra | {"old": old})

        def with_swaps(rows: Rows) -> Rows:
            return sum((swapped[key] for key in rows.identities() if key in swapped), rows)

        epochs = np.broadcast_to(self.epochs, 3).tolist()
        stage = functools.partial(
            Phase, batch_size=self.batch_size, trains=("weights", "auxiliary"), fresh_optimizer=True
        )
        full = functools.partial(stage, loss=Objective(full_loss), targets=teacher.targets)
        return (
            stage("warm-up", lambda *_: new, Objective(first_loss), epochs[0], start=begin),
            full(
                "new rows",
                lambda *_: with_swaps(new),
                epochs=epochs[1],
                start=functools.partial(_with_pool, task=task),
            ),
            full(
                "stored rows",
                lambda state, _: with_swaps(state.memory.rows),
                epochs=epochs[2],
                start=functools.partial(_with_nearest_stored, rows=new),
            ),
        )

    def end_task(self, encoder: Encoder, state: State, task: Task) -> State:
        end = {
            "end": _parts.on_host(state.auxiliary),
            "pool": np.zeros(state.extra["pool"].shape, np.float32),
        }
        state = with_class_means(encoder, state, state.memory.rows)
        return state.replace(extra=state.extra | end)

    def scores(self, prototypes: Prototypes, extra: PyTree, features: jax.Array) -> jax.Array:
        logits = _parts.linear(extra["end"]["classifier"], hidden(extra["end"], features))
        return jnp.where(prototypes.valid, logits, -jnp.inf)

    def swaps(self, rows: Rows, features: np.ndarray) -> dict[bytes, Rows]:
        """For a row, its copy with one entity replaced by the most alike other, if that is near."""
        names = [augment.entity(rows, row, which) for row in range(len(rows)) for which in (0, 1)]
        kinds = np.unique([str(name) for name in names], return_inverse=True)[1]
        markers, found = unit(features.reshape(len(names), -1)), {}
        for row, key in enumerate(rows.identities()):
            both_rows = slice(2 * row, 2 * row + 2)
            cosines = np.where(kinds[both_rows, None] == kinds, -1, markers[both_rows] @ markers.T)
            cosines[:, both_rows] = -1
            if cosines.max() >= self.swap_threshold:
                which, other = divmod(int(cosines.argmax()), len(names))
                found[key] = augment.with_entities(
                    rows[[row]], which, rows[[other // 2]], other % 2
                )
        return found

    def _new_top(self, rng: np.random.Generator, width: int, classes: int) -> Params:
        return {
            "projection": _parts.new_linear(rng, width, self.hidden),
            "norm": _parts.new_norm(self.hidden),
            "classifier": _parts.new_linear(rng, self.hidden, classes, bias=False),
        }


def projected(top: Params, features: Array) -> Array:
    """u."""
    return _parts.linear(top["projection"], features)


def hidden(top: Params, features: Array, key: jax.Array | None = None) -> Array:
    """z. With a key, half of the feature's numbers are dropped."""
    if key is not None:
        features = 2 * features * jax.random.bernoulli(key, 0.5, features.shape)
    return _parts.layer_norm(_parts.gelu(projected(top, features)), top["norm"])


def first_loss(batch: LossInputs) -> jax.Array:
    z = hidden(batch.auxiliary, batch.features, batch.key)
    logits = _parts.among(batch.prototypes.valid, _parts.linear(batch.auxiliary["classifier"], z))
    return batch.mean(losses.cross_entropy(logits, batch.labels))


def full_loss(batch: LossInputs) -> jax.Array:
    top, extra, f = batch.auxiliary, batch.extra, batch.features
    draws = jax.vmap(lambda key: hidden(top, f, key))(jax.random.split(batch.key, 2 * _DRAWS + 1))
    anchor, z, fresh = draws[0], draws[1 : 1 + _DRAWS], draws[1 + _DRAWS :]
    logits = _parts.linear(top["classifier"], z)
    seen = _parts.among(batch.prototypes.valid, logits)
    taught, teachers = extra["old"].any(), jax.lax.stop_gradient(hidden(extra["end"], f))
    per_row = jax.vmap(losses.cross_entropy, (0, None))(seen, batch.labels).mean(axis=0)
    per_row += triplet_loss(
        anchor,
        jnp.where(taught, teachers, anchor),
        batch.labels,
        extra["pool"],
        extra["pool_labels"],
    )
    distilled = cosine_loss(f, batch.targets) + cosine_loss(anchor, teachers)
    distilled += prediction_loss(
        logits, _parts.linear(extra["end"]["classifier"], fresh), extra["old"]
    )
    return batch.mean(per_row + taught * distilled) + (agreement_loss(seen) * batch.real).sum()


def agreement_loss(logits: jax.Array) -> jax.Array:
    """For `[draws, n, classes]`: the mean KL divergence of a draw from the draws' mean logits."""
    each, shared = jax.nn.log_softmax(logits), jax.nn.log_softmax(logits.mean(axis=0))
    return (jnp.exp(each) * (each - shared)).sum(axis=-1).mean(axis=0)


def triplet_loss(
    anchor: Array, guide: Array, labels: Array, pool: Array, owners: Array
) -> jax.Array:
    """With margin one. The positive is farthest from the guide, and the negative nearest to it."""
    distances = (pool * pool).sum(axis=1) - 2 * guide @ pool.T
    same, other = owners == labels[:, None], (owners != labels[:, None]) & (owners >= 0)
    chosen = (
        jnp.where(same, distances, -jnp.inf).argmax(1),
        jnp.where(other, distances, jnp.inf).argmin(1),
    )
    positive, negative = (
        jnp.sqrt(jnp.square(anchor - pool[at]).sum(axis=1) + 1e-12) for at in chosen
    )
    return jnp.where(other.any(axis=1), jax.nn.relu(positive - negative + 1), 0)


def cosine_loss(student: Array, teacher: Array) -> jax.Array:
    return 1 - (unit(student) * unit(teacher)).sum(axis=-1)


def prediction_loss(logits: Array, teachers: Array, old: Array) -> jax.Array:
    """For `[draws, n, classes]`: the mean soft cross-entropy over the old classes."""
    student, teacher = (_parts.among(old, x / _TEMPERATURE) for x in (logits, teachers))
    return _parts.soft_cross_entropy(student, jax.nn.softmax(teacher)).mean(axis=0)


def _with_pool(encoder: Encoder, state: State, task: Task) -> State:
    """Draws points along each class's deviation, and adds the new rows' own."""
    rows, rng, deviation = (
        state.memory.rows + task.rows,
        task.rng(1),
        np.array(state.extra["deviation"]),
    )
    z = np.asarray(hidden(_parts.on_host(state.auxiliary), encoder.features(state, rows)))
    points, owners = [z[len(state.memory.rows) :]], [task.rows.labels]
    for label, members in by_class(rows.labels).items():
        if label in task.rows.labels:
            deviation[label] = z[members].std(axis=0, ddof=len(members) > 1)
        points.append(z[members].mean(axis=0) + deviation[label] * rng.normal(size=(_POINTS, 1)))
        owners.append(np.full(_POINTS, label))
    labels = np.concatenate(owners).astype(np.int32)
    spare = len(state.extra["pool"]) - len(labels)
    pool = np.pad(np.concatenate(points, dtype=np.float32), ((0, spare), (0, 0)))
    labels = np.pad(labels, (0, spare), constant_values=-1)
    return state.replace(
        extra=state.extra | {"deviation": deviation, "pool": pool, "pool_labels": labels}
    )


def _with_nearest_stored(encoder: Encoder, state: State, rows: Rows) -> State:
    u = projected(_parts.on_host(state.auxiliary), encoder.features(state, rows))
    nearest = [
        members[np.square(u[members] - u[members].mean(axis=0)).sum(axis=1).argmin()]
        for members in by_class(rows.labels).values()
    ]
    return state.replace(memory=state.memory.holding(state.memory.rows + rows[nearest]))
