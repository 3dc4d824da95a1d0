"""A saved model that users teach from their own files. `cl_jax.Learner` is its interface."""

from cl_jax.learner.learner import Learner

__all__ = ["Learner"]
