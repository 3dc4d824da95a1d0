"""Encoders and methods on Banking77 at five rows a class, through `Learner`.

    python experiments/learner/encoders.py FOLDER --encoder accurate --output accurate.json
    python experiments/learner/encoders.py FOLDER --method agckd_plus --tuning --draws 1 \\
        --settings first_epochs=10,scale=20 first_epochs=20 --updates 1 7

FOLDER holds train.csv and test.csv. With --tuning, other training rows replace the test file.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import Rows, read, shots

from cl_jax import Learner
from cl_jax._util import process, provenance
from cl_jax._util.literals import literal

_TUNING_ROWS = 25


def trial(
    model: Learner, rows: Rows, test: Rows, settings: dict[str, Any], updates: int
) -> dict[str, Any]:
    classes = np.random.default_rng(0).permutation(sorted({label for _, label in rows}))
    seconds = []
    for week in np.array_split(classes, updates):
        started = time.perf_counter()
        model.learn([row for row in rows if row[1] in week], settings=settings)
        seconds.append(round(time.perf_counter() - started, 1))
    accuracy = model.evaluate(test, abstain=False)["accuracy"]
    return {"method": model.info()["method"], "accuracy": accuracy, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--encoder", default="fast")
    parser.add_argument("--method", default="analytic")
    parser.add_argument("--settings", nargs="+", default=[""], metavar="KEY=VALUE,...")
    parser.add_argument("--updates", nargs="+", type=int, default=[1])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    train, trials = read(arguments.folder / "train.csv"), list[dict[str, Any]]()
    for words, updates, draw in itertools.product(
        arguments.settings, arguments.updates, range(arguments.draws)
    ):
        pairs = (word.split("=") for word in words.split(",") if word)
        settings, rows = {key: literal(text) for key, text in pairs}, shots(train, draw)
        if arguments.tuning:
            test: Rows = sorted(set(shots(train, draw, 5 + _TUNING_ROWS)) - set(rows))
        else:
            test = read(arguments.folder / "test.csv")
        with tempfile.TemporaryDirectory() as scratch:
            model = Learner(scratch, encoder=arguments.encoder, method=arguments.method)
            trials.append({"draw": draw} | trial(model, rows, test, settings, updates))
            about = {"encoder": model.info()["encoder"]["name"], "tuning": arguments.tuning}
        provenance.publish(about | {"test_rows": len(test), "trials": trials}, arguments.output)


if __name__ == "__main__":
    main()
