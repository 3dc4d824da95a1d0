"""How many rows reach at least a parent, where labels are paths.

    python experiments/learner/parents.py DATA --output parents.json

Each share is of the test rows that the best threshold answers at 90% precision. `calibrate` must be
sure of that from half of them, and is then scored on the other half.
"""

import argparse
import csv
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import text_data
from accuracy import shots
from caching import encode_each_text_once

from cl_jax import Learner, UserError
from cl_jax._util import process, provenance
from cl_jax.runtime import paths
from cl_jax.runtime.records.record import Record


def figures(split: text_data.Split, scratch: str) -> dict[str, Any]:
    def cut(rows: text_data.Rows) -> text_data.Rows:
        return [(text, paths.cut(label, 1)) for text, label in rows]

    tree, flat = (Learner(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
    tree.learn(split.train)
    flat.learn(cut(split.train))
    pipeline = tree._folder.pipeline()
    records = [Record.of_text(text) for text, _ in split.test]
    chances = pipeline.assess(records).probabilities
    tops, of_tops = paths.levels(pipeline.labels)[0].best(chances)
    gold = np.array([label for _, label in split.test])
    top_is_right = np.array(tops) == [paths.cut(label, 1) for label in gold]
    is_right = np.array(pipeline.labels)[chances.argmax(axis=1)] == gold
    found: dict[str, Any] = {
        "taught_rows": len(split.train),
        "test_rows": len(split.test),
        "top_level_accuracy": round(100 * top_is_right.mean(), 2),
        "taught_only_parents": flat.evaluate(cut(split.test), abstain=False)["accuracy"],
        "share_with_a_label": _coverage(chances.max(axis=1), is_right),
        "share_with_at_least_a_parent": _coverage(of_tops, top_is_right),
    }
    try:
        tree.calibrate(split.test[::2], precision=90)
    except UserError:
        return found | {"calibrated": None}
    scored = tree.evaluate(split.test[1::2])
    labels = {key: scored.get(key) for key in ("rows", "coverage", "precision")}
    return found | {"calibrated": {"labels": labels, "parents": scored["levels"][0]}}


def _coverage(scores: np.ndarray, is_right: np.ndarray) -> float:
    answered = np.arange(1, len(scores) + 1)
    holds = is_right[np.argsort(-scores)].cumsum() >= 0.9 * answered
    return round(100 * int(answered[holds].max(initial=0)) / len(scores), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    process.configure()
    warnings.simplefilter("ignore")
    encode_each_text_once()
    splits = text_data.load(arguments.data, tuning=False)
    with (arguments.data / "complaints/complaints.csv").open(encoding="utf-8", newline="") as file:
        issues = {row["text"]: row["issue"] for row in csv.DictReader(file)}
    posts = shots(splits["newsgroups"].train, 0, 40), splits["newsgroups"].test
    trees = {
        "complaints": (
            [(x, f"{y} > {issues[x]}") for x, y in rows] for rows in splits["complaints"]
        ),
        "newsgroups": ([(x, y.replace(".", " > ", 1)) for x, y in rows] for rows in posts),
    }
    with tempfile.TemporaryDirectory() as scratch:
        found = {name: figures(text_data.Split(*both), scratch) for name, both in trees.items()}
    provenance.publish(found, arguments.output)


if __name__ == "__main__":
    main()
