"""A saved model that users teach from their own files. `cl_jax.Learner` is its interface."""

from cl_jax.learner.export import Exported
from cl_jax.learner.learner import Learner
from cl_jax.learner.quality.results import Advice, Difference, Evaluation
from cl_jax.learner.results import Calibrated, Info, KeptRow, Outcome
from cl_jax.runtime.answers import Answer, Extraction

__all__ = [
    "Advice",
    "Answer",
    "Calibrated",
    "Difference",
    "Evaluation",
    "Exported",
    "Extraction",
    "Info",
    "KeptRow",
    "Learner",
    "Outcome",
]
