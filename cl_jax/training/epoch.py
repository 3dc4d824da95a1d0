"""An epoch as stacks of training steps, and the pure function that runs one stack."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cl_jax import steps
from cl_jax.core.arrays import Array, Params, PyTree
from cl_jax.core.rows import Batch, Rows
from cl_jax.method import Loss, LossInputs, Objective, Phase, Prototypes
from cl_jax.models.protocol import Model
from cl_jax.training import weights
from cl_jax.training.devices import Devices
from cl_jax.training.lower_cache import with_states


class Step(NamedTuple):
    """What every device knows of one step's n rows.

    Attributes:
      places: `[n]`, where each row is among a batch's slots or in a table of features.
      scale: the factor on the step's updates.
    """

    places: Array
    labels: Array
    real: Array
    targets: PyTree
    key: Array
    scale: Array


class Stack(NamedTuple):
    """`Step`s along a leading axis, of which the first `taken` are real.

    Attributes:
      last: whether the epoch ends with these steps.
    """

    steps: Step
    taken: Array
    last: Array


class Fixed(NamedTuple):
    """What a phase reads and does not train.

    Attributes:
      parts: the state's other trainable parts, by name.
      known: the prototypes, without their vectors.
      table: the lower layers' output if the encoder trains, and else the rows' features.
    """

    frozen: Params
    parts: dict[str, PyTree]
    known: Prototypes
    extra: PyTree
    table: jax.Array | None


@dataclasses.dataclass(frozen=True)
class Epoch:
    """One pass over `rows`, the `number`th of its phase, from 0.

    Attributes:
      places: each row's place in a table of features, if the encoder does not train.
    """

    phase: Phase
    number: int
    rows: Rows
    targets: PyTree
    places: np.ndarray | None

    def stacks(
        self, model: Model, shards: int, rng: np.random.Generator
    ) -> Iterator[tuple[Stack, Batch | np.ndarray]]:
        """In a random order. Batches stack on their second axis, since devices split the first."""
        order, size, depth = (
            rng.permutation(len(self.rows)),
            self.phase.batch_size,
            model.plan.steps,
        )
        for first in range(0, len(order), size * depth):
            starts = range(first, min(first + size * depth, len(order)), size)
            made = [self._step(model, shards, order, start, rng) for start in starts]
            by_device, batches = zip(*made, *made[-1:] * (depth - len(made)), strict=True)
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *by_device)
            stack = Stack(
                stacked, np.array(len(made), np.int32), np.array(starts.stop == len(order))
            )
            yield stack, jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *batches)

    def _step(
        self, model: Model, shards: int, order: np.ndarray, start: int, rng: np.random.Generator
    ) -> tuple[Step, Batch | np.ndarray]:
        phase, size = self.phase, self.phase.batch_size
        members = order[start : start + size]
        # An empty slot repeats a real row, so that its unused loss is finite.
        filled = np.concatenate([members, np.full(size - len(members), members[0])])
        batch: Batch | np.ndarray
        if self.places is None:
            batch = model.training_batch(self.rows, members.tolist(), size, shards)
            places = (np.ravel(batch.rows)[None] == filled[:, None]).argmax(axis=1)
        else:
            batch, places = (
                np.zeros(shards, bool),
                self.places[filled],
            )  # pmap must split something.
        left = 1 - (self.number + start / len(order)) / phase.epochs if phase.decay else 1
        left *= phase.rate
        step = Step(
            places.astype(np.int32),
            self.rows.labels[filled],
            np.arange(size) < len(members),
            jax.tree.map(lambda values: values[filled], self.targets),
            rng.integers(2**32, size=2, dtype=np.uint32),
            np.array(left, np.float32),
        )
        return step, batch


@dataclasses.dataclass(frozen=True)
class Training:
    """A loss, and the optimizers of the parts that it trains."""

    model: Model
    devices: Devices
    loss: Loss | Objective
    optimizers: dict[str, optax.GradientTransformation]

    def run(
        self, changing: PyTree, shared: tuple[Fixed, Stack], batches: PyTree
    ) -> tuple[PyTree, jax.Array, jax.Array]:
        """Takes a stack's steps on `own`, the trained parts and their optimizers' states.

        Also returns each step's loss and, at an epoch's end, whether all that trained is finite.
        """
        (fixed, stack), depth = shared, self.model.plan.steps

        def take(index: Array | int, carry: tuple[PyTree, jax.Array]) -> tuple[PyTree, jax.Array]:
            step = jax.tree.map(lambda x: x[index], stack.steps)
            batch = jax.tree.map(lambda x: x[:, index], batches)
            optimizer = steps.separately(self.optimizers, step.scale)
            update = steps.train_step(self._loss, optimizer, self.devices.axis_name)
            parts, states, loss = update(*carry[0], fixed, step, batch)
            return (parts, states), carry[1].at[index].set(loss)

        start = changing, jnp.zeros(depth)
        # A scan that stops at a count given at run time, so that one program serves every epoch.
        changing, losses = (
            jax.lax.fori_loop(0, stack.taken, take, start) if depth > 1 else take(0, start)
        )
        return (
            changing,
            losses,
            jax.lax.cond(stack.last, _finite, lambda _: jnp.array(True), changing[0]),
        )

    def gradient(self, _: None, shared: tuple[Params, Fixed, Stack], batches: PyTree) -> Params:
        """Runs one step under `steps.keep_gradient`, and returns that optimizer's state."""
        trained, fixed, stack = shared
        parts = {"weights": trained}
        _, kept = self.run((parts, parts), (fixed, stack), batches)[0]
        return kept["weights"]

    def _loss(
        self, trained: dict[str, PyTree], fixed: Fixed, step: Step, batch: Batch
    ) -> tuple[jax.Array, jax.Array]:
        """Every device computes the whole batch's loss, and `train_step` takes their mean."""
        parts, features = fixed.parts | trained, fixed.table
        key = jax.random.wrap_key_data(jnp.asarray(step.key), impl="threefry2x32")
        if "weights" in trained:
            params, batch = (
                weights.merge(parts["weights"], fixed.frozen),
                with_states(batch, fixed.table),
            )
            fresh = self.model.features(params, batch, key, self.devices.axis_name)
            features = self.devices.gather(fresh).reshape(-1, fresh.shape[-1])
        inputs = LossInputs(
            jnp.take(jnp.asarray(features), step.places, axis=0, mode="clip"),
            jnp.asarray(step.labels),
            jnp.asarray(step.real),
            step.targets,
            jax.random.fold_in(key, 2**31 - 1),  # Apart from the model's own draws.
            dataclasses.replace(fixed.known, vectors=parts["prototypes"]),
            parts["auxiliary"],
            fixed.extra,
            trained.get("weights"),
        )
        if isinstance(self.loss, Objective):
            value = self.loss.function(inputs)
        else:
            value = inputs.mean(self.loss(*inputs[:2], inputs.prototypes, inputs.extra))
        if jnp.shape(value):
            raise ValueError(f"An Objective must return a scalar, not an array of {value.shape}.")
        return value[None], jnp.ones(1)


def _finite(tree: PyTree) -> jax.Array:
    """A sum is finite only if its terms are, and a CPU finds it faster than it tests them."""
    return jnp.isfinite(jnp.array([leaf.sum() for leaf in jax.tree.leaves(tree)])).all()
