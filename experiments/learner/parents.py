"""How many rows reach at least a parent, where labels are paths.

    python experiments/learner/parents.py DATA --output parents.json

Half of each test set calibrates for 90% precision, and the other half is scored.
"""

import argparse
import csv
import tempfile
import warnings
from pathlib import Path
from typing import Any

import text_data
from accuracy import shots
from caching import encode_each_text_once

from cl_jax import Learner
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
    tops, _ = paths.levels(pipeline.labels)[0].best(pipeline.assess(records).probabilities)
    hits = sum(top == label for top, (_, label) in zip(tops, cut(split.test), strict=True))
    tree.calibrate(split.test[::2], precision=90)
    found = tree.evaluate(split.test[1::2])
    return {
        "taught_rows": len(split.train),
        "test_rows": len(split.test),
        "top_level_accuracy": round(100 * hits / len(tops), 2),
        "taught_only_parents": flat.evaluate(cut(split.test), abstain=False)["accuracy"],
        "scored_rows": found["rows"],
        "with_a_label": {key: found.get(key) for key in ("coverage", "precision")},
        "with_at_least_a_parent": found["levels"][0],
    }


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
