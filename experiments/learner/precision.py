"""A promised precision, a mistyped label and a new topic, on Banking77.

    python experiments/learner/precision.py FOLDER --output banking77_precision.json

FOLDER holds train.csv and test.csv. With --tuning, a fifth of the training rows is the test set.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import Rows, read, shots
from caching import encode_each_text_once
from cl_jax.decision import precision

from cl_jax import DataWarning, Learner
from cl_jax._util import process, provenance

_DRAWS = 200
_CALIBRATION_ROWS = 500
_UNTAUGHT_CLASSES = 8  # Of 77, so that one row in ten is out of scope.
_MODELS = 5
_POOL_ROWS = 150


def promises(train: Rows, test: Rows, scratch: Path) -> dict[str, Any]:
    """Sets a threshold on some test rows, as `calibrate` does, and tries it on the others."""
    rng = np.random.default_rng(0)
    names = sorted({label for _, label in test})
    precisions = []
    coverages = []
    for number in range(_MODELS):
        untaught = set(rng.choice(names, _UNTAUGHT_CLASSES, replace=False))
        model = Learner(scratch / f"promise{number}")
        model.learn([row for row in shots(train, number) if row[1] not in untaught])
        answers = model.predict([text for text, _ in test], abstain=False)
        scores = np.array([answer["score"] for answer in answers])
        is_right = np.array(
            [a["label"] == gold for a, (_, gold) in zip(answers, test, strict=True)]
        )
        for _ in range(_DRAWS // _MODELS):
            chosen, others = np.split(rng.permutation(len(test)), [_CALIBRATION_ROWS])
            threshold = precision.threshold(scores[chosen], is_right[chosen], 0.95, 0.9)
            if threshold is not None:
                answered = others[scores[others] >= threshold]
                precisions.append(100 * is_right[answered].mean())
                coverages.append(100 * len(answered) / len(others))
    return {
        "draws": _DRAWS,
        "draws_with_a_threshold": len(precisions),
        "draws_in_which_it_held": int(np.sum(np.array(precisions) >= 95)),
        "mean_precision": round(float(np.mean(precisions)), 2),
        "mean_coverage": round(float(np.mean(coverages)), 2),
    }


def typos(train: Rows, test: Rows, scratch: Path) -> dict[str, Any]:
    """Teaches one more row of a class under a misspelt name, and counts the rows that it takes."""
    thirteen = shots(train, 0, 13)
    extra = {label: text for text, label in thirteen}
    model = Learner(scratch / "typos")
    model.learn([(text, label) for text, label in thirteen if extra[label] != text])
    taken = {}
    for label in np.random.default_rng(0).choice(sorted(extra), 10, replace=False).tolist():
        typo = label[:-3] + label[-2:]
        model.learn([(extra[label], typo)])
        answers = model.predict([text for text, gold in test if gold == label], abstain=False)
        taken[label] = round(100 * float(np.mean([a["label"] == typo for a in answers])), 1)
        model.rollback()
    return {"percent_taken": taken, "mean": round(float(np.mean(list(taken.values()))), 2)}


def five_shots(train: Rows, test: Rows, scratch: Path) -> list[float | None]:
    accuracies = []
    for draw in range(_MODELS):
        model = Learner(scratch / f"five{draw}")
        model.learn(shots(train, draw))
        accuracies.append(model.evaluate(test, abstain=False)["accuracy"])
    return accuracies


def topics(train: Rows, test: Rows, scratch: Path) -> dict[str, Any]:
    """Leaves a class out of a model of twelve rows a class, and makes it a fifth of a pool."""
    rng = np.random.default_rng(1)
    model = Learner(scratch / "topics")
    model.learn(shots(train, 0, 12))
    named = 0
    false_alarms = 0
    recalls = []
    left_out = rng.choice(sorted({label for _, label in test}), 20, replace=False).tolist()
    for label in left_out:
        model.forget(label)
        new = [text for text, gold in test if gold == label]
        others = rng.permutation([text for text, gold in test if gold != label]).tolist()
        new_rows = new[: _POOL_ROWS // 5]
        said = _topics_named(model, new_rows + others[: 4 * len(new_rows)])
        named += any(sum(text[:25] in line for text in new_rows) >= 2 for line in said)
        false_alarms += bool(_topics_named(model, others[-_POOL_ROWS:]))
        model.learn([row for row in shots(train, 1) if row[1] == label])
        recalls.append(model.evaluate([(t, label) for t in new], abstain=False)["accuracy"] or 0)
        model.rollback(1)
    return {
        "pools": len(left_out),
        "new_topic_named": named,
        "false_alarms": false_alarms,
        "recall_once_taught_five_rows": round(float(np.mean(recalls)), 2),
    }


def _topics_named(model: Learner, pool: list[str]) -> list[str]:
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model.suggest(pool, count=10)
    return [str(item.message) for item in said if "possible new class" in str(item.message)]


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
    figures: dict[str, Any] = {"test_rows": len(test)}
    with tempfile.TemporaryDirectory() as scratch:
        for part in (promises, typos, five_shots, topics):
            figures[part.__name__] = part(train, test, Path(scratch))
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
