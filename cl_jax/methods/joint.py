"""The IBCA paper's joint training."""

import dataclasses
from collections.abc import Sequence

from cl_jax.methods.finetune import Finetune


@dataclasses.dataclass(frozen=True)
class Joint(Finetune):
    """Not continual: all classes make one task."""

    def group(self, tasks: Sequence[Sequence[int]]) -> Sequence[Sequence[int]]:
        return [[label for task in tasks for label in task]]
