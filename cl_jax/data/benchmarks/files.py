"""A benchmark from the user's own labelled files, in any format that the learner reads."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence

import numpy as np

from cl_jax._util.sorting import natural
from cl_jax.core.arrays import rank_in_class
from cl_jax.data import readers
from cl_jax.data.example import Benchmark, Example
from cl_jax.data.readers import ReadOptions, Record
from cl_jax.runtime.errors import UserError, warn

_ORDERS, _HELD_OUT = 6, 0.2


@dataclasses.dataclass(frozen=True)
class Tasks:
    """Three ways to say which classes come together, of which one must be given."""

    classes_per_task: int | None = None
    task_column: str | None = None
    tasks: Sequence[Sequence[str]] | None = None


def load(
    train: str | None,
    test: str | None,
    options: ReadOptions,
    tasks: Tasks,
    shots: int | None,
    holdout: float,
    seed: int,
) -> Benchmark:
    """Held-out rows and shots are drawn at random, and ignore the order of a file's rows.

    Args:
      holdout: the share of each class's training rows that replaces the test file.
    """
    if train is None:
        raise UserError("Name the training file with --config.data.train=FILE.")
    if sum(way is not None for way in dataclasses.astuple(tasks)) != 1:
        raise UserError(
            "Set exactly one of data.classes_per_task, data.task_column and data.tasks."
        )
    files = {"train": _read(train, options)} | ({"test": _read(test, options)} if test else {})
    names = sorted({record.label for record in files["train"]})
    rng, ids = np.random.default_rng(seed), {name: label for label, name in enumerate(names)}
    groups = _groups(names, tasks, files["train"], train, options, np.random.default_rng([seed, 1]))

    # A repeated row counts once, or it could be both taught and held out.
    distinct = {(record.digest(), record.label): record for record in files["train"]}
    rows = [distinct[key] for key in sorted(distinct)]
    rows = [rows[index] for index in rng.permutation(len(rows))]
    labels = np.array([ids[record.label] for record in rows])
    share = holdout or (0.0 if test else _HELD_OUT)
    rank, room = rank_in_class(labels), np.ceil(np.bincount(labels) * (1 - share) - 1e-9)[labels]
    taught = [
        r for r, kept in zip(rows, rank < np.minimum(room, shots or np.inf), strict=True) if kept
    ]
    tested = (
        [r for r, held in zip(rows, rank >= room, strict=True) if held] if share else files["test"]
    )
    _check(taught, tested, ids, train)

    def examples(records: Sequence[Record]) -> list[Example]:
        return [Example(r.text, ids[r.label], r.entities, origin=r.origin) for r in records]

    numbered = [[ids[name] for name in group] for group in groups]
    shuffled = (
        np.random.default_rng([seed, 2, n]).permutation(len(groups)) for n in range(1, _ORDERS)
    )
    return Benchmark(
        names,
        examples(taught),
        examples(tested),
        numbered,
        [range(len(groups)), *(order.tolist() for order in shuffled)],
        {"sha256": {role: _hash(own) for role, own in files.items()}, "tasks": numbered},
    )


def _read(path: str, options: ReadOptions) -> list[Record]:
    if not (records := list(readers.read(path, options, labelled=True))):
        raise UserError(f"There are no rows in {path}.")
    return [record for record in records if record.label]  # A document's unrelated pairs have none.


def _hash(records: Sequence[Record]) -> str:
    """Of the rows, so the same data in another format or order is the same benchmark."""
    rows = sorted((record.digest().hex(), record.label) for record in records)
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def _groups(
    names: list[str],
    tasks: Tasks,
    records: Sequence[Record],
    path: str,
    options: ReadOptions,
    rng: np.random.Generator,
) -> list[list[str]]:
    """The class names of each task, in the sequence of order 0."""
    if size := tasks.classes_per_task:
        shuffled = [names[index] for index in rng.permutation(len(names))]
        return [sorted(shuffled[start : start + size]) for start in range(0, len(names), size)]
    if tasks.tasks is not None:
        listed = [name for task in tasks.tasks for name in task]
        for name in sorted({*names, *listed}):
            if name not in names:
                raise UserError(f"data.tasks lists {name!r}, which is no class of {path}.")
            if listed.count(name) != 1:
                raise UserError(f"data.tasks must list the class {name!r} once.")
        return [list(task) for task in tasks.tasks if task]
    task_of: dict[str, Record] = {}
    column = _read(path, dataclasses.replace(options, label_column=tasks.task_column))
    for record, task in zip(records, column, strict=True):
        if (first := task_of.setdefault(record.label, task)).label != task.label:
            raise UserError(
                f"{task.origin}: the class {record.label!r} is in task {task.label!r}, but in "
                f"{first.label!r} at {first.origin}. A class belongs to one task."
            )
    known = sorted({task.label for task in task_of.values()}, key=natural)
    return [[name for name in names if task_of[name].label == task] for task in known]


def _check(taught: list[Record], tested: list[Record], ids: dict[str, int], path: str) -> None:
    if not tested:
        raise UserError(f"{path} has too few rows a class to hold any out. Name a data.test file.")
    for record in tested:
        if record.label not in ids:
            raise UserError(f"{record.origin}: the class {record.label!r} has no training rows.")
        if bool(record.entities) != bool(taught[0].entities):
            raise UserError(f"{record.origin}: only one of the two files has entities.")
    digests = {record.digest() for record in taught}
    if repeats := [record for record in tested if record.digest() in digests]:
        warn(f"Test rows that are also taught: {len(repeats)}, such as {repeats[0].origin}.")
