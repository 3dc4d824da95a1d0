"""Class means under a shared, shrunk covariance, on a frozen encoder."""

import dataclasses
from typing import cast

from pydantic import NonNegativeFloat, PositiveFloat

from cl_jax.heads.discriminant import Discriminant
from cl_jax.method import (
    Encoder,
    Features,
    Method,
    Model,
    Setup,
    Sizes,
    State,
    Task,
    with_rows_added,
)
from cl_jax.models.pretrained import Pretrained
from cl_jax.models.sentences import SentenceModel
from cl_jax.runtime.tokens.templates import SENTENCE_ALONE, Prompt


@dataclasses.dataclass(frozen=True)
class Analytic(Method):
    """Learns in closed form, so task order does not matter and a class can be removed exactly.

    `Discriminant` describes the settings.
    """

    shrinkage: PositiveFloat = 1.0
    name_weight: NonNegativeFloat = 1.0

    def view(self, model: Model) -> Model:
        return model.widened()

    def setup(self, model: Model, sizes: Sizes) -> Setup:
        settings = {"shrinkage": self.shrinkage, "name_weight": self.name_weight}
        if isinstance(model, Pretrained) and model.pooling == "mean":
            settings["lower_width"] = model.blueprint.architecture.width
        return Setup(extra=Discriminant.empty(sizes.classes, sizes.rows, model.width, **settings))

    def end_task(self, encoder: Encoder, state: State, task: Task) -> State:
        return with_rows_added(encoder, state, task.rows, task.names)


class AnalyticFromWordsUp(Analytic):
    """The same with the features that suit several labels a row."""

    def view(self, model: Model) -> Model:
        return model.with_features(Features.from_words_up(model.depth))


class AnalyticInOnePass(Analytic):
    """The same for a model of documents, which reads a sentence once for all its pairs."""

    def prompt(self) -> Prompt:
        return Prompt(SENTENCE_ALONE)

    def view(self, model: Model) -> Model:
        return SentenceModel.of(cast(Pretrained, model))
