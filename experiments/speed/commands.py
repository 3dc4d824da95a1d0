"""Times whole commands with warm caches, in turns with another checkout.

    python experiments/speed/commands.py DATA --against OLD_CHECKOUT --output commands.json

DATA holds banking77/, nlupp_banking/, conll04/ and issues/. Each checkout teaches its own models.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from cl_jax._util import provenance


class Job(NamedTuple):
    """A command on a model of the `taught` rows. Each round has its own rows."""

    command: str
    taught: list[Any]
    by_round: list[list[Any]]
    flags: tuple[str, ...] = ()


def jobs(data: Path, rounds: int) -> dict[str, Job]:
    def table(name: str) -> list[dict[str, str]]:
        with (data / name).open(encoding="utf-8", newline="") as file:
            return [{"text": text, "label": label} for text, label in list(csv.reader(file))[1:]]

    def one_each(rows: list[Any]) -> list[list[Any]]:
        return [[row] for row in rows[-rounds:]]

    messages = table("banking77/train.csv")[::13]
    halves = [row | {"label": f"{row['label']} {n % 2}"} for n, row in enumerate(messages)]
    tagged = list(map(json.loads, (data / "nlupp_banking/rows.jsonl").read_bytes().splitlines()))
    documents = json.loads((data / "conll04/conll04_train.json").read_bytes())
    issues = table("issues/tensorflow_train.csv")
    return {
        "predict one row": Job("predict", halves[:-rounds], one_each(halves)),
        "learn one row, 154 classes": Job("learn", halves[:-rounds], one_each(halves)),
        "learn one row, 600 with several labels": Job(
            "learn", tagged[:600], one_each(tagged), ("--several-labels",)
        ),
        "learn one sentence, 900 taught": Job("learn", documents[:900], one_each(documents)),
        "predict 100 long texts": Job("predict", issues[1::10], [issues[::3]] * rounds),
    }


def seconds(checkout: Path, command: str, model: Path, rows: list[Any], *flags: str) -> float:
    file = model.with_suffix(".json")
    file.write_text(json.dumps(rows))
    line = [sys.executable, "-m", "cl_jax", command, str(model), str(file), *flags]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    started = time.perf_counter()
    subprocess.run(line, cwd=checkout, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))


def timed(job: Job, checkouts: dict[str, Path], scratch: Path) -> dict[str, Any]:
    """The first round only warms the caches."""
    times: dict[str, list[float]] = {name: [] for name in checkouts}
    grown = {}
    for name, checkout in checkouts.items():
        seconds(checkout, "learn", scratch / name, job.taught, *job.flags)
    for rows in job.by_round:
        for name, checkout in checkouts.items():
            before = size(scratch / name)
            times[name].append(seconds(checkout, job.command, scratch / name, rows))
            grown[name] = round((size(scratch / name) - before) / 1e6, 1)
    return {
        name: {"seconds": round(statistics.median(own[1:]), 2), "megabytes": grown[name]}
        for name, own in times.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--against", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    checkouts = {"this": Path(__file__).resolve().parents[2], "other": arguments.against.resolve()}
    figures: dict[str, Any] = {"rounds": arguments.rounds}
    for name, job in jobs(arguments.data, arguments.rounds + 1).items():
        with tempfile.TemporaryDirectory() as scratch:
            figures[name] = timed(job, checkouts, Path(scratch))
        print(name, figures[name], flush=True)
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
