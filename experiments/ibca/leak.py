"""How much a test neighbour gives away: Table 1's IBCA models, scored in three ways.

    python experiments/ibca/leak.py

Only here is a test set ever read sorted by class. The runner always shuffles it.
"""

import argparse
from pathlib import Path

import numpy as np
from runs import MODELS, SETTINGS, Overrides, Runs
from tabulate import tabulate

from cl_jax._util import provenance
from cl_jax.core import metrics
from cl_jax.runs.report.formats import spread

WAYS = {
    "shuffled": ("neighbour", False),
    "sorted by class": ("neighbour", True),
    "empty context": ("empty", False),
}


def accuracy(grid: Runs, changes: Overrides, context: str, by_class: bool) -> float | None:
    built, stream, state = grid.trained(changes, test_context=context)
    rows = built.test.rows[built.test.select(np.concatenate(stream.tasks), final=True)]
    if by_class:
        rows = rows[np.argsort(rows.labels, kind="stable")]
    return metrics.percent(
        metrics.beats(built.trainer.encoder.scores(state, rows), rows.labels, np.array(True))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    grid = Runs(parser)
    figures = {
        setting: {
            name: [
                accuracy(grid, SETTINGS[setting] | MODELS["IBCA"] | {"seed": seed}, *way)
                for seed in range(grid.arguments.seeds)
            ]
            for name, way in WAYS.items()
        }
        for setting in ("joint", "replay")
    }
    provenance.publish({"all_seen_by_seed": figures}, grid.arguments.output)
    rows = [[setting, *map(spread, ways.values())] for setting, ways in figures.items()]
    print(tabulate(rows, ["", *WAYS], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
