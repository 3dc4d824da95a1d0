"""What the IBCA scripts share: variations of one config, each an ordinary resumable run."""

import argparse
import re
from pathlib import Path
from typing import Any

from cl_jax import configs
from cl_jax._util import process
from cl_jax.cli.run import parse_overrides
from cl_jax.method import State
from cl_jax.runs import experiment, order, results, runner
from cl_jax.runs.corpus import Corpus, load_corpus

Overrides = dict[str, Any]
MODELS: dict[str, Overrides] = {"plain": {"model.ibca": False}, "IBCA": {"model.ibca": True}}
SETTINGS: dict[str, Overrides] = {
    "joint": {"method.name": "joint"},
    "replay": {"method.name": "replay"},
    "no replay": {"method.name": "finetune"},
}


class Runs:
    """Adds --config, its overrides and --workdir to a parser, and loads each data set once."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        parser.allow_abbrev = False
        parser.add_argument("--config", default="newsgroups.py")
        parser.add_argument("--workdir", type=Path, default=Path("runs/ibca"))
        self.arguments, rest = parser.parse_known_args()
        self._overrides = parse_overrides(rest)
        self._corpora: dict[Any, Corpus] = {}
        process.configure()

    def settings(self, changes: Overrides) -> configs.Settings:
        texts = {key: str(value) for key, value in changes.items()}
        return configs.load(self.arguments.config, self._overrides | texts)

    def folder(self, changes: Overrides) -> Path:
        """Named by what really differs from the config, so that equal runs share a folder."""
        base = self.settings({})
        differing = sorted(k for k, v in changes.items() if self.settings({k: v}) != base)
        name = ",".join(re.sub(r".*\.", "", key) + f"={changes[key]}" for key in differing)
        return self.arguments.workdir / (name or "default")

    def corpus(self, settings: configs.Settings) -> Corpus:
        if (key := (settings.data, settings.encoder, settings.prompt())) not in self._corpora:
            self._corpora[key] = load_corpus(settings)
        return self._corpora[key]

    def run(self, changes: Overrides) -> results.Results:
        settings = self.settings(changes)
        return runner.run(settings, self.folder(changes), corpus=self.corpus(settings))

    def trained(
        self, changes: Overrides, **model: Any
    ) -> tuple[experiment.Experiment, order.Stream, State]:
        """A finished run's objects, stream and final state, under other `model` settings."""
        self.run(changes)
        settings = self.settings(changes | {f"model.{key}": v for key, v in model.items()})
        built = experiment.build(settings, corpus=self.corpus(settings))
        stream = built.stream(number := settings.orders[0])
        checkpoints = runner.checkpoints(self.folder(changes), number)
        return built, stream, order.restore(built.trainer, stream, checkpoints)[0]
