"""One order of a benchmark: each task is learnt, then measured."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cl_jax._util import progress
from cl_jax.core import metrics
from cl_jax.core.rows import Rows
from cl_jax.method import State, Task
from cl_jax.runs.evaluation import Record, TestSet, evaluate, positions
from cl_jax.training import checkpoint, loop
from cl_jax.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class Stream:
    """The tasks of one order.

    Attributes:
      parts: for each training row, what `tasks` lists it under: as a rule, its class id.
      tasks: each task's parts, in the order of learning.
      seed: (seed, order), from which every random choice of the run derives.
    """

    train: Rows
    parts: np.ndarray
    names: Rows
    tasks: Sequence[Sequence[int]]
    seed: tuple[int, ...]
    unlabelled: Rows | None = None

    def task(self, index: int) -> Task:
        rows = self.train[np.isin(self.parts, self.tasks[index])]
        names = self.names[np.isin(self.names.labels, rows.labels)]
        return Task(index, rows, names, (*self.seed, index), self.unlabelled)


def restore(trainer: Trainer, stream: Stream, folder: Path) -> tuple[State, list[Record]]:
    """The state at the latest checkpoint, or at the start, and a record of each task learnt."""
    first, notes = stream.task(0), checkpoint.notes(folder)
    state = trainer.start(int(first.rng(0, 0, 0).integers(2**31)), first.rows)
    return trainer.place(checkpoint.restore(folder, state)), notes.records if notes else []


def run(
    trainer: Trainer, stream: Stream, test: TestSet, state: State, records: list[Record]
) -> Iterator[tuple[State, list[Record]]]:
    """Learns and evaluates each task that has no record. The next task consumes a yielded state."""
    encoder, method = trainer.encoder, trainer.method
    with progress.bar("tasks", len(stream.tasks), "task", initial=len(records)) as bar:
        for index in range(len(records), len(stream.tasks)):
            earlier = stream.tasks[:index]
            before = positions(encoder, method, state, test, earlier)
            started = time.perf_counter()
            losses: list[tuple[str, float]] = []
            state = loop.learn(trainer, state, stream.task(index), losses)
            learnt = time.perf_counter()
            final = index == len(stream.tasks) - 1
            record = evaluate(encoder, state, test, stream.tasks[: index + 1], final)
            if before and (after := positions(encoder, method, state, test, earlier)):
                record |= metrics.offsets(before, after)
            times = {"train_seconds": learnt - started, "seconds": time.perf_counter() - started}
            records = [*records, record | times | {"losses": losses}]
            bar.update()
            yield state, records
