"""Trains a method's phases on the devices, an epoch at a time."""

import dataclasses
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np

from cl_jax import steps
from cl_jax._util import heap
from cl_jax._util.compiler import Program
from cl_jax.core.arrays import Params, PyTree
from cl_jax.core.rows import Rows
from cl_jax.method import Loss, Method, Objective, Phase, Sizes, State, Task
from cl_jax.models.protocol import Model
from cl_jax.training import states, weights
from cl_jax.training.devices import Devices, ahead
from cl_jax.training.engine import Engine
from cl_jax.training.epoch import Epoch, Fixed, Training
from cl_jax.training.feature_cache import CachedEncoder

# A CPU's default order of operations holds the updates of all kernels at once, and is no faster.
_CPU_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


@dataclasses.dataclass(frozen=True)
class Progress:
    """An epoch so far.

    Attributes:
      state: the latest. Going on with the epoch consumes it.
      losses: of the steps since the last report.
      finite: false if the epoch has ended with a trained value that is not finite.
    """

    state: State
    losses: list[float]
    finite: bool


class Trainer:
    """One trainer serves all tasks and orders of an experiment, so each program compiles once.

    Args:
      reuse_lower: spend device memory on keeping the output of frozen lower layers.
    """

    def __init__(
        self,
        model: Model,
        method: Method,
        sizes: Sizes,
        devices: Devices,
        *,
        reuse_lower: bool = True,
    ) -> None:
        self.model, self.method, self.devices = method.view(model), method, devices
        self.encoder = CachedEncoder(Engine(self.model, devices), method, sizes, self.gradient)
        self._reuse_lower = reuse_lower
        self._loading: Future[Params] | None = None
        self._pretrained: Params | None = None
        self.resize(sizes)

    def resize(self, sizes: Sizes) -> None:
        """Sets the capacities. Training compiles again; inference does not."""
        self.sizes = self.encoder.sizes = sizes
        self.setup = setup = self.method.setup(self.model, sizes)
        self._optimizers = {
            "weights": setup.optimizer,
            "prototypes": setup.prototype_optimizer,
            "auxiliary": setup.auxiliary_optimizer,
        }
        self._fresh = self.devices.program("new optimizers", self._new_optimizers)
        self._programs: dict[Hashable, Program] = {}

    def prepare(self, task: Task) -> None:
        """Starts to load the weights and, on an accelerator, to compile for a task like this."""
        if self.model.pretrained and self._pretrained is None and self._loading is None:
            loader = ThreadPoolExecutor(1)
            self._loading = loader.submit(self.model.init, 0, task.rows, self.devices.arithmetic)
            loader.shutdown(wait=False)
        if not self.model.plan.accelerated or jax.process_count() > 1:
            return  # Processes that share compiling must do it in the same order.
        trained, frozen = self.devices.replicate(self._partition(self.model.outline(task.rows)))
        state = self.place(self.blank(trained, task.rows.tokens.shape[1]))
        if self._has_optimizers(state):
            self._fresh.prepare(None, _parts(state))
        shapes = jax.eval_shape(self._new_optimizers, None, _parts(state))
        state = self.place(state.replace(optimizers=shapes))
        later = dataclasses.replace(task, index=task.index + 1)
        phases = [p for t in (task, later) for p in self.method.phases(self.model, t) if p.epochs]
        for phase in (phase for phase in phases if phase.targets is None):
            rows, table, places = task.rows[:1], None, None
            if "weights" not in phase.trains:
                table, places = self.encoder.no_table(1), np.zeros(1, int)
            elif (lower := self.encoder.engine.lower) and self._trains_from_cache(rows):
                table = lower.table
            changing, fixed = self._divided(state, phase, frozen, table)
            ((stack, batches),) = Epoch(phase, 0, rows, None, places).stacks(
                self.model, self.devices.count, task.rng()
            )
            shared = fixed, self.devices.replicate(stack)
            self._program(phase).prepare(changing, shared, self.devices.split(batches))
        table_used = any("weights" not in phase.trains for phase in phases)
        self.encoder.prepare(state, weights.merge(trained, frozen), task.rows, table_used)

    def start(self, seed: int, rows: Rows) -> State:
        """The state before the first task, whose training rows are `rows`."""
        trained = self.first_weights(seed, rows)
        return self.reset_optimizers(self.blank(trained, rows.tokens.shape[1]))

    def first_weights(self, seed: int, rows: Rows) -> Params:
        """The trainable params before any task. The frozen ones go to the devices."""
        self.encoder.forget()
        if self._pretrained is not None:
            return self._pretrained
        loading, self._loading = self._loading, None
        params = (
            loading.result() if loading else self.model.init(seed, rows, self.devices.arithmetic)
        )
        trained, frozen = self._partition(params)
        self.encoder.frozen = self.devices.replicate(frozen)
        if self.model.pretrained and self.model.plan.accelerated:
            self._pretrained = trained  # A CPU spares the memory, and reads them for each order.
        return trained

    def blank(self, trained: Params, max_length: int) -> State:
        return states.blank(self.setup, self.sizes, self.model.width, trained, max_length)

    def place(self, state: State) -> State:
        return states.place(state, self.devices)

    def reset_optimizers(self, state: State, names: Iterable[str] | None = None) -> State:
        """Those of the named parts, or of all."""
        state = self.place(state)
        make = self._fresh if self._has_optimizers(state) else self._new_optimizers
        fresh = make(None, _parts(state))
        return state.replace(
            optimizers=state.optimizers | {name: fresh[name] for name in names or fresh}
        )

    def train(
        self, state: State, phase: Phase, rows: Rows, rng: np.random.Generator, number: int = 0
    ) -> Iterator[Progress]:
        """Runs one shuffled epoch, which consumes the state.

        A CPU reports each step, one step late. An accelerator gets all steps at once, and the
        losses are read once, at the end.
        """
        if not len(rows):
            return
        state = self.place(state)
        targets = phase.targets and jax.tree.map(
            np.asarray, phase.targets(self.encoder, state, rows)
        )
        if wrong := [
            leaf.shape for leaf in jax.tree.leaves(targets) if leaf.shape[:1] != (len(rows),)
        ]:
            raise ValueError(f"{phase.name} has {len(rows)} rows, but targets of shape {wrong[0]}.")
        table, places = None, None
        if "weights" not in phase.trains:
            table, places = self.encoder.table(state, rows)
        elif (lower := self.encoder.engine.lower) and self._trains_from_cache(rows):
            ((_, rows),) = lower.groups(self.encoder.params(state), self.model.windows(rows)[0])
            table = lower.table
        changing, fixed = self._divided(state, phase, self.encoder.frozen, table)
        epoch, program = Epoch(phase, number, rows, targets, places), self._program(phase)

        def calls() -> Iterator[PyTree]:
            nonlocal changing
            for stack, batches in epoch.stacks(self.model, self.devices.count, rng):
                shared = fixed, self.devices.replicate(stack)
                changing, losses, finite = program(changing, shared, self.devices.split(batches))
                heap.trim_if_grown()
                yield int(stack.taken), losses, finite

        for some in (
            [list(calls())] if self.model.plan.accelerated else ([c] for c in ahead(calls()))
        ):
            read = jax.device_get(some)
            losses = [loss for taken, values, _ in read for loss in values[:taken].tolist()]
            yield Progress(_joined(state, *changing), losses, all(finite for *_, finite in read))

    def gradient(self, state: State, rows: Rows, loss: Loss | Objective) -> Params:
        """Implements `Encoder.gradient`, as a step whose optimizer only keeps what it is given."""
        if not (len(rows) and state.weights):
            raise ValueError("A gradient needs at least one row, and weights that train.")
        phase = Phase("gradient", lambda *_: rows, loss, epochs=1, batch_size=len(rows))
        state = self.place(state)
        _, fixed = self._divided(state, phase, self.encoder.frozen, None)
        if (key := (loss, "gradient")) not in self._programs:
            training = Training(self.model, self.devices, loss, {"weights": steps.keep_gradient()})
            self._programs[key] = self.devices.batch_program("gradient", training.gradient)
        ((stack, batches),) = Epoch(phase, 0, rows, None, None).stacks(
            self.model, self.devices.count, np.random.default_rng(0)
        )
        shared = state.weights, fixed, self.devices.replicate(stack)
        return self._programs[key](None, shared, self.devices.split(batches))

    def _partition(self, params: Params) -> tuple[Params, Params]:
        lower = self.model.lower
        trained, frozen = weights.partition(params, self.setup.trainable, lower)
        if self._reuse_lower and lower and trained:
            self.encoder.engine.reuse_lower_layers()
        return trained, frozen

    def _trains_from_cache(self, rows: Rows) -> bool:
        cache, lower = self.encoder.engine.lower, self.model.lower
        whole = len(self.model.windows(rows)[0]) == len(rows)
        return bool(cache and lower and not lower.noisy and whole and cache.fits(rows))

    def _new_optimizers(self, _: None, parts: dict[str, PyTree]) -> dict[str, PyTree]:
        return {name: tx.init(parts[name]) for name, tx in self._optimizers.items()}

    def _has_optimizers(self, state: State) -> bool:
        return bool(jax.tree.leaves(jax.eval_shape(self._new_optimizers, None, _parts(state))))

    def _divided(
        self, state: State, phase: Phase, frozen: Params, table: PyTree
    ) -> tuple[PyTree, Fixed]:
        """What a phase trains, which its program consumes, and what it only reads."""
        parts = _parts(state)
        changed = tuple(
            {name: tree[name] for name in phase.trains} for tree in (parts, state.optimizers)
        )
        others = {name: parts[name] for name in parts if name not in (*phase.trains, "weights")}
        known = dataclasses.replace(state.prototypes, vectors=np.zeros(0, np.float32))
        frozen = frozen if "weights" in phase.trains else {}
        return changed, self.devices.replicate(Fixed(frozen, others, known, state.extra, table))

    def _program(self, phase: Phase) -> Program:
        if (key := (phase.loss, tuple(phase.trains))) not in self._programs:
            optimizers = {str(name): self._optimizers[name] for name in phase.trains}
            training = Training(self.model, self.devices, phase.loss, optimizers)
            options = None if self.model.plan.accelerated else _CPU_OPTIONS
            self._programs[key] = self.devices.batch_program("training", training.run, options)
        return self._programs[key]


def _parts(state: State) -> dict[str, PyTree]:
    return {
        "weights": state.weights,
        "prototypes": state.prototypes.vectors,
        "auxiliary": state.auxiliary,
    }


def _joined(state: State, trained: dict[str, PyTree], optimizers: dict[str, PyTree]) -> State:
    parts = _parts(state) | trained
    parts["prototypes"] = dataclasses.replace(state.prototypes, vectors=parts["prototypes"])
    return state.replace(**parts, optimizers=state.optimizers | optimizers)
