"""Continual learning for text, in JAX and Flax."""

__version__ = "0.1.0"
