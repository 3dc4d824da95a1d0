"""Experiment configs. Each file's `get_config` returns an `ml_collections.ConfigDict`."""

from cl_jax.configs._loading import default_config, load, stem
from cl_jax.configs._schema import READING_KEYS, Settings, resolve

__all__ = ["READING_KEYS", "Settings", "default_config", "load", "resolve", "stem"]
