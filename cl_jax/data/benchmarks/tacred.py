"""TACRED (Zhang et al. 2017), from the user's own copy. Its licence forbids a download."""

import itertools
from pathlib import Path

import numpy as np

from cl_jax._util import provenance
from cl_jax.core.groups import rank_in_class
from cl_jax.data import readers
from cl_jax.data.benchmarks import relations, sources
from cl_jax.data.example import Benchmark, Example
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.record import Record

_MOST_ROWS, _RIVALS = 100, 10


class Tacred(relations.RelationSplit):
    """Forty-one relations: six in the base task, and five in each of the seven others."""


def load(directory: str | None, shots: int, protocol: str, split_seed: int = 0) -> Benchmark:
    """Reads the continual split if the folder has it, and otherwise splits the LDC's JSON."""
    folder = sources.local_copy("tacred", directory)
    if folder is None:
        raise UserError(
            "TACRED is licensed by the LDC and is never downloaded. Name your copy with "
            "--config.data.dir, or put it in $CL_JAX_DATA/tacred. See docs/data.md."
        )
    if (folder / "relation_name.txt").exists():
        if split_seed:
            raise UserError(
                f"{folder} holds the published split, whose shots are fixed. Leave data.split_seed "
                "at 0, or name a folder with the LDC's JSON."
            )
        return Tacred(folder, shots).benchmark(shots, protocol)
    for place in (folder, folder / "json", folder / "data/json"):
        if (place / "train.json").exists():
            return _split(place, shots, protocol, np.random.default_rng(split_seed))
    raise UserError(f"{folder} has neither relation_name.txt nor the LDC's train.json.")


def _split(folder: Path, shots: int, protocol: str, rng: np.random.Generator) -> Benchmark:
    """A split of the published one's shape. Shots and protocol change only its training rows."""
    paths = folder / "train.json", folder / "test.json"
    train, test = (_shuffled_relations(path, rng) for path in paths)
    names, labels = np.unique([record.label for record in train], return_inverse=True)
    ids = {str(name): label for label, name in enumerate(names)}
    if stray := next((record for record in test if record.label not in ids), None):
        raise UserError(f"{stray.origin}: the relation {stray.label!r} has no training rows.")

    # The base task comes from the relations that have its hundred rows, as far as any do.
    drawn = rng.permutation(len(names))
    drawn = drawn[np.argsort(np.bincount(labels)[drawn] < _MOST_ROWS, kind="stable")]
    base, rest = np.split(drawn, [-(-len(names) // relations.TASKS)])
    tasks = [*np.array_split(rng.permutation(rest), relations.TASKS - 1), base]
    limit = np.where(np.isin(labels, base) & (protocol == "base100"), _MOST_ROWS, shots)

    def example(record: Record, rivals: int) -> Example:
        label = ids[record.label]
        listed = rng.permutation(np.delete(np.arange(len(names)), label))[:rivals].tolist()
        return Example(record.text, label, record.entities, tuple(listed), record.origin)

    kept = rank_in_class(np.array([ids[record.label] for record in test])) < _MOST_ROWS
    return Benchmark(
        names=[name.replace("per:", "person ").replace("org:", "organization ") for name in ids],
        test=[example(record, _RIVALS) for record in itertools.compress(test, kept)],
        train=[example(r, 0) for r in itertools.compress(train, rank_in_class(labels) < limit)],
        tasks=[sorted(task.tolist()) for task in tasks],
        orders=relations.orders(protocol),
        source={"sha256": {path.name: provenance.sha256(path) for path in paths}},
    )


def _shuffled_relations(path: Path, rng: np.random.Generator) -> list[Record]:
    every = readers.read(path, ReadOptions(), labelled=True)
    if not (records := [record for record in every if record.label != "no_relation"]):
        raise UserError(f"{path} has no rows with a relation.")
    if records[0].entities is None:
        raise UserError(f"{records[0].origin}: no subj_start and obj_start are given.")
    return [records[index] for index in rng.permutation(len(records))]
