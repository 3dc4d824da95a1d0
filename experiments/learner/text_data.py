"""The real text data of `text_suite.py`, each set as rows to teach and rows to test."""

import csv
import json
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accuracy import shots

Rows = Sequence[tuple[str, Any]]
OUT_OF_SCOPE = "NO_NODES_DETECTED"
_TESTED_A_CLASS = {"banking77": 20, "newsgroups": 25}


class Split(NamedTuple):
    train: Rows
    test: Rows


def load(folder: Path, tuning: bool) -> dict[str, Split]:
    """For `tuning`, a third of each training file stands in for its test file."""
    files = {
        "banking77": "banking77/",
        "hint3": "hint3/curekart_",
        "react": "issues/react_",
        "tensorflow": "issues/tensorflow_",
    }
    splits = {
        name: Split(*(_table(folder / f"{start}{part}.csv") for part in Split._fields))
        for name, start in files.items()
    }
    splits["newsgroups"] = _newsgroups(folder / "20newsgroups/20news-bydate.tar.gz")
    splits["complaints"] = _complaints(folder / "complaints/complaints.csv")
    lines = (folder / "nlupp_banking/rows.jsonl").read_text("utf-8").splitlines()
    halves: tuple[list[Any], list[Any]] = [], []
    for row in map(json.loads, lines):
        halves[row["fold"] < 10].append((row["text"], row["labels"]))
    splits["nlupp"] = Split(*halves)
    if tuning:
        splits = {
            name: Split([row for n, row in enumerate(train) if n % 3], train[::3])
            for name, (train, _) in splits.items()
        }
    for name, count in _TESTED_A_CLASS.items():
        splits[name] = splits[name]._replace(test=shots(splits[name].test, 0, count))
    return splits


def _table(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return [(text, label) for text, label in list(csv.reader(file))[1:] if text.strip()]


def _complaints(path: Path) -> Split:
    """The earlier ones teach and the later ones test. Products that were renamed are left out."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    halves: tuple[list[Any], list[Any]] = [], []
    for row in rows:
        halves[row["date"] >= "2019-04"].append((row["text"], row["product"]))
    products = {product for _, product in halves[1]}
    return Split([row for row in halves[0] if row[1] in products], halves[1])


def _newsgroups(archive: Path) -> Split:
    """A post keeps its quotations and its signature. Its header would name the group."""
    posts: dict[str, list[tuple[str, str]]] = {"train": [], "test": []}
    with tarfile.open(archive) as members:
        for member in members:
            if file := members.extractfile(member):
                top, group, _ = member.name.split("/")[-3:]
                if body := file.read().decode("latin-1").partition("\n\n")[2].strip():
                    posts[top.rpartition("-")[2]].append((body, group))
    return Split(sorted(posts["train"]), sorted(posts["test"]))
