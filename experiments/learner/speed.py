"""The learner's speed and memory on Banking77, beside sentence-transformers.

    python experiments/learner/speed.py FOLDER --output learner_speed.json

FOLDER holds train.csv and test.csv. It needs sentence-transformers, and a Unix system.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import Rows, command, read, shots, write

from cl_jax import Learner
from cl_jax._util import process, provenance
from cl_jax.learner.loading.presets import DEFAULT_ENCODERS

_ROUNDS = 5
_held: dict[str, Any] = {}


def adding_ten_classes(rows: Rows, scratch: Path) -> list[float]:
    """Seconds for the whole command, after one run that warms the caches."""
    last = sorted({label for _, label in rows})[-10:]
    command(
        "learn", scratch / "model", write(scratch / "a.csv", [r for r in rows if r[1] not in last])
    )
    week, seconds = write(scratch / "b.csv", [r for r in rows if r[1] in last]), []
    for _ in range(4):
        started = time.perf_counter()
        command("learn", scratch / "model", week)
        seconds.append(round(time.perf_counter() - started, 2))
        command("rollback", scratch / "model")
    command("rollback", scratch / "model", 2)
    return seconds[1:]


def _ours(model: Path, test: Path) -> float:
    learner = _held.setdefault("model", Learner(model))
    started = time.perf_counter()
    return len(learner.predict(test)) / (time.perf_counter() - started)


def _theirs(model: Path, test: Path) -> float:
    """Only `encode`, on texts that are in memory already."""
    import sentence_transformers

    if not _held:
        _held["model"] = sentence_transformers.SentenceTransformer(DEFAULT_ENCODERS["text"])
    texts, started = [text for text, _ in read(test)], time.perf_counter()
    return len(_held["model"].encode(texts)) / (time.perf_counter() - started)


def side_by_side(model: Path, test: Path) -> dict[str, Any]:
    """Rows a second, in turns, each in its own process with this code's allocator settings."""
    spawn = multiprocessing.get_context("spawn")
    pools = {side: ProcessPoolExecutor(1, spawn, process.configure) for side in (_ours, _theirs)}
    rounds = [
        [pool.submit(side, model, test).result() for side, pool in pools.items()]
        for _ in range(1 + _ROUNDS)
    ][1:]  # The first round loads and compiles.
    for pool in pools.values():
        pool.shutdown()
    ours, theirs = np.transpose(rounds)
    return {
        "cl_jax": ours.round(1).tolist(),
        "sentence_transformers": theirs.round(1).tolist(),
        "ratio": round(float(np.median(ours / theirs)), 2),
        "peer_versions": {n: metadata.version(n) for n in ("sentence-transformers", "torch")},
    }


def peak_memory_gb(model: Path, rows: Rows, count: int, scratch: Path) -> float:
    """Of a whole `predict` command, on `count` different rows."""
    texts = zip(range(count), itertools.cycle(rows))
    file = write(scratch / "many.csv", [(f"{text} {n // len(rows)}", c) for n, (text, c) in texts])
    return command_memory_gb("predict", model, file)


def command_memory_gb(*words: object) -> float:
    line = [sys.executable, "-m", "cl_jax", *map(str, words)]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{words[0]} failed")
    return round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, 3)


def many_updates(rows: Rows, scratch: Path) -> dict[str, Any]:
    """1,000 made-up classes in 50 updates. A class is a pair of intents, and a row joins two."""
    texts: dict[str, list[str]] = {}
    for text, label in sorted(rows, key=lambda row: len(row[0])):
        texts.setdefault(label, []).append(text)
    pairs = np.random.default_rng(0).permutation(list(itertools.combinations(texts, 2)))[:1000]
    model, seconds = Learner(scratch / "many"), []

    def made(some: np.ndarray, shots: range) -> Rows:
        return [(f"{texts[a][n]} {texts[b][n]}", f"{a} and {b}") for a, b in some for n in shots]

    for some in np.array_split(pairs, 50):
        started = time.perf_counter()
        outcome = model.learn(made(some, range(3)))
        seconds.append(time.perf_counter() - started)
    return {
        "classes": outcome["classes"],
        "versions": outcome["version"],
        "median_seconds": round(statistics.median(seconds), 2),
        "last_seconds": round(seconds[-1], 2),
        "accuracy": model.evaluate(made(pairs, range(3, 4)), abstain=False)["accuracy"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    train, test = read(arguments.folder / "train.csv"), arguments.folder / "test.csv"
    with tempfile.TemporaryDirectory() as name:
        scratch, model = Path(name), Path(name, "model")
        figures = {
            "adding_ten_classes_seconds": adding_ten_classes(shots(train, 0), scratch),
            "predict_rows_per_second": side_by_side(model, test),
            "predict_peak_memory_gb": {
                count: peak_memory_gb(model, read(test), count, scratch) for count in (10**4, 10**5)
            },
            "many_updates": many_updates(train, scratch),
        }
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
