"""The cost of an IBCA training step beside a plain one, in turns on the same real rows.

python experiments/ibca/step.py
"""

import argparse
import time
from pathlib import Path

import jax
import numpy as np
from runs import MODELS, Runs

from cl_jax._util import provenance
from cl_jax.runs import experiment


class Timer:
    """One model at the start of its first task."""

    def __init__(self, grid: Runs, model: str) -> None:
        settings = grid.settings(MODELS[model])
        built = experiment.build(settings, corpus=grid.corpus(settings))
        self.trainer, self.task = built.trainer, built.stream(0).task(0)
        self.phase = self.trainer.method.phases(self.trainer.model, self.task)[0]
        state = self.trainer.start(0, self.task.rows)
        self.state = self.phase.start(self.trainer.encoder, state)

    def milliseconds(self, steps: int) -> float:
        rows = self.task.rows[: steps * self.phase.batch_size]
        started = time.perf_counter()
        epoch = list(self.trainer.train(self.state, self.phase, rows, self.task.rng()))
        self.state = jax.block_until_ready(epoch[-1].state)
        taken = sum(len(so_far.losses) for so_far in epoch)
        return round(1000 * (time.perf_counter() - started) / taken, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    grid = Runs(parser)
    timers = {model: Timer(grid, model) for model in MODELS}
    rounds = [
        {model: timer.milliseconds(grid.arguments.steps) for model, timer in timers.items()}
        for _ in range(1 + grid.arguments.rounds)
    ][1:]  # The first round compiles.
    figures = {
        "milliseconds": {model: np.median([r[model] for r in rounds]) for model in MODELS},
        "ratio": round(np.median([r["IBCA"] / r["plain"] for r in rounds]), 3),
    }
    provenance.publish({"rounds": rounds} | figures, grid.arguments.output)


if __name__ == "__main__":
    main()
