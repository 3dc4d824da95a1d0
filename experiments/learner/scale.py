"""What an update costs a large model, in time, disk and memory.

    python experiments/learner/scale.py FOLDER --output learner_scale.json

FOLDER holds Banking77's train.csv, from whose texts the larger sets are made up. It needs Unix.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import Rows, command, read, shots, write
from speed import command_memory_gb

from cl_jax import Learner
from cl_jax._util import process, provenance


def megabytes(folder: Path) -> float:
    """As the file system counts them, with the slack of small files."""
    return round(sum(path.stat().st_blocks for path in folder.rglob("*")) * 512 / 1e6, 1)


def one_row_on_many(rows: Rows, count: int, scratch: Path) -> dict[str, Any]:
    """Whole commands. The first compiles, and the others find that in the cache."""
    numbered = zip(range(count + 4), itertools.cycle(rows))
    made = [(f"{text} {number // len(rows)}", label) for number, (text, label) in numbered]
    command("learn", model := scratch / "large", write(scratch / "large.csv", made[:count]))
    before, seconds = megabytes(model), []
    for row in made[count:]:
        file, started = write(scratch / "row.csv", [row]), time.perf_counter()
        command("learn", model, file)
        seconds.append(round(time.perf_counter() - started, 1))
    rows_after = Learner(model).info()["rows"]
    return {"rows": rows_after, "seconds": seconds, "megabytes": [before, megabytes(model)]}


def fifty_updates(rows: Rows, scratch: Path) -> dict[str, Any]:
    model, first = Learner(folder := scratch / "small"), shots(rows, 0)
    model.learn(first)
    before, unseen = megabytes(folder), sorted(set(rows) - set(first))
    for index in np.random.default_rng(0).choice(len(unseen), 50, replace=False):
        outcome = model.learn([unseen[index]])
    return {"versions": outcome["version"], "megabytes": [before, megabytes(folder)]}


def many_classes(rows: Rows, count: int, scratch: Path) -> dict[str, Any]:
    """Three rows a class, in one command. Each row is one text with a word added."""
    texts = sorted({text for text, _ in rows}, key=lambda text: (len(text), text))
    made = [
        (f"{word} {texts[number % len(texts)]} {number // len(texts)}", f"class {number}")
        for number in range(count)
        for word in ("hi", "please", "help")
    ]
    model, started = scratch / "wide", time.perf_counter()
    learning = command_memory_gb("learn", model, write(scratch / "wide.csv", made))
    seconds = round(time.perf_counter() - started, 1)
    predicting = command_memory_gb("predict", model, write(scratch / "some.csv", made[::15]))
    return {
        "classes": len(Learner(model).info()["classes"]),
        "learn_seconds": seconds,
        "peak_memory_gb": {"learn": learning, "predict": predicting},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--classes", type=int, default=10_000)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    rows = read(arguments.folder / "train.csv")
    rows = list({" ".join(text.split()): (text, label) for text, label in rows}.values())
    with tempfile.TemporaryDirectory() as name:
        figures = {
            "many_classes": many_classes(rows, arguments.classes, Path(name)),
            "one_row_on_many": one_row_on_many(rows, arguments.rows, Path(name)),
            "fifty_one_row_updates": fifty_updates(rows, Path(name)),
        }
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
