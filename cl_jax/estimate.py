"""About how long a run will take: its tokens, counted in a rehearsal, at this machine's speed."""

import time

import jax
import numpy as np

from cl_jax.experiment import Experiment
from cl_jax.method import State
from cl_jax.rows import Rows

# experiments/benchmark.py: BERT-base infers about this many rows in the time that it trains on one.
_TRAINING_COST = 4.5


class _Rehearsal:
    """An `Encoder` that counts the tokens it would read, and makes up their features."""

    def __init__(self, width: int) -> None:
        self.tokens, self._width, self._rng = 0.0, width, np.random.default_rng(0)
        self._cached: set[bytes] = set()

    def features(self, state: State, rows: Rows) -> np.ndarray:
        self.read(rows)
        return self._rng.standard_normal((len(rows), self._width), np.float32)

    def protect(self, state: State, rows: Rows) -> State:
        self.tokens += int(rows.lengths.sum())
        return state

    def read(self, rows: Rows) -> None:
        lengths = dict(zip(rows.identities(), rows.lengths.tolist(), strict=True))
        self.tokens += sum(lengths[key] for key in lengths.keys() - self._cached)
        self._cached |= lengths.keys()

    def train(self, rows: Rows) -> None:
        self.tokens += _TRAINING_COST * int(rows.lengths.sum())
        self._cached = set()


def tokens_by_task(experiment: Experiment, order: int) -> list[float]:
    """The work of learning and evaluating each task, as tokens of inference."""
    engine, stream = experiment.engine, experiment.stream(order)
    encoder, totals = _Rehearsal(engine.model.width), [0.0]
    state = engine.blank({}, stream.train.tokens.shape[1])
    for index in range(len(stream.tasks)):
        task = stream.task(index)
        for phase in engine.method.phases(engine.model, task):
            state = phase.start(encoder, state)
            for _ in range(phase.epochs):
                state = phase.before_epoch(encoder, state)
                work = encoder.train if "weights" in phase.trains else encoder.read
                work(phase.rows(state, task.rng()))
                state = phase.after_epoch(encoder, state)
            state = phase.finish(encoder, state)
        state = engine.method.end_task(encoder, state, task)
        seen, final = np.concatenate(stream.tasks[: index + 1]), index == len(stream.tasks) - 1
        encoder.read(stream.test.rows[stream.test.select(seen, final)])
        totals.append(encoder.tokens)
    return np.diff(totals).tolist()


def tokens_per_second(experiment: Experiment) -> float:
    """Times inference on ever more training rows, until that takes two seconds or all of them."""
    engine, rows = experiment.engine, experiment.corpus.train
    state = engine.start(jax.random.key(0), rows)
    engine.features(state, rows[:1])  # Compiles.
    count = 64
    while True:
        engine.forget_features()
        started = time.perf_counter()
        engine.features(state, rows[:count])
        if (seconds := time.perf_counter() - started) > 2 or count >= len(rows):
            return int(rows.lengths[:count].sum()) / seconds
        count *= 4
