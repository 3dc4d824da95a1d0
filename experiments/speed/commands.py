"""Times whole commands with warm caches, in turns with another checkout.

    python experiments/speed/commands.py DATA --against OLD_CHECKOUT --output commands.json

DATA holds banking77/, nlupp_banking/, conll04/ and issues/. Each checkout teaches its own models.
"""

import argparse
import csv
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from cl_jax._util import provenance


class Job(NamedTuple):
    """A command with some `rows`, on a model of the `taught` ones."""

    command: str
    taught: list[Any]
    rows: list[Any]
    flags: tuple[str, ...] = ()
    after_change: bool = False


_IN_PROCESS = """
import json, statistics, sys, time
from cl_jax import Learner
(model := Learner(sys.argv[1])).warm_up()
def seconds(text):
    started = time.perf_counter()
    model.predict([text])
    return time.perf_counter() - started
print(statistics.median(seconds(row["text"]) for row in json.load(open(sys.argv[2]))))
"""


def jobs(data: Path) -> dict[str, Job]:
    def table(name: str) -> list[dict[str, str]]:
        with (data / name).open(encoding="utf-8", newline="") as file:
            return [{"text": text, "label": label} for text, label in list(csv.reader(file))[1:]]

    messages = table("banking77/train.csv")[::13]
    halves = [row | {"label": f"{row['label']} {n % 2}"} for n, row in enumerate(messages)]
    tagged = list(map(json.loads, (data / "nlupp_banking/rows.jsonl").read_bytes().splitlines()))
    documents = json.loads((data / "conll04/conll04_train.json").read_bytes())
    issues = table("issues/tensorflow_train.csv")
    several = ("--several-labels",)
    return {
        "predict one row after a change": Job("predict", halves[:-1], halves[-1:], (), True),
        "the same, with several labels": Job("predict", tagged[:600], tagged[-1:], several, True),
        "one message in a process": Job("process", halves[:-1], table("banking77/test.csv")[::10]),
        "one in a process, with several labels": Job(
            "process", tagged[:600], tagged[-300:], several
        ),
        "learn one row, 154 classes": Job("learn", halves[:-1], halves[-1:]),
        "learn one row, 600 with several labels": Job("learn", tagged[:600], tagged[-1:], several),
        "learn one sentence, 900 taught": Job("learn", documents[:900], documents[-1:]),
        "predict 10,000 rows": Job("predict", halves[:-1], table("banking77/train.csv")[:10_000]),
        "predict 100 long texts": Job("predict", issues[1::10], issues[::3]),
    }


def run(
    checkout: Path, command: str, model: Path, rows: list[Any], *flags: str
) -> dict[str, float]:
    file = model.with_suffix(".json")
    file.write_text(json.dumps(rows))
    line = [sys.executable, "-m", "cl_jax", command, str(model), str(file), *flags]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    if command == "process":
        line = [sys.executable, "-c", _IN_PROCESS, str(model), str(file)]
        return {"ms": 1000 * float(subprocess.check_output(line, cwd=checkout, env=environment))}
    before, started = size(model), time.perf_counter()
    quiet = subprocess.DEVNULL
    child = subprocess.Popen(line, cwd=checkout, env=environment, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        raise subprocess.CalledProcessError(status, line)
    written = (size(model) - before) / 1e6
    return {"seconds": seconds, "megabytes": written, "peak_memory_gb": usage.ru_maxrss / 1e6}


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))


def timed(job: Job, this: Path, other: Path, rounds: int, scratch: Path) -> dict[str, Any]:
    """Gives medians. A first round only warms the caches, and each update starts from a copy."""
    models = {"this": (this, job.taught), "other": (other, job.taught)}
    for name, (checkout, taught) in models.items():
        run(checkout, "learn", scratch / name, taught, *job.flags)
    found: dict[str, list[dict[str, float]]] = {name: [] for name in models}
    for number in range(rounds + 1):
        for name, (checkout, _) in models.items():
            model = scratch / name
            if job.command == "learn":
                model = shutil.copytree(model, scratch / f"{name} {number}")
            if job.after_change:
                run(checkout, "learn", model, [job.taught[0] | {"text": f"change {number}"}])
            rows = job.rows if number else job.rows[:300]
            found[name].append(run(checkout, job.command, model, rows))
    return {
        name: {key: round(statistics.median(x[key] for x in own[1:]), 2) for key in own[0]}
        for name, own in found.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--against", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--skip", nargs="*", default=[], help="jobs whose names hold these words")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    this, other = Path(__file__).resolve().parents[2], arguments.against.resolve()
    figures: dict[str, Any] = {"rounds": arguments.rounds}
    for name, job in jobs(arguments.data).items():
        if any(word in name for word in arguments.skip):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            figures[name] = timed(job, this, other, arguments.rounds, Path(scratch))
        print(name, figures[name], flush=True)
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
