"""The continual few-shot relation split of Qin and Joty (2022), and its two protocols."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from cl_jax._util import provenance
from cl_jax.core.groups import rank_in_class
from cl_jax.data.benchmarks import sources
from cl_jax.data.example import Benchmark, Example
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.entities import Span, unescape

# Each digit is a task id.
_ORDERS = {
    "uniform": ("04761352", "04135276", "26074513", "21643570", "67513240", "15362704"),
    "base100": ("73054162", "76324051", "72315604", "70125346", "75642130", "72016345"),
}
TASKS, _BASE_TASK = 8, 7
_PUBLISHED_SHOTS = (2, 5, 10)
_COLUMNS = 9


def orders(protocol: str) -> list[list[int]]:
    return [[int(task) for task in order] for order in _ORDERS[protocol]]


def split_files(shots: int, folder: Path | None = None) -> dict[str, str]:
    """The files that a run reads, by role. Unpublished shot counts use the next larger split."""
    larger = [count for count in _PUBLISHED_SHOTS if count >= shots]
    has_split = folder is not None and (folder / f"CFRLdata_10_100_10_{shots}").is_dir()
    if not has_split and not larger:
        raise UserError(f"data.shots is {shots}, but the split has at most 10 rows a relation.")
    split = f"CFRLdata_10_100_10_{shots if has_split else larger[0]}"
    return {
        "names": "relation_name.txt",
        "relations": "rel_index.npy",
        "tasks": f"{split}/rel_cluster_label_0.npy",
        "train": f"{split}/train_0.txt",
        "test": f"{split}/test_0.txt",
    }


class RelationSplit(tfds.core.GeneratorBasedBuilder):
    """Builds the `train` and `test` rows of a folder in the split's layout."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder: Path, shots: int) -> None:
        files = split_files(shots, folder)
        self.paths = {role: folder / name for role, name in files.items()}
        self.hashes = {name: provenance.sha256(folder / name) for name in files.values()}
        self.names = [line.strip() for _, line in sources.text_lines(self.paths["names"])]
        super().__init__(**sources.builder_options(self.hashes.values()))

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "text": tfds.features.Text(),
            "label": np.int32,
            "entities": tfds.features.Tensor(shape=(4,), dtype=np.int32),
            "candidates": tfds.features.Tensor(shape=(None,), dtype=np.int32),
            "line": np.int32,
        }
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {split: self._generate_examples(self.paths[split]) for split in ("train", "test")}

    def _generate_examples(self, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
        number = 0
        for number, line in sources.text_lines(path):
            try:
                record = _parse(line, len(self.names))
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}.") from error
            yield number, {**record, "line": number}
        if not number:
            raise UserError(f"{path} has no rows.")

    def benchmark(self, shots: int, protocol: str) -> Benchmark:
        """Keeps each relation's first `shots` rows; under `base100`, the base task keeps all."""
        records = sources.prepared_splits(self)
        train, test = ([self._example(s, r) for r in records[s]] for s in ("train", "test"))
        task_of = self._task_of_each_relation()
        labels = np.array([example.label for example in train])
        keep = rank_in_class(labels) < shots
        if protocol == "base100":
            keep |= task_of[labels] == _BASE_TASK
        return Benchmark(
            names=self.names,
            train=list(itertools.compress(train, keep)),
            test=test,
            tasks=[np.flatnonzero(task_of == task).tolist() for task in range(TASKS)],
            orders=orders(protocol),
            source={"sha256": self.hashes},
        )

    def _example(self, split: str, record: dict[str, Any]) -> Example:
        head_start, head_end, tail_start, tail_end = map(int, record["entities"])
        return Example(
            text=record["text"].decode(),
            label=int(record["label"]),
            entities=((head_start, head_end), (tail_start, tail_end)),
            candidates=tuple(map(int, record["candidates"])),
            origin=f"{self.paths[split]}, line {record['line']}",
        )

    def _task_of_each_relation(self) -> np.ndarray:
        relations, tasks = (_load_ids(self.paths[role]) for role in ("relations", "tasks"))
        if sorted(relations) != list(range(1, len(self.names) + 1)):
            raise UserError(
                f"{self.paths['relations']} must list each of the {len(self.names)} relations "
                f"of {self.paths['names']} once."
            )
        if tasks.shape != relations.shape or not np.isin(tasks, range(TASKS)).all():
            raise UserError(f"{self.paths['tasks']} must give each relation a task from 0 to 7.")
        return tasks[np.argsort(relations)]


def _load_ids(path: Path) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False).astype(int).ravel()
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is not a NumPy array of integers.") from error


def _parse(line: str, classes: int) -> dict[str, Any]:
    # Fields are never quoted, and sentences hold bare quotes, so a CSV reader would misread them.
    fields = line.split("\t")
    if len(fields) != _COLUMNS:
        raise ValueError(f"expected {_COLUMNS} tab-separated fields, found {len(fields)}")
    label, candidates, text, _, head, _, tail, *_ = fields
    text = " ".join(map(unescape, text.split(" ")))
    if len(gold := _numbers("label", label, 1, classes)) != 1:
        raise ValueError(f"expected one label, found {label!r}")
    return {
        "text": text,
        "label": gold[0] - 1,
        "entities": [*_span("head", head, text), *_span("tail", tail, text)],
        "candidates": [number - 1 for number in _numbers("candidate", candidates, 1, classes)],
    }


def _numbers(name: str, field: str, low: int, high: int) -> list[int]:
    for word in field.split():
        if not (word.isdecimal() and low <= int(word) <= high):
            raise ValueError(f"the {name} {word!r} is not a whole number from {low} to {high}")
    return [int(word) for word in field.split()]


def _span(name: str, field: str, text: str) -> Span:
    """Token indices to characters. The entity's text is no guide: it may occur twice."""
    words = text.split(" ")
    if not (indices := _numbers(f"{name} token index", field, 0, len(words) - 1)):
        raise ValueError(f"the {name} has no token indices")
    start = sum(len(word) + 1 for word in words[: min(indices)])
    return start, len(" ".join(words[: max(indices) + 1]))
