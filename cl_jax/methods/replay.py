"""Experience replay."""

import dataclasses

import numpy as np
from pydantic import PositiveInt

from cl_jax.core.memory import balanced_sample
from cl_jax.core.rows import Rows
from cl_jax.method import Encoder, Sizes, State, Task
from cl_jax.methods.finetune import Finetune


@dataclasses.dataclass(frozen=True)
class Replay(Finetune):
    """Trains on the task's rows together with a class-balanced random buffer of earlier ones.

    Attributes:
      buffer: the most rows stored, over all classes.
      balance: whether an epoch, at the same length, draws equally on every class. Otherwise the
        new classes, which have more rows than the buffer keeps of an old one, win close calls.
    """

    buffer: PositiveInt = 2000
    balance: bool = True

    def capacity(self, sizes: Sizes) -> int:
        return min(self.buffer, sizes.rows)

    def at_hand(self, state: State, task: Task) -> Rows:
        return state.memory.rows + task.rows

    def epoch(self, rows: Rows, rng: np.random.Generator) -> Rows:
        if not self.balance:
            return rows
        classes = [
            rng.permutation(np.flatnonzero(rows.labels == c)) for c in np.unique(rows.labels)
        ]
        return rows[np.concatenate([np.resize(c, len(rows) // len(classes)) for c in classes])]

    def to_store(self, encoder: Encoder, state: State, task: Task) -> Rows:
        rows = self.at_hand(state, task)
        return rows[balanced_sample(rows.labels, self.buffer, task.rng())]
