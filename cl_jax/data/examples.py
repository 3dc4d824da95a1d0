"""Examples as text, and a benchmark as a stream of tasks over them."""

import dataclasses
from collections.abc import Mapping, Sequence

Span = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Example:
    """A text, or a sentence with two entities.

    Attributes:
      label: the class id, from 0.
      entities: the head's and the tail's characters in `text`, each with an exclusive end.
      candidates: the class ids that the `candidates` rule scores this row against.
      origin: the file and line, for error messages.
    """

    text: str
    label: int
    entities: tuple[Span, Span] | None = None
    candidates: tuple[int, ...] = ()
    origin: str = ""


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A data set cut into tasks.

    Attributes:
      names: each class's name.
      tasks: each task's class ids.
      orders: the sequences of task ids that a run can choose from.
      source: what `results.json` records of the files: their hashes, and any counts.
    """

    names: Sequence[str]
    train: Sequence[Example]
    test: Sequence[Example]
    tasks: Sequence[Sequence[int]]
    orders: Sequence[Sequence[int]]
    source: Mapping[str, object]
