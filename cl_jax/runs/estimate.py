"""About how long a run will take: its tokens, counted in a rehearsal, at this machine's speed."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np

from cl_jax.core.arrays import Params
from cl_jax.core.rows import Rows
from cl_jax.method import Phase, State
from cl_jax.runs.experiment import Experiment
from cl_jax.training import loop
from cl_jax.training.trainer import Progress, Trainer

# By the speed benchmark, BERT-base infers about this many rows in the time that it trains on one.
_TRAINING_COST = 4.5


class _Rehearsal:
    """Stands in for a `Trainer` and its encoder. It counts tokens, and makes up their features."""

    def __init__(self, trainer: Trainer) -> None:
        self.model, self.method, self.encoder = trainer.model, trainer.method, self
        self.tokens, self._rng = 0.0, np.random.default_rng(0)
        self._cached: set[bytes] = set()

    def read(self, rows: Rows) -> None:
        lengths = dict(zip(rows.identities(), rows.lengths.tolist(), strict=True))
        self.tokens += sum(lengths[key] for key in lengths.keys() - self._cached)
        self._cached |= lengths.keys()

    def features(self, state: State, rows: Rows) -> np.ndarray:
        self.read(rows)
        return self._rng.standard_normal((len(rows), self.model.width), np.float32)

    def protect(self, state: State, rows: Rows) -> State:
        self.tokens += int(rows.lengths.sum())
        return state

    def gradient(self, state: State, rows: Rows, loss: object) -> Params:
        self.tokens += _TRAINING_COST * int(rows.lengths.sum())
        return state.weights  # Any arrays of these shapes will do.

    def train(self, state: State, phase: Phase, rows: Rows, *_: object) -> Iterator[Progress]:
        if "weights" in phase.trains:
            self.tokens += _TRAINING_COST * int(rows.lengths.sum())
            self._cached = set()
        else:
            self.read(rows)
        return iter(())

    def learning(self, state: State) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def reset_optimizers(self, state: State, names: Iterable[str]) -> State:
        return state

    def place(self, state: State) -> State:
        return state


def tokens_by_task(experiment: Experiment, order: int) -> list[float]:
    """The work of learning and evaluating each task, as tokens of inference."""
    stream, test = experiment.stream(order), experiment.test
    rehearsal, totals = _Rehearsal(experiment.trainer), [0.0]
    state = experiment.trainer.start(0, stream.task(0).rows)  # A hook may read any of it.
    for index in range(len(stream.tasks)):
        state = loop.learn(cast(Trainer, rehearsal), state, stream.task(index))
        seen, final = np.concatenate(stream.tasks[: index + 1]), index == len(stream.tasks) - 1
        rehearsal.read(test.rows[test.select(seen, final)])
        totals.append(rehearsal.tokens)
    return np.diff(totals).tolist()


def tokens_per_second(experiment: Experiment) -> float:
    """Times inference on ever more training rows, until that takes two seconds or all of them."""
    trainer, rows = experiment.trainer, experiment.corpus.train
    state = trainer.place(trainer.blank(trainer.first_weights(0, rows), rows.tokens.shape[1]))
    params, inference = trainer.encoder.params(state), trainer.encoder.engine
    inference.features(params, rows[:1])  # Compiles.
    count = 64
    while True:
        if inference.lower:
            inference.lower.clear()
        started = time.perf_counter()
        inference.features(params, rows[:count])
        if (seconds := time.perf_counter() - started) > 2 or count >= len(rows):
            return int(rows.lengths[:count].sum()) / seconds
        count *= 4
