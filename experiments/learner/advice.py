"""How well `audit` finds wrong labels, and what `suggest` gains over random choice, on Banking77.

    python experiments/learner/advice.py FOLDER --output banking77_advice.json

FOLDER holds train.csv and test.csv. With --tuning, a fifth of the training rows is the test set.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from accuracy import Rows, read, shots
from caching import encode_each_text_once

from cl_jax import DataWarning, Learner
from cl_jax._util import process, provenance

_DRAWS, _ROUNDS = 5, 3
_CHANGED, _LOOKED_AT = 0.05, 0.07


def audit(train: Rows, draw: int, folder: Path) -> float:
    """The percentage of changed labels among the first rows, out of all that were changed."""
    rows, rng = list(shots(train, draw, 10)), np.random.default_rng([draw, 1])
    names = sorted({label for _, label in rows})
    changed = rng.choice(len(rows), round(_CHANGED * len(rows)), replace=False)
    for row in changed:
        rows[row] = rows[row][0], str(rng.choice([name for name in names if name != rows[row][1]]))
    (model := Learner(folder)).learn(rows, keep_rows=True)
    first = {(row["text"], row["label"]) for row in model.audit()[: int(_LOOKED_AT * len(rows))]}
    return 100 * float(np.mean([rows[row] in first for row in changed]))


def labelling(train: Rows, test: Rows, draw: int, folder: Path) -> dict[str, float]:
    """The accuracy from five rows a class, and after rounds of as many labels as classes."""
    gold, model, first = dict(train), Learner(folder), shots(train, draw)
    count = model.learn(first)["classes"]
    figures = {"start": model.evaluate(test, abstain=False)["accuracy"] or 0.0}
    pool = sorted(gold.keys() - dict(first).keys())
    drawn = np.random.default_rng([draw, 2]).choice(len(pool), _ROUNDS * count, replace=False)
    model.learn([(pool[row], gold[pool[row]]) for row in drawn])
    figures["random"] = model.evaluate(test, abstain=False)["accuracy"] or 0.0
    model.rollback()
    for _ in range(_ROUNDS):
        model.learn([(row["text"], gold[row["text"]]) for row in model.suggest(pool, count=count)])
    return figures | {"suggest": model.evaluate(test, abstain=False)["accuracy"] or 0.0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    warnings.simplefilter("ignore", DataWarning)
    encode_each_text_once()
    train = read(arguments.folder / "train.csv")
    if arguments.tuning:
        test, train = train[::5], [row for n, row in enumerate(train) if n % 5]
    else:
        test = read(arguments.folder / "test.csv")
    with tempfile.TemporaryDirectory() as scratch:
        found = [audit(train, draw, Path(scratch, f"audit{draw}")) for draw in range(_DRAWS)]
        rounds = [labelling(train, test, n, Path(scratch, f"label{n}")) for n in range(_DRAWS)]
    figures = {
        "test_rows": len(test),
        "audit_found_percent": np.round(found, 1).tolist(),
        "accuracy": {key: [own[key] for own in rounds] for key in rounds[0]},
    }
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
