"""A saved model that users teach from their own files. `cl_jax.Learner` is its interface."""

from cl_jax.learner.learner import Learner
from cl_jax.learner.results import (
    Advice,
    Answer,
    Difference,
    Evaluation,
    Exported,
    Extraction,
    Info,
    Outcome,
)

__all__ = [
    "Advice",
    "Answer",
    "Difference",
    "Evaluation",
    "Exported",
    "Extraction",
    "Info",
    "Learner",
    "Outcome",
]
