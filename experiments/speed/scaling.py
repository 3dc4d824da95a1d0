"""Evaluation time and device memory on some FewRel test rows, and on ten times as many.

    python experiments/speed/scaling.py --output experiments/results/scaling.json

The small sets are timed before and after the large one, of which they are the ten parts. Device
memory is the most bytes in live JAX arrays, sampled whenever a batch is made.
"""

import argparse
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cl_jax import configs, method
from cl_jax._util import process, provenance
from cl_jax.core.rows import Batch, Rows
from cl_jax.models.pretrained import Pretrained
from cl_jax.runs import evaluation, experiment


@dataclasses.dataclass(frozen=True)
class Watched(Pretrained):
    live_bytes: list[int] = dataclasses.field(default_factory=list)

    def inference_batches(self, rows: Rows, shards: int) -> Iterator[Batch]:
        for batch in super().inference_batches(rows, shards):
            self.live_bytes.append(sum(array.nbytes for array in jax.live_arrays()))
            yield batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400, help="the size of a small set")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    overrides = {"method.name": "frozen", "encoder.name": arguments.encoder}
    built = experiment.build(configs.load("fewrel.py", overrides))
    encoder, stream = built.trainer.encoder, built.stream(0)
    encoder.engine.model = model = Watched(**vars(encoder.engine.model))
    state = method.with_class_means(encoder, built.trainer.start(0, stream.train), stream.train)

    def measure(indices: np.ndarray) -> dict[str, Any]:
        encoder.forget()
        model.live_bytes.clear()
        test = dataclasses.replace(built.test, rows=built.test.rows[indices], candidates=None)
        started = time.perf_counter()
        evaluation.evaluate(encoder, state, test, stream.tasks, final=True)
        return {"seconds": time.perf_counter() - started, "device_bytes": max(model.live_bytes)}

    parts = np.arange(10 * arguments.rows).reshape(10, -1)
    measure(parts[0])
    small = [measure(part) for part in parts[:5]]
    large = measure(parts.ravel())
    small += [measure(part) for part in parts[5:]]
    figures = {
        "time_ratio": round(large["seconds"] / np.mean([run["seconds"] for run in small]), 2),
        "device_bytes_added": large["device_bytes"] - max(run["device_bytes"] for run in small),
    }
    setting = {"encoder": arguments.encoder, "rows": arguments.rows}
    provenance.publish(setting | {"small": small, "large": large} | figures, arguments.output)


if __name__ == "__main__":
    main()
