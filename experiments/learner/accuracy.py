"""The learner's accuracy on Banking77 and SemEval-2010 Task 8, from their own files.

    python experiments/learner/accuracy.py banking77 FOLDER --output banking77.json
    python experiments/learner/accuracy.py semeval FOLDER --output semeval.json

The first folder holds train.csv and test.csv; the second, TRAIN_FILE.TXT and TEST_FILE_FULL.TXT.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats

from cl_jax import Learner
from cl_jax._util import process, provenance
from cl_jax.core.groups import rank_in_class
from cl_jax.data import readers
from cl_jax.learner.storage.version import DEFAULT_OUT_OF_SCOPE_SHARE
from cl_jax.runtime.records.columns import ReadOptions

Rows = Sequence[tuple[str, str]]
_SHOTS, _DRAWS, _UNTAUGHT, _COMMANDS = 5, 5, 20, 7


def command(*words: object) -> str:
    """Runs `cl-jax` as a user would, and returns what it prints."""
    line = [sys.executable, "-m", "cl_jax", *map(str, words)]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout


def read(path: Path) -> Rows:
    return [(r.text, r.label) for r in readers.read(path, ReadOptions(), labelled=True)]


def write(path: Path, rows: Rows) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "category"), *rows])
    return path


def shots(rows: Rows, draw: int, count: int = _SHOTS) -> Rows:
    order = np.random.default_rng(draw).permutation(len(rows))
    labels = np.unique([label for _, label in rows], return_inverse=True)[1]
    return [rows[index] for index in order[rank_in_class(labels[order]) < count]]


def in_separate_commands(rows: Rows, test: Path, scratch: Path) -> dict[str, Any]:
    classes = np.random.default_rng(0).permutation(sorted({label for _, label in rows}))
    for week in np.array_split(classes, _COMMANDS):
        file = write(scratch / "week.csv", [row for row in rows if row[1] in week])
        command("learn", scratch / "weekly", file)
    command("learn", scratch / "once", write(scratch / "all.csv", rows))
    weekly, once = (command("predict", scratch / name, test) for name in ("weekly", "once"))
    figures = json.loads(command("evaluate", scratch / "weekly", test, "--json", "--no-abstain"))
    return {"accuracy": figures["accuracy"], "same_output_as_one_command": weekly == once}


def with_untaught_classes(model: Learner, test: Rows, draw: int) -> dict[str, float]:
    names = sorted({label for _, label in test})
    untaught = np.random.default_rng(draw).permutation(names)[:_UNTAUGHT].tolist()
    model.forget(*untaught)
    answers, gold = model.predict(test, top_k=1), np.array([label for _, label in test])
    scores = np.array([answer["score"] for answer in answers])
    silent = np.array([answer["label"] is None for answer in answers])
    right = np.array([answer["top"][0]["label"] for answer in answers]) == gold
    known = ~np.isin(gold, untaught)
    wins = scipy.stats.mannwhitneyu(scores[known], scores[~known]).statistic
    return {
        "auroc": wins / known.sum() / (~known).sum(),
        "abstains_on_untaught": 100 * silent[~known].mean(),
        "abstains_on_taught": 100 * silent[known].mean(),
        "accuracy_when_answered_on_taught": 100 * right[known & ~silent].mean(),
        "calibration_error": _calibration_error(scores, right, known),
    }


def _calibration_error(scores: np.ndarray, right: np.ndarray, known: np.ndarray) -> float:
    """In points, over ten bins, with untaught rows weighted to the share that scores assume."""
    weights = np.where(
        known,
        (1 - DEFAULT_OUT_OF_SCOPE_SHARE) / known.sum(),
        DEFAULT_OUT_OF_SCOPE_SHARE / (~known).sum(),
    )
    bins = np.minimum(scores * 10, 9).astype(int)
    return 100 * np.abs(np.bincount(bins, weights * (scores - right))).sum()


def banking77(folder: Path, scratch: Path) -> dict[str, Any]:
    train, test = read(folder / "train.csv"), read(folder / "test.csv")
    draws: list[dict[str, Any]] = []
    for draw in range(_DRAWS):
        model = Learner(scratch / str(draw))
        model.learn(shots(train, draw))
        accuracy = model.evaluate(test, abstain=False)["accuracy"]
        draws.append({"accuracy": accuracy} | with_untaught_classes(model, test, draw))
    command("learn", scratch / "all", folder / "train.csv")
    return {
        "test_rows": len(test),
        "five_shots": {key: [round(float(d[key]), 3) for d in draws] for key in draws[0]},
        "seven_commands": in_separate_commands(shots(train, 0), folder / "test.csv", scratch),
        "all_rows": Learner(scratch / "all").evaluate(test, abstain=False)["accuracy"],
    }


def semeval(folder: Path, scratch: Path) -> dict[str, Any]:
    """Learns the whole training file, forgets `Other`, and compares the two versions."""
    model, test = scratch / "semeval", folder / "TEST_FILE_FULL.TXT"
    command("learn", model, folder / "TRAIN_FILE.TXT")
    command("forget", model, "Other")
    figures = json.loads(command("diff", model, test, "--json", "--no-abstain"))
    named = [own for label, own in figures["classes"].items() if label != "Other"]
    rows, correct = (sum(own[key] for own in named) for key in ("rows", "correct_after"))
    return {
        "test_rows": figures["rows"],
        "accuracy": figures["accuracy_before"],
        "without_other": {"test_rows": rows, "accuracy": round(100 * correct / rows, 2)},
    }


def main() -> None:
    benchmarks = {function.__name__: function for function in (banking77, semeval)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    with tempfile.TemporaryDirectory() as scratch:
        figures = benchmarks[arguments.name](arguments.folder, Path(scratch))
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
