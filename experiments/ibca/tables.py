"""The IBCA paper's tables on 20 Newsgroups, and the tuning behind them.

    python experiments/ibca/tables.py table1
    python experiments/ibca/tables.py table2
    python experiments/ibca/tables.py tuning

Each cell is an ordinary run under --workdir, so a stopped command resumes and the tables share
the runs that they have in common. --config and its overrides are those of `cl-jax run`.
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from runs import MODELS, SETTINGS, Overrides, Runs
from tabulate import tabulate

from cl_jax.runs import results
from cl_jax.runs.report.formats import spread
from cl_jax.runtime.errors import UserError

Row = tuple[list[str], Overrides]  # A row's labels, and how its runs differ from the config.


def table1() -> Iterator[Row]:
    for setting, model in itertools.product(SETTINGS, MODELS):
        yield [setting, model], SETTINGS[setting] | MODELS[model]


def table2() -> Iterator[Row]:
    """Varies one choice at a time about the paper's best setting, with replay."""
    choices: dict[str, tuple[Any, ...]] = {
        "context_rows": (0, 1, 2),
        "zero_probability": (0.0, 0.3, 0.7),
        "test_context": ("empty", "neighbour", "saved"),
    }
    for key, values in choices.items():
        for value in values:
            yield [key, str(value)], SETTINGS["replay"] | MODELS["IBCA"] | {f"model.{key}": value}


def tuning() -> Iterator[Row]:
    """The same grid for both models, scored on rows held out of the training data."""
    for setting, rate, model in itertools.product(("joint", "replay"), (5e-3, 1e-2), MODELS):
        changes = {"method.learning_rate": rate, "eval.per_class": 1}
        yield [f"{setting}, rate {rate}", model], SETTINGS[setting] | MODELS[model] | changes


TABLES: dict[str, Callable[[], Iterator[Row]]] = {f.__name__: f for f in (table1, table2, tuning)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--seeds", type=int, help="default: 3 for table1, otherwise 1")
    parser.add_argument("--output", type=Path, help="a folder for copies of the results files")
    grid = Runs(parser)
    table, output = grid.arguments.table, grid.arguments.output
    seeds = grid.arguments.seeds or (3 if table == "table1" else 1)
    rows = list(TABLES[table]())
    runs: list[list[Any]] = [[] for _ in rows]
    for seed, (index, (_, changes)) in itertools.product(range(seeds), enumerate(rows)):
        changes = changes | {"seed": seed} | ({"data.holdout": 0.15} if table == "tuning" else {})
        finished = grid.run(changes)
        runs[index] += finished["runs"]
        print(f"done: {grid.folder(changes)}", file=sys.stderr)
        if output:
            (copy := output / grid.folder(changes).name).mkdir(parents=True, exist_ok=True)
            results.write(copy, finished)

    def figures(runs: list[Any]) -> list[str]:
        keys = ("average_accuracy", "average_forgetting")
        return [
            spread([run["accuracy"]["all_seen"][-1] for run in runs]),
            *(spread([run[key]["all_seen"] for run in runs]) for key in keys),
            spread([run["train_seconds"] for run in runs]),
        ]

    headers = ["", "", "Accuracy", "Average accuracy", "Average forgetting", "Training seconds"]
    body = [labels + figures(its_runs) for (labels, _), its_runs in zip(rows, runs, strict=True)]
    print(tabulate(body, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
