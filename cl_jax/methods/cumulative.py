"""The AGCKD paper's Joint Training."""

import dataclasses

from cl_jax.core.rows import Rows
from cl_jax.method import Encoder, Sizes, State, Task
from cl_jax.methods.finetune import Finetune


@dataclasses.dataclass(frozen=True)
class Cumulative(Finetune):
    """Stores every row, and trains on all of them at each task."""

    def capacity(self, sizes: Sizes) -> int:
        return sizes.rows

    def at_hand(self, state: State, task: Task) -> Rows:
        return state.memory.rows + task.rows

    def to_store(self, encoder: Encoder, state: State, task: Task) -> Rows:
        return self.at_hand(state, task)
