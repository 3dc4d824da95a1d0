"""Goes from `agckd` to `conpl` on TACRED one change at a time, to see which carry the difference.

    python experiments/agckd_to_conpl.py --workdir experiments/results/agckd_to_conpl

Each run keeps the changes before it. The table gives order 0's final accuracy with its sampling
error, and each change's effect with the error of a comparison on the same rows.
"""

import argparse
import csv
import dataclasses
import functools
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import optax
from tabulate import tabulate

from cl_jax import configs
from cl_jax._util import process
from cl_jax.method import (
    Model,
    Phase,
    Prompt,
    Setup,
    Sizes,
    Task,
    with_class_means,
    with_stored_means,
)
from cl_jax.methods.agckd import Agckd
from cl_jax.methods.conpl import Conpl
from cl_jax.runs import runner

RULES = "candidates", "all_seen"
CHANGES: dict[str, dict[str, object]] = {
    "ConPL's prompt and entity markers": {},
    "Three encoder epochs on the memory": {"rehearsal": True},
    "A threshold of 0.1": {"threshold": 0.1},
    "The name in the first prototype": {"names": True},
    "Dropout of 0.1": {"dropout": 0.1},
    "All weights train, uncorrected": {"correction": False, "keep_optimizer": False},
}


@dataclasses.dataclass(frozen=True)
class Between(Agckd):
    """`agckd` under ConPL's prompt. Without `correction`, it trains all weights as ConPL does.

    Attributes:
      rehearsal: whether stage three trains the encoder on the memory, in place of the prototypes.
      names: whether a class's name counts as a row of its first prototype.
    """

    rehearsal: bool = False
    names: bool = False
    dropout: float = 0.0

    def prompt(self) -> Prompt:
        return Conpl().prompt()

    def encoder_dropout(self) -> float:
        return self.dropout

    def setup(self, model: Model, sizes: Sizes) -> Setup:
        if self.correction:
            return super().setup(model, sizes)
        optimizer = optax.chain(optax.clip_by_global_norm(10), optax.adam(self.learning_rate))
        return Setup(trainable=lambda params: True, optimizer=optimizer, memory=sizes.classes)

    def phases(self, model: Model, task: Task) -> Sequence[Phase]:
        first, second, third = super().phases(model, task)
        if self.names:
            with_names = functools.partial(with_class_means, rows=task.rows + task.names)
            first = dataclasses.replace(first, start=with_names)
        if self.rehearsal:
            third = Phase(
                "stage 3",
                rows=lambda state, rng: state.memory.rows,
                loss=self.general_loss,
                epochs=3,
                batch_size=self.batch_size,
                fresh_optimizer=second.fresh_optimizer,
                before_epoch=second.before_epoch,
                finish=functools.partial(with_stored_means, labels=task.rows.labels),
            )
        return first, second, third


def run(folder: Path, method: dict[str, object]) -> dict[str, np.ndarray]:
    """Runs order 0 unless it is finished, and says which test rows are right under each rule."""
    predictions = folder / "predictions_order_0.csv"
    if not predictions.exists():
        overrides = {f"method.{key}": str(value) for key, value in method.items()}
        overrides |= {"orders": "0", "eval.per_class": "1", "eval.predictions": "True"}
        runner.run(configs.load("tacred.py", overrides), folder)
        for name in ("checkpoints", "tensorboard"):
            shutil.rmtree(folder / name)
    with predictions.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return {rule: np.array([int(row[f"right_{rule}"]) for row in rows]) for rule in RULES}


def percent(values: np.ndarray, sign: str = "") -> str:
    return f"{100 * values.mean():{sign}.2f} ± {100 * values.std() / len(values) ** 0.5:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, default=Path("runs/agckd_to_conpl"))
    parser.add_argument("--runs", type=int, help="how many of the eight runs to make")
    arguments = parser.parse_args()
    process.configure()
    methods: dict[str, dict[str, object]] = {"`agckd`": {"name": "agckd"}}
    so_far: dict[str, object] = {"name": "agckd_to_conpl:Between"}
    for change, settings in CHANGES.items():
        methods[change] = so_far = so_far | settings
    methods["`conpl`: its consistency losses, and the rest"] = {"name": "conpl"}

    table, before = [], None
    for number, (change, method) in enumerate(list(methods.items())[: arguments.runs]):
        right = run(arguments.workdir / str(number), method)
        row = [change]
        for rule in RULES:
            row += [
                percent(right[rule]),
                percent(right[rule] - before[rule], "+") if before else "",
            ]
        table.append(row)
        before = right
    print(tabulate(table, ["Change", "`candidates`", "Effect", "`all_seen`", "Effect"], "github"))


if __name__ == "__main__":
    main()
