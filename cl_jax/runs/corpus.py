"""The data that a config names, loaded and tokenized."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

from cl_jax.configs import READING_KEYS, Settings
from cl_jax.core.rows import Rows
from cl_jax.data import prompts, readers
from cl_jax.data.benchmarks import demo, fewrel, files, newsgroups, tacred
from cl_jax.data.example import Benchmark, Example, parts_of
from cl_jax.data.readers import descriptions
from cl_jax.data.recipe import Recipe
from cl_jax.models import hub
from cl_jax.models import recipe as recipes
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.tokens.templates import Template


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A benchmark as token rows. Each part is tokenized when it is first used.

    Attributes:
      template: its tokenizer is always a pretrained one, so no test row shapes it.
      descriptions: by class id.
    """

    benchmark: Benchmark
    encoder_folder: Path
    template: Template
    max_length: int
    recipe: Recipe
    descriptions: dict[int, str]

    @property
    def pairs(self) -> bool:
        return self.benchmark.train[0].entities is not None

    @functools.cached_property
    def train(self) -> Rows:
        return prompts.tokenize(self.benchmark.train, self.template, self.max_length)

    @functools.cached_property
    def test(self) -> Rows:
        return prompts.tokenize(self.benchmark.test, self.template, self.max_length)

    @functools.cached_property
    def names(self) -> Rows:
        """Each class's name, as a row."""
        names = dict(enumerate(self.benchmark.names))
        return prompts.tokenize_names(
            names, self.pairs, self.template, self.max_length, self.descriptions
        )

    @functools.cached_property
    def classes_of_parts(self) -> np.ndarray:
        parts = parts_of(self.benchmark.train)
        classes = np.arange(max(parts.max() + 1, len(self.benchmark.names)))
        classes[parts] = [example.label for example in self.benchmark.train]
        return classes

    def unlabelled(self, path: str) -> Rows:
        records = readers.unlabelled(path, self.pairs)
        examples = [Example(r.text, 0, r.entities, origin=r.origin) for r in records]
        return prompts.tokenize(examples, self.template, self.max_length)

    @functools.cached_property
    def candidates(self) -> np.ndarray | None:
        """`[test rows, classes]`, true where a row lists a class; None if none does."""
        listed = np.zeros((len(self.benchmark.test), len(self.benchmark.names)), bool)
        for row, example in zip(listed, self.benchmark.test, strict=True):
            row[list(example.candidates)] = True
        return listed if listed.any() else None


def load_corpus(settings: Settings) -> Corpus:
    benchmark, encoder = _load_benchmark(settings), settings.encoder
    if settings.data.holdout and settings.data.name != "files":  # They hold out before shots.
        benchmark = benchmark.held_out(settings.data.holdout)
    folder = hub.locate(encoder.name, weights=settings.model is None)
    pairs = benchmark.train[0].entities is not None
    if pairs and encoder.prefix:
        raise UserError("encoder.prefix is for plain texts.")
    recipe = Recipe() if pairs or settings.model else recipes.read(folder)
    if encoder.prefix is not None:
        recipe = dataclasses.replace(recipe, prefix=encoder.prefix)
    prompt = dataclasses.replace(settings.prompt(), prefix=recipe.prefix)
    template = Template(prompt, hub.load_tokenizer(folder, recipe.lower_case))
    described = _descriptions(settings.data.descriptions, benchmark)
    return Corpus(benchmark, folder, template, encoder.max_length, recipe, described)


def _descriptions(path: str | None, benchmark: Benchmark) -> dict[int, str]:
    listed = descriptions.read(path, ReadOptions()) if path else {}
    ids = {name: label for label, name in enumerate(benchmark.names)}
    if unknown := sorted(listed.keys() - ids.keys()):
        raise UserError(f"{path} describes {unknown[0]!r}, which is no class of this data set.")
    return {ids[name]: text for name, text in listed.items() if text}


def _load_benchmark(settings: Settings) -> Benchmark:
    data = settings.data
    if data.name == "files":
        options = ReadOptions.of({key: getattr(data, key) for key in READING_KEYS})
        tasks = files.Tasks(data.classes_per_task, data.task_column, data.tasks)
        seeds = data.split_seed, settings.seed if data.shots_seed is None else data.shots_seed
        return files.load(data.train, data.test, options, tasks, data.shots, data.holdout, *seeds)
    if data.name == "newsgroups":
        return newsgroups.load(data.dir, data.shots, data.clean, data.words_only)
    if data.shots is None:
        raise UserError(f"data.shots must be a number for {data.name}.")
    if data.name == "demo":
        return demo.load(data.shots)
    if data.name == "tacred":
        return tacred.load(data.dir, data.shots, data.protocol, data.split_seed)
    return fewrel.load(data.dir, data.shots, data.protocol)
