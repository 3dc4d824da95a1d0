"""CEAR: continual extraction of analogous relations (Zhao, Cui and Hu 2023)."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cl_jax.core import losses
from cl_jax.core.arrays import Array, Params, PyTree, unit
from cl_jax.core.groups import by_class, class_means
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

Share = Annotated[float, Field(ge=0, le=1)]
_CONTRAST_WIDTH, _COPIES = 64, 4


@dataclasses.dataclass(frozen=True)
class Cear(_parts.OnMarkers):
    """Replays an augmented memory, under a linear and a contrastive head that distil their past.

    `State.auxiliary` is both heads. `State.extra` has their copy from the last task's `end`, which
    predicts and teaches; the `old` classes; and the prototypes `P` and `Q`, now and `static`.

    Attributes:
      epochs: on the new rows, and on the memory.
      stored: the most rows kept of a class.
      augment_new: whether the new rows are augmented too.
      margin_weight, margin, distillation_weight, focus: the paper's lambda, m, lambda_1 and gamma.
      linear_share, memory_share: its alpha and beta.
    """

    learning_rate: PositiveFloat = 1e-5
    classifier_learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    batch_size: PositiveInt = 16
    epochs: tuple[NonNegativeInt, NonNegativeInt] | NonNegativeInt = (10, 10)
    hidden: PositiveInt = 768
    stored: PositiveInt = 10
    augment_new: bool = False
    margin_weight: NonNegativeFloat = 0.5
    margin: float = 0.1
    distillation_weight: NonNegativeFloat = 1.1
    focus: NonNegativeFloat = 1.25
    linear_share: Share = 0.5
    memory_share: Share = 0.5
    defaults_by_data: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "tacred": {
            "augment_new": True,
            "margin_weight": 0.8,
            "margin": 0.15,
            "distillation_weight": 0.7,
            "focus": 2.0,
            "linear_share": 0.6,
            "memory_share": 0.2,
        }
    }

    def setup(self, model: Model, sizes: Sizes) -> Setup:
        top = self._new_top(np.random.default_rng(0), model.width, sizes.classes)
        adamw = functools.partial(optax.adamw, eps=1e-6, weight_decay=self.weight_decay)
        widths = {"P": self.hidden, "Q": _CONTRAST_WIDTH}
        blank = {name: np.zeros((sizes.classes, n), np.float32) for name, n in widths.items()}
        return Setup(
            trainable=lambda params: True,
            optimizer=adamw(self.learning_rate),
            memory=min(self.stored * sizes.classes, sizes.rows),
            extra={"end": top, "old": np.zeros(sizes.classes, bool), "static": blank, "now": blank},
            auxiliary=top,
            auxiliary_optimizer=_parts.classifier_apart(
                adamw(self.classifier_learning_rate), adamw(self.learning_rate)
            ),
        )

    def phases(self, model: Model, task: Task) -> Sequence[Phase]:
        new, teacher, replayed = task.rows, _parts.Teacher(), task.rows[:0]

        def begin(encoder: Encoder, state: State) -> State:
            nonlocal replayed
            old = np.array(state.prototypes.valid)
            top = self._new_top(task.rng(), model.width, len(old))
            if old.any():
                top = state.auxiliary | {"classifier": top["classifier"]}
                # The teacher is gone by the time that rows are stored, so it reads them all.
                replayed = fourfold(state.memory.rows + new, task.rng(1))
                teacher.look(encoder, state, replayed)
            known = state.prototypes.with_classes(new.labels)
            return state.replace(auxiliary=top, prototypes=known, extra=state.extra | {"old": old})

        def store(encoder: Encoder, state: State) -> State:
            nonlocal replayed
            earlier, top = state.memory.rows, _parts.on_host(state.auxiliary)
            h = np.asarray(hidden(top, encoder.features(state, new)))
            chosen = near_centres(h, new.labels, self.stored, task.rng(2))
            kept = np.append(np.ones(len(earlier), bool), np.isin(np.arange(len(new)), chosen))
            replayed = replayed[np.tile(kept, _COPIES)[: len(replayed)]]
            of_task = prototypes_of(top, h, new.labels)
            both = {key: _set(state.extra[key], new.labels, of_task) for key in ("static", "now")}
            memory = state.memory.holding(earlier + new[chosen])
            return state.replace(memory=memory, extra=state.extra | both)

        first = fourfold(new, task.rng(3)) if self.augment_new else new
        epochs = np.broadcast_to(self.epochs, 2).tolist()
        stage = functools.partial(
            Phase, batch_size=self.batch_size, trains=("weights", "auxiliary"), fresh_optimizer=True
        )
        return (
            stage(
                "new rows",
                lambda _, rng: self._whole_batches(first, rng),
                Objective(first_loss),
                epochs[0],
                start=begin,
                finish=store,
            ),
            stage(
                "memory",
                lambda _, rng: self._whole_batches(replayed, rng),
                Objective(self.replay_loss),
                epochs[1],
                targets=teacher.targets,
            ),
        )

    def end_task(self, encoder: Encoder, state: State, task: Task) -> State:
        rows, top, extra = state.memory.rows, _parts.on_host(state.auxiliary), state.extra
        if np.asarray(extra["old"]).any():
            h, labels = (
                np.asarray(hidden(top, encoder.features(state, rows))),
                np.unique(rows.labels),
            )
            mixed = {
                name: (1 - self.memory_share) * np.asarray(extra["static"][name])[labels]
                + self.memory_share * again
                for name, again in prototypes_of(top, h, rows.labels).items()
            }
            mixed = {"P": _parts.layer_norm(mixed["P"]), "Q": unit(mixed["Q"])}
            extra = extra | {"now": _set(extra["now"], labels, mixed)}
        return with_class_means(encoder, state, rows).replace(extra=extra | {"end": top})

    def scores(self, prototypes: Prototypes, extra: PyTree, features: jax.Array) -> jax.Array:
        top, seen, h = extra["end"], prototypes.valid, hidden(extra["end"], features)
        by_line, by_contrast = (
            jax.nn.softmax(_parts.among(seen, logits))
            for logits in (
                _parts.linear(top["classifier"], h),
                contrast(top, h) @ extra["now"]["Q"].T / 0.1,
            )
        )
        share = jnp.where(extra["old"].any(), self.linear_share, 1)
        return jnp.where(seen, share * by_line + (1 - share) * by_contrast, -jnp.inf)

    def replay_loss(self, batch: LossInputs) -> jax.Array:
        labels, seen, old = batch.labels, batch.prototypes.valid, batch.extra["old"]
        now = batch.extra["now"]

        def read(top: Params, features: Array) -> tuple[Array, Array, Array]:
            h = hidden(top, features)
            return h, _parts.linear(top["classifier"], h), contrast(top, h) @ now["Q"].T

        h, logits, cosines = read(batch.auxiliary, batch.features)
        _, old_logits, old_cosines = read(batch.extra["end"], batch.targets)
        logits, cosines = _parts.among(seen, logits), _parts.among(seen, cosines)
        loss = losses.cross_entropy(logits, labels) + losses.cross_entropy(cosines / 0.1, labels)
        loss += self.margin_weight * losses.hinges(cosines, labels, self.margin).max(axis=1)
        loss += self.distillation_weight * self.focal_loss(
            logits, old_logits, unit(h) @ unit(now["P"]).T / 0.5, logits, labels, old
        )
        sharp = cosines / 0.05
        loss += 0.5 * self.focal_loss(cosines / 0.1, old_cosines / 0.1, sharp, sharp, labels, old)
        return batch.mean(loss)

    def focal_loss(
        self,
        student: Array,
        teacher: Array,
        likeness: Array,
        judge: Array,
        labels: Array,
        old: Array,
    ) -> jax.Array:
        """Soft cross-entropy over the old classes, towards those that both the teacher and
        `likeness` favour. A row weighs the more, the less `judge` favours its gold class."""
        student, teacher, likeness = (_parts.among(old, x) for x in (student, teacher, likeness))
        gold = jnp.exp(-losses.cross_entropy(jnp.asarray(judge), jnp.asarray(labels)))
        weight = jnp.maximum(1 - gold, 0)[:, None] ** self.focus
        targets = weight * jax.nn.softmax(teacher) * jax.nn.softmax(likeness)
        return _parts.soft_cross_entropy(student, targets)

    def _whole_batches(self, rows: Rows, rng: np.random.Generator) -> Rows:
        count = len(rows) // self.batch_size * self.batch_size or len(rows)
        return rows[rng.permutation(len(rows))[:count]]

    def _new_top(self, rng: np.random.Generator, width: int, classes: int) -> Params:
        return {
            "projection": _parts.new_linear(rng, width, self.hidden),
            "norm": _parts.new_norm(self.hidden),
            "contrast_in": _parts.new_linear(rng, self.hidden, self.hidden),
            "contrast_out": _parts.new_linear(rng, self.hidden, _CONTRAST_WIDTH),
            "classifier": _parts.new_linear(rng, self.hidden, classes, bias=False),
        }


def hidden(top: Params, features: Array) -> Array:
    """h."""
    return _parts.layer_norm(_parts.gelu(_parts.linear(top["projection"], features)), top["norm"])


def contrast(top: Params, h: Array) -> Array:
    """q."""
    return unit(
        _parts.linear(top["contrast_out"], _parts.gelu(_parts.linear(top["contrast_in"], h)))
    )


def first_loss(batch: LossInputs) -> jax.Array:
    logits = _parts.linear(batch.auxiliary["classifier"], hidden(batch.auxiliary, batch.features))
    logits = _parts.among(batch.prototypes.valid, logits)
    return batch.mean(losses.cross_entropy(logits, batch.labels))


def prototypes_of(top: Params, h: np.ndarray, labels: np.ndarray) -> dict[str, Array]:
    """P and Q of each class in `labels`, in order of id."""
    means = _parts.layer_norm(class_means(h, labels))
    return {"P": means, "Q": contrast(top, means)}


def fourfold(rows: Rows, rng: np.random.Generator) -> Rows:
    """The rows; each with a classmate's entities; and all those joined to another sentence."""
    partners = np.arange(len(rows))
    for members in by_class(rows.labels).values():
        partners[members] = rng.permutation(members)
    swapped = rows
    for which in (augment.HEAD, augment.TAIL):
        swapped = augment.with_entities(swapped, which, rows[partners])
    both = rows + swapped
    return both + augment.joined(both, both[rng.integers(len(both), size=len(both))])


def near_centres(
    h: np.ndarray, labels: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray:
    """The indices of each class's rows nearest to `most` k-means centres, or of all its rows."""
    import scipy.cluster.vq  # Late: every command would pay for it.

    chosen = []
    for members in by_class(labels).values():
        if len(np.unique(h[members], axis=0)) > most:
            with warnings.catch_warnings(action="ignore"):  # An empty cluster keeps its centre.
                centres, _ = scipy.cluster.vq.kmeans2(h[members], most, minit="++", seed=rng)
            members = np.unique(members[scipy.cluster.vq.vq(centres, h[members])[0]])
        chosen.append(members[:most])
    return np.concatenate(chosen)


def _set(tables: Params, labels: np.ndarray, values: Mapping[str, Array]) -> Params:
    changed = _parts.on_host(tables)
    for name, table in changed.items():
        table[np.unique(labels)] = values[name]
    return changed
