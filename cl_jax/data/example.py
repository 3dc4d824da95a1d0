"""Examples as text, and a benchmark as a stream of tasks over them."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from cl_jax.core.groups import rank_in_class
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.entities import Span


@dataclasses.dataclass(frozen=True)
class Example:
    """A text, or a sentence with two entities.

    Attributes:
      label: the class id, from 0.
      entities: the head's and the tail's characters in `text`, each with an exclusive end.
      candidates: the class ids that the `candidates` rule scores this row against.
      origin: the file and line, for error messages.
      part: where a class spans tasks, the id of its part that this row is in.
    """

    text: str
    label: int
    entities: tuple[Span, Span] | None = None
    candidates: tuple[int, ...] = ()
    origin: str = ""
    part: int | None = None


def parts_of(examples: Sequence[Example]) -> np.ndarray:
    """What a task lists each row under. A class that is in one task is one part, with its id."""
    return np.array([row.label if row.part is None else row.part for row in examples], int)


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A data set cut into tasks.

    Attributes:
      names: each class's name.
      tasks: each task's class ids; or, where a class spans tasks, the ids of its parts.
      orders: the sequences of task ids that a run can choose from.
      source: what `results.json` records of the files: their hashes, and any counts.
    """

    names: Sequence[str]
    train: Sequence[Example]
    test: Sequence[Example]
    tasks: Sequence[Sequence[int]]
    orders: Sequence[Sequence[int]]
    source: Mapping[str, object]

    def __post_init__(self) -> None:
        taught = {example.label for example in self.train}
        for example in self.test:
            if example.label not in taught:
                name = self.names[example.label]
                raise UserError(f"{example.origin}: the class {name!r} has no training rows.")

    def tasks_in_order(self, order: int) -> list[list[int]]:
        """Each task's parts, without the parts and tasks that have no training rows."""
        taught = set(parts_of(self.train).tolist())
        tasks = ([c for c in self.tasks[task] if c in taught] for task in self.orders[order])
        return [task for task in tasks if task]

    def held_out(self, share: float) -> "Benchmark":
        """For tuning: the last `share` of each class's training rows replaces the test set."""
        labels = np.array([example.label for example in self.train])
        trains = rank_in_class(labels) < np.bincount(labels)[labels] * (1 - share)
        if trains.all():
            raise UserError(f"data.holdout={share} holds out no row.")
        train, test = (list(itertools.compress(self.train, part)) for part in (trains, ~trains))
        return dataclasses.replace(self, train=train, test=test)
