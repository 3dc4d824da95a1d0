"""Class means under a shared, shrunk covariance, on a frozen encoder."""

import dataclasses

from pydantic import NonNegativeFloat, PositiveFloat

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
from cl_jax.models.heads.discriminant import Discriminant
from cl_jax.models.pretrained import Pretrained


@dataclasses.dataclass(frozen=True)
class Analytic(Method):
    """Learns in closed form, so task order does not matter and a class can be removed exactly.

    `Summaries` describes the settings.
    """

    shrinkage: PositiveFloat = 1.0
    name_weight: NonNegativeFloat = 1.0

    def view(self, model: Model) -> Model:
        return model.with_features(Features.wide(model.depth, model.pooling))

    def setup(self, model: Model, sizes: Sizes) -> Setup:
        settings = {"shrinkage": self.shrinkage, "name_weight": self.name_weight}
        if isinstance(model, Pretrained) and model.pooling == "mean":
            settings["lower_width"] = model.blueprint.architecture.width
        return Setup(extra=Discriminant.empty(sizes.classes, sizes.rows, model.width, **settings))

    def end_task(self, encoder: Encoder, state: State, task: Task) -> State:
        return with_rows_added(encoder, state, task.rows, task.names)
