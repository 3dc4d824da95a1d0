"""Out-of-scope rows on Banking77, whose folder holds train.csv and test.csv.

python experiments/learner/none.py FOLDER --output banking77_none.json
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import read, shots

from cl_jax import Learner
from cl_jax._util import process, provenance


def banking77(folder: Path, scratch: Path) -> dict[str, Any]:
    """The percentage of untaught classes' rows that is accepted, at the plain model's recall."""
    train, test, draws = read(folder / "train.csv"), read(folder / "test.csv"), []
    gold = np.array([label for _, label in test])
    for draw in range(5):
        seen, unseen, taught = np.split(
            np.random.default_rng(draw).permutation(np.unique(gold)), [10, 20]
        )
        rows, model = shots(train, draw), Learner(scratch / str(draw))
        model.learn([row for row in rows if row[1] in taught])
        model.learn([(text, "oos") for text, label in rows if label in seen], none="oos")
        figures: dict[str, Any] = {}
        for version, name in enumerate(("without", "with"), 1):
            answers = model.predict(test, version=version, top_k=1)
            scores = np.array([own["score"] for own in answers])
            right = np.array([own["top"][0]["label"] for own in answers]) == gold
            hits = int((np.array([own["label"] for own in answers]) == gold).sum())
            wanted = figures.setdefault("hits", hits)
            accepted = scores >= np.sort(scores[right])[-wanted]
            figures[name] = {
                "none_classes": round(100 * accepted[np.isin(gold, seen)].mean(), 2),
                "other_classes": round(100 * accepted[np.isin(gold, unseen)].mean(), 2),
                "recall_at_its_own_threshold": round(100 * hits / np.isin(gold, taught).sum(), 2),
            }
        draws.append(figures)
    return {"test_rows": len(test), "draws": draws}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    with tempfile.TemporaryDirectory() as scratch:
        figures = banking77(arguments.folder, Path(scratch))
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
