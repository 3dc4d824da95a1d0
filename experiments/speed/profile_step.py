"""Says where the time of `benchmark.py`'s training steps goes on a CPU, by kind of operation.

python experiments/speed/profile_step.py --output profile_step.json
"""

import argparse
import collections
import re
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import peers

from cl_jax import configs
from cl_jax._util import process, provenance
from cl_jax.runs import corpus

_STEPS, _KINDS_SHOWN = 8, 12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    process.configure()
    contender = peers.ClJax({"dtype": "float32"})
    train = corpus.load_corpus(configs.load("fewrel.py")).train
    rows = train[np.random.default_rng(0).choice(len(train), _STEPS * peers.BATCH, replace=False)]
    seconds: dict[str, float] = collections.defaultdict(float)
    contender.train(rows, 0)  # The heap settles in the first steps.
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            started = time.perf_counter()
            contender.train(rows, 0)
            wall = time.perf_counter() - started
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
        for event in (x for plane in trace.planes for line in plane.lines for x in line.events):
            kind = re.sub(r"[.\d]+$", "", event.name)
            if "hlo_op" in dict(event.stats) and kind not in ("while", "call", "conditional"):
                seconds[kind] += event.duration_ns / 1e9
    longest = sorted(seconds.items(), key=lambda item: -item[1])[:_KINDS_SHOWN]
    figures = {
        "seconds_a_step": round(wall / _STEPS, 3),
        "tokens_a_step": round(float(rows.lengths.sum()) / _STEPS),
        "percent_of_operations_time": {
            kind: round(100 * spent / sum(seconds.values()), 1) for kind, spent in longest
        },
    }
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
