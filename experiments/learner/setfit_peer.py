"""SetFit on the encoder and rows of `encoders.py`, and the time that each takes to add ten classes.

    python experiments/learner/setfit_peer.py FOLDER --steps 100 --output setfit.json

FOLDER holds train.csv and test.csv. It needs the `benchmark` extra. SetFit cannot add a class: it
trains again on all rows, or at the least fits its head again on them.
"""

import argparse
import statistics
import tempfile
import time
from importlib import metadata
from pathlib import Path

import datasets
import setfit
from accuracy import read, shots

from cl_jax import Learner
from cl_jax._util import process, provenance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--encoder", default="accurate")
    parser.add_argument("--steps", type=int, default=-1, help="of 16 pairs; by default one epoch")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    rows, test = shots(read(arguments.folder / "train.csv"), 0), read(arguments.folder / "test.csv")
    last, (texts, labels) = (
        sorted({label for _, label in rows})[-10:],
        map(list, zip(*rows, strict=True)),
    )
    with tempfile.TemporaryDirectory() as scratch:
        ours = Learner(Path(scratch, "model"), encoder=arguments.encoder)
        ours.learn([row for row in rows if row[1] not in last])
        marks = [time.perf_counter()]
        ours.learn([row for row in rows if row[1] in last])
        marks.append(time.perf_counter())
        model = setfit.SetFitModel.from_pretrained(name := ours.info()["encoder"]["name"])
        # Twenty positive and twenty negative pairs for each row, as in its paper.
        settings = setfit.TrainingArguments(
            scratch,
            num_iterations=20,
            max_steps=arguments.steps,
            save_strategy="no",
            report_to="none",
        )
        data = datasets.Dataset.from_dict({"text": texts, "label": labels})
        trainer = setfit.Trainer(model, settings, data)
        marks.append(time.perf_counter())
        trainer.train_embeddings(texts, labels)
        marks.append(time.perf_counter())
        trainer.train_classifier(texts, labels)
        marks.append(time.perf_counter())
    right = (
        own == label
        for own, (_, label) in zip(model.predict([t for t, _ in test]), test, strict=True)
    )
    figures = {
        "encoder": name,
        "setfit": metadata.version("setfit"),
        "steps": arguments.steps,
        "test_rows": len(test),
        "accuracy": round(100 * statistics.mean(map(int, right)), 2),
        "seconds": {
            "cl_jax_adds_ten_classes": round(marks[1] - marks[0], 1),
            "setfit_trains_its_encoder": round(marks[3] - marks[2], 1),
            "setfit_fits_its_head": round(marks[4] - marks[3], 1),
        },
    }
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
