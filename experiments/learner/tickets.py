"""Classes without rows on Banking77, and several labels a row on NLU++.

    python experiments/learner/tickets.py BANKING77 NLUPP --output tickets.json

BANKING77 holds train.csv and test.csv, and NLUPP rows.jsonl, with each row's `text`, `labels` and
`fold`. --tuning takes Banking77's training rows, and NLU++'s folds from 10 on.
"""

import argparse
import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import Rows, read
from caching import encode_each_text_once
from sentence_transformers import SentenceTransformer
from sklearn import linear_model, metrics, multiclass, preprocessing

from cl_jax import DataWarning, Learner
from cl_jax._util import process, provenance
from cl_jax.learner.loading.presets import DEFAULT_ENCODERS

Tagged = list[dict[str, Any]]


def without_rows(train: Rows, test: Rows, scratch: Path) -> dict[str, Any]:
    model = Learner(scratch / "names")
    names = sorted({label for _, label in train})
    model.describe(names)
    from_names = _accuracy(model, test)
    pool = np.random.default_rng(0).choice([text for text, _ in train], 3000, replace=False)
    model.describe(names, unlabelled=pool.tolist())
    return {"names_alone": from_names, "with_3000_unlabelled_rows": _accuracy(model, test)}


def several_labels(rows: Tagged, first_fold: int, scratch: Path) -> dict[str, Any]:
    """Gives the micro F1 from each of three folds, and from half of all the folds."""
    folds = sorted({row["fold"] for row in rows})
    texts = [row["text"] for row in rows]
    embeddings = SentenceTransformer(DEFAULT_ENCODERS["text"]).encode(texts)
    figures = {}
    for taught_folds in [*([first_fold + n] for n in range(3)), folds[: len(folds) // 2]]:
        is_taught = np.array([row["fold"] in taught_folds for row in rows])
        taught = [row for row in rows if row["fold"] in taught_folds]
        test = [row for row in rows if row["fold"] not in taught_folds]
        name = f"folds {taught_folds[0]} to {taught_folds[-1]}"
        at_once = Learner(scratch / name)
        at_once.learn(taught, several_labels=True)
        result = at_once.evaluate(test)
        figures[name] = {
            "taught_rows": len(taught),
            "test_rows": len(test),
            "micro_f1": result["micro_f1"],
            "macro_f1": result["macro_f1"],
            "in_four_batches": _in_batches(taught, test, scratch / f"{name} in batches"),
            "logistic_regression": _peer(rows, np.asarray(embeddings), is_taught),
        }
    return figures


def _in_batches(taught: Tagged, test: Tagged, folder: Path) -> float:
    """Each batch has the same texts, checked for a quarter of the labels."""
    names = sorted({label for row in taught for label in row["labels"]})
    model = Learner(folder)
    for batch in (names[start::4] for start in range(4)):
        rows = [(row["text"], [name for name in row["labels"] if name in batch]) for row in taught]
        model.learn(rows, several_labels=True)
    return model.evaluate(test)["micro_f1"]


def _peer(rows: Tagged, embeddings: np.ndarray, is_taught: np.ndarray) -> float:
    targets = preprocessing.MultiLabelBinarizer().fit_transform([row["labels"] for row in rows])
    regression = linear_model.LogisticRegression(C=10, class_weight="balanced")
    with warnings.catch_warnings(action="ignore"):  # Of labels that no taught row has.
        peer = multiclass.OneVsRestClassifier(regression)
        peer.fit(embeddings[is_taught], targets[is_taught])
    given = peer.predict(embeddings[~is_taught])
    return round(100 * float(metrics.f1_score(targets[~is_taught], given, average="micro")), 2)


def _accuracy(model: Learner, rows: Rows) -> float | None:
    return model.evaluate(rows, abstain=False)["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("banking77", type=Path)
    parser.add_argument("nlupp", type=Path)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    warnings.simplefilter("ignore", DataWarning)
    encode_each_text_once()
    train = read(arguments.banking77 / "train.csv")
    lines = (arguments.nlupp / "rows.jsonl").read_text(encoding="utf-8").splitlines()
    tagged = list(map(json.loads, lines))
    if arguments.tuning:
        test, train = train[::10], [row for n, row in enumerate(train) if n % 10]
        tagged = [row for row in tagged if row["fold"] >= 10]
    else:
        test = read(arguments.banking77 / "test.csv")
    with tempfile.TemporaryDirectory() as scratch:
        figures = {
            "test_rows": len(test),
            "without_rows": without_rows(train, test, Path(scratch)),
            "several_labels": several_labels(tagged, 10 * arguments.tuning, Path(scratch)),
        }
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
