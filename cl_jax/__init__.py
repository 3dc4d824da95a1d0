"""Continual learning for text, in JAX and Flax."""

from typing import TYPE_CHECKING, Any

from cl_jax.runtime.errors import DataWarning, UserError

if TYPE_CHECKING:
    from cl_jax.learner import Learner

__version__ = "0.3.0"
__all__ = ["DataWarning", "Learner", "UserError"]


def __getattr__(name: str) -> Any:
    if name != "Learner":
        raise AttributeError(f"module 'cl_jax' has no attribute {name!r}")
    from cl_jax.learner import Learner

    return Learner
