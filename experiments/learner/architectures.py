"""Each architecture's speed beside sentence-transformers, its size, and its accuracy on Banking77.

    python experiments/learner/architectures.py FOLDER --output architectures.json

FOLDER holds train.csv and test.csv. It needs the `benchmark` extra.
"""

import argparse
import csv
import statistics
import tempfile
from pathlib import Path
from typing import Any

import sentence_transformers
from accuracy import Rows, read, shots
from deploy import timed

from cl_jax import Learner
from cl_jax._util import process, provenance
from cl_jax.models import hub

ENCODERS = (
    "fast",
    "accurate",
    "multilingual",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
)
_EXAMPLES, _ROUNDS = Path(__file__).parents[2] / "examples", 3


def measured(name: str, train: Rows, test: Rows, scratch: Path) -> dict[str, Any]:
    """Each round times a third of the rows, in turns. Accuracy is of one draw, on all of them."""
    model = Learner(scratch, encoder=name)
    model.learn(train)
    model.warm_up()
    folder = hub.locate(whole := model.info()["encoder"]["name"])
    peer, answers = sentence_transformers.SentenceTransformer(str(folder)), list[Any]()
    peer.encode([text for text, _ in test[:8]])
    parts = [[text for text, _ in test[number::_ROUNDS]] for number in range(_ROUNDS)]
    sides = lambda texts: answers.extend(model.predict(texts, abstain=False)), peer.encode
    rates = [[len(part) / timed(side, part) for side in sides] for part in parts]
    gold = [label for number in range(_ROUNDS) for _, label in test[number::_ROUNDS]]
    return {
        "encoder": whole,
        "accuracy": round(
            100 * statistics.mean(a["label"] == g for a, g in zip(answers, gold, strict=True)), 1
        ),
        "rows_a_second": [round(ours, 1) for ours, _ in rates],
        "peer_rows_a_second": [round(theirs, 1) for _, theirs in rates],
        "ratio": round(statistics.median(ours / theirs for ours, theirs in rates), 2),
        "weights_mb": round((folder / "model.safetensors").stat().st_size / 1e6),
    }


def languages(name: str, scratch: Path) -> dict[str, str]:
    """Taught the English sample tickets, and asked their model-written translations."""
    model = Learner(scratch, encoder=name)
    for week in (1, 2):
        model.learn(_EXAMPLES / f"tickets_week{week}.csv")
    rows = list(
        csv.DictReader((_EXAMPLES / "tickets_translated.csv").read_text("utf-8").splitlines())
    )
    found = {
        language: model.evaluate([row for row in rows if row["language"] == language])
        for language in sorted({row["language"] for row in rows})
    }
    found["en"] = model.evaluate(_EXAMPLES / "tickets_test.csv")
    return {language: f"{own['correct']} of {own['rows']}" for language, own in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--encoders", nargs="+", default=ENCODERS)
    parser.add_argument("--every", type=int, default=1, help="take only every so many test rows")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    train = shots(read(arguments.folder / "train.csv"), 0)
    test = read(arguments.folder / "test.csv")[:: arguments.every]
    with tempfile.TemporaryDirectory() as scratch:
        tickets = {name: languages(name, Path(scratch, name)) for name in ("fast", "multilingual")}
        figures: dict[str, Any] = {"tickets": tickets, "test_rows": len(test), "encoders": []}
        for number, name in enumerate(arguments.encoders):
            figures["encoders"].append(measured(name, train, test, Path(scratch, str(number))))
            provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
