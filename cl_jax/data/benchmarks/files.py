"""A benchmark from the user's own labelled files, in any format that the learner reads."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cl_jax._util.sorting import natural
from cl_jax.core.groups import rank_in_class
from cl_jax.data import readers
from cl_jax.data.example import Benchmark, Example
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.record import Record

_ORDERS, _HELD_OUT = 6, 0.2


@dataclasses.dataclass(frozen=True)
class Tasks:
    """Three ways to say which classes come together, of which one must be given."""

    classes_per_task: int | None = None
    task_column: str | None = None
    tasks: Sequence[Sequence[str]] | None = None


class _Part(NamedTuple):
    """The rows of a class that come in one task."""

    label: str
    task: str


def load(
    train: str | None,
    test: str | None,
    options: ReadOptions,
    tasks: Tasks,
    shots: int | None,
    holdout: float,
    seed: int,
    shots_seed: int = 0,
) -> Benchmark:
    """Held-out rows and shots are drawn at random, and ignore the order of a file's rows.

    Args:
      holdout: the share of each class's training rows that replaces the test file.
      shots_seed: draws other shots, and leaves the held-out rows and the tasks as they are.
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
    if tasks.task_column:
        train_parts = _parts(train, files["train"], options, tasks.task_column)
        groups = [
            sorted({part for part in train_parts if part.task == task})
            for task in sorted({part.task for part in train_parts}, key=natural)
        ]
    else:
        train_parts = [_Part(record.label, "") for record in files["train"]]
        listed = _groups(names, tasks, train, np.random.default_rng([seed, 1]))
        groups = [[_Part(name, "") for name in group] for group in listed]
    part_ids = {part: number for number, part in enumerate(sorted(set(train_parts)))}

    # A repeated row counts once, or it could be both taught and held out.
    both = zip(files["train"], train_parts, strict=True)
    distinct = {(record.digest(), record.label): (record, part_ids[part]) for record, part in both}
    rows = [distinct[key] for key in sorted(distinct)]
    rows = [rows[index] for index in rng.permutation(len(rows))]
    parts = np.array([part for _, part in rows])
    share = holdout or (0.0 if test else _HELD_OUT)
    rank, room = rank_in_class(parts), np.ceil(np.bincount(parts) * (1 - share) - 1e-9)[parts]
    spare = np.flatnonzero(rank < room)
    if shots and shots_seed:
        spare = np.random.default_rng([seed, 3, shots_seed]).permutation(spare)
    taught = [rows[index] for index in spare[rank_in_class(parts[spare]) < (shots or np.inf)]]
    tested = list(itertools.compress(rows, rank >= room))
    if test and not share:
        tested = _test_rows(test, files["test"], options, tasks, part_ids)
    _check([record for record, _ in taught], [record for record, _ in tested], train)

    def examples(chosen: Sequence[tuple[Record, int]]) -> list[Example]:
        return [Example(r.text, ids[r.label], r.entities, (), r.origin, part) for r, part in chosen]

    numbered = [[part_ids[part] for part in group] for group in groups]
    shuffled = (
        np.random.default_rng([seed, 2, n]).permutation(len(groups)) for n in range(1, _ORDERS)
    )
    return Benchmark(
        names,
        examples(taught),
        examples(tested),
        numbered,
        [range(len(groups)), *(order.tolist() for order in shuffled)],
        {"sha256": {role: _hash(paths) for role, paths in files.items()}, "tasks": numbered},
    )


def _parts(path: str, records: Sequence[Record], options: ReadOptions, column: str) -> list[_Part]:
    tasks = _read(path, dataclasses.replace(options, label_column=column))
    return [_Part(record.label, task.label) for record, task in zip(records, tasks, strict=True)]


def _test_rows(
    path: str, records: Sequence[Record], options: ReadOptions, tasks: Tasks, ids: dict[_Part, int]
) -> list[tuple[Record, int]]:
    """Only where a class spans tasks must the test file have the task column too."""
    task_of = dict(ids.keys())
    if tasks.task_column and len(task_of) < len(ids):
        parts = _parts(path, records, options, tasks.task_column)
    else:
        parts = [_Part(record.label, task_of.get(record.label, "")) for record in records]
    for record, part in zip(records, parts, strict=True):
        if part not in ids:
            in_task = f" in the task {part.task!r}" if part.task else ""
            raise UserError(
                f"{record.origin}: the class {record.label!r} has no training rows{in_task}."
            )
    return [(record, ids[part]) for record, part in zip(records, parts, strict=True)]


def _read(path: str, options: ReadOptions) -> list[Record]:
    if not (records := list(readers.read(path, options, labelled=True))):
        raise UserError(f"There are no rows in {path}.")
    return [record for record in records if record.label]  # A document's unrelated pairs have none.


def _hash(records: Sequence[Record]) -> str:
    """Of the rows, so the same data in another format or order is the same benchmark."""
    rows = sorted((record.digest().hex(), record.label) for record in records)
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def _groups(names: list[str], tasks: Tasks, path: str, rng: np.random.Generator) -> list[list[str]]:
    """The class names of each task, in the sequence of order 0."""
    if size := tasks.classes_per_task:
        shuffled = [names[index] for index in rng.permutation(len(names))]
        return [sorted(shuffled[start : start + size]) for start in range(0, len(names), size)]
    given = tasks.tasks or ()
    listed = [name for task in given for name in task]
    for name in sorted({*names, *listed}):
        if name not in names:
            raise UserError(f"data.tasks lists {name!r}, which is no class of {path}.")
        if listed.count(name) != 1:
            raise UserError(f"data.tasks must list the class {name!r} once.")
    return [list(task) for task in given if task]


def _check(taught: list[Record], tested: list[Record], path: str) -> None:
    if not tested:
        raise UserError(f"{path} has too few rows a class to hold any out. Name a data.test file.")
    for record in tested:
        if bool(record.entities) != bool(taught[0].entities):
            raise UserError(f"{record.origin}: only one of the two files has entities.")
    digests = {record.digest() for record in taught}
    if repeats := [record for record in tested if record.digest() in digests]:
        warn(f"Test rows that are also taught: {len(repeats)}, such as {repeats[0].origin}.")
