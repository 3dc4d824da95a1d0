"""The data that a config names, loaded and tokenized."""

import dataclasses
from pathlib import Path

import numpy as np

from cl_jax.configs import Settings
from cl_jax.data import demo, fewrel, newsgroups, prompts, tacred
from cl_jax.data.examples import Benchmark
from cl_jax.errors import UserError
from cl_jax.models import pretrained
from cl_jax.rows import Rows


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A benchmark as token rows. It depends on `config.data`, `config.encoder` and the prompt.

    Attributes:
      names: each class's name, as a row.
      candidates: `[test rows, classes]`, true where a row lists a class; None if none does.
      vocabulary: the tokenizer's size. It is always a pretrained one, so no test row shapes it.
    """

    benchmark: Benchmark
    train: Rows
    test: Rows
    names: Rows
    candidates: np.ndarray | None
    vocabulary: int
    encoder_folder: Path


def load_corpus(settings: Settings) -> Corpus:
    benchmark, encoder = _load_benchmark(settings), settings.encoder
    if settings.data.holdout:
        benchmark = benchmark.held_out(settings.data.holdout)
    folder = pretrained.locate(encoder.name, weights=settings.model is None)
    tokenizer = pretrained.load_tokenizer(folder)
    prompt = settings.prompt()
    train, test = (
        prompts.tokenize(examples, tokenizer, encoder.max_length, prompt)
        for examples in (benchmark.train, benchmark.test)
    )
    listed = np.zeros((len(test), len(benchmark.names)), bool)
    for row, example in zip(listed, benchmark.test, strict=True):
        row[list(example.candidates)] = True
    relations = benchmark.train[0].entities is not None
    names = prompts.tokenize_names(
        dict(enumerate(benchmark.names)), relations, tokenizer, encoder.max_length, prompt
    )
    candidates = listed if listed.any() else None
    return Corpus(benchmark, train, test, names, candidates, len(tokenizer), folder)


def _load_benchmark(settings: Settings) -> Benchmark:
    data = settings.data
    if data.name == "newsgroups":
        return newsgroups.load(data.dir, data.shots, data.clean, data.words_only)
    if data.shots is None:
        raise UserError(f"data.shots must be a number for {data.name}.")
    if data.name == "demo":
        return demo.load(data.shots)
    if data.name == "tacred":
        return tacred.load(data.dir, data.shots, data.protocol, data.split_seed)
    return fewrel.load(data.dir, data.shots, data.protocol)
