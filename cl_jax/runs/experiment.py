"""From a config to the objects that it describes."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp

from cl_jax._util.compiler import Arithmetic
from cl_jax.configs import Settings
from cl_jax.data.example import parts_of
from cl_jax.method import Model, Rows, Sizes
from cl_jax.models import pretrained
from cl_jax.models.transformer import TransformerClassifier, TransformerConfig
from cl_jax.runs.corpus import Corpus, load_corpus
from cl_jax.runs.evaluation import TestSet
from cl_jax.runs.order import Stream
from cl_jax.runtime.errors import UserError
from cl_jax.training.devices import Devices, Mode
from cl_jax.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class Experiment:
    settings: Settings
    corpus: Corpus
    trainer: Trainer

    @functools.cached_property
    def test(self) -> TestSet:
        corpus, limits = self.corpus, self.settings.eval
        sizes = limits.per_class, limits.final_per_class
        return TestSet(
            corpus.test,
            parts_of(corpus.benchmark.test),
            corpus.classes_of_parts,
            corpus.candidates,
            *sizes,
            self.settings.seed,
            self.settings.eval.predictions,
        )

    @functools.cached_property
    def unlabelled(self) -> Rows | None:
        path = self.trainer.method.unlabelled_file()
        return None if path is None else self.corpus.unlabelled(path)

    def stream(self, order: int) -> Stream:
        corpus = self.corpus
        tasks = self.trainer.method.group(corpus.benchmark.tasks_in_order(order))
        parts, seed = parts_of(corpus.benchmark.train), (self.settings.seed, order)
        return Stream(corpus.train, parts, corpus.names, tasks, seed, self.unlabelled)


def build(settings: Settings, mode: Mode = "jit", corpus: Corpus | None = None) -> Experiment:
    """Loads the data, unless a sweep passes the `corpus` that its runs share. No weight is read."""
    corpus = corpus or load_corpus(settings)
    # A method that stores a row for each class of a task has room for one of each part.
    sizes = Sizes(classes=len(corpus.classes_of_parts), rows=len(corpus.train))
    devices = Devices(mode, Arithmetic(settings.precision, settings.deterministic))
    trainer = Trainer(_model(settings, corpus), settings.build_method(), sizes, devices)
    return Experiment(settings, corpus, trainer)


def _model(settings: Settings, corpus: Corpus) -> Model:
    dtype, max_length = jnp.dtype(settings.dtype), settings.encoder.max_length
    if settings.model is not None:
        options: dict[str, Any] = settings.model.model_dump()
        if settings.dropout is not None:
            options |= {key: settings.dropout for key in options if key.endswith("dropout")}
        return TransformerClassifier(
            TransformerConfig(len(corpus.template.tokenizer), max_length, dtype=dtype, **options)
        )
    window = min(settings.encoder.window or max_length, max_length)
    if window < max_length and corpus.pairs:
        raise UserError("encoder.window is for plain texts. An entity pair is read at once.")
    model = pretrained.load(
        corpus.encoder_folder,
        corpus.pairs,
        window,
        dropout=settings.dropout or 0.0,
        dtype=dtype,
        longest=int(corpus.train.lengths.max()),
        recipe=corpus.recipe,
        lead=corpus.template.lead,
    )
    if model.window < window:
        key = "window" if settings.encoder.window else "max_length"
        raise UserError(f"encoder.{key} is past this encoder's {model.window} positions.")
    return model
