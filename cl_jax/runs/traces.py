"""What a run folder holds beside its results: losses for TensorBoard, and any predictions."""

import csv
import io
import shutil
from collections.abc import Sequence
from pathlib import Path

from tensorboardX import SummaryWriter

from cl_jax._util import atomic
from cl_jax.runs.evaluation import Record


def write(workdir: Path, order: int, records: Sequence[Record], classes: Sequence[str]) -> None:
    """Writes an order's files anew, so a task that was learnt twice appears once."""
    _write_events(workdir / "tensorboard" / f"order_{order}", records)
    if "predictions" in records[-1]:
        _write_predictions(workdir / f"predictions_order_{order}.csv", records[-1], classes)


def _write_events(folder: Path, records: Sequence[Record]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    step = 0
    with SummaryWriter(str(folder)) as writer:
        for task, record in enumerate(records, 1):
            for phase, loss in record.get("losses", ()):
                step += 1
                writer.add_scalar(f"loss/{phase}", loss, step)
            for rule, accuracy in record["accuracy"].items():
                if accuracy is not None:
                    writer.add_scalar(f"accuracy/{rule}", accuracy, task)


def _write_predictions(path: Path, record: Record, classes: Sequence[str]) -> None:
    columns = dict(record["predictions"])
    for name in ("label", "prediction"):
        columns[name] = [classes[number] for number in columns[name]]
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(columns)
    table.writerows(sorted(zip(*columns.values(), strict=True)))
    atomic.write(path, text.getvalue().encode())
