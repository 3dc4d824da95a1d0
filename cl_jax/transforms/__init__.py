"""Optax transformations that keep a layer's output fixed on chosen inputs.

This package imports only jax, optax and chex.
"""

from cl_jax.transforms._correction import ffn_and_query, gradient_correction
from cl_jax.transforms._inputs import kernel_inputs
from cl_jax.transforms._projection import ProjectionState, project_updates
from cl_jax.transforms._protection import projected, protect, protected_share

__all__ = [
    "ProjectionState",
    "ffn_and_query",
    "gradient_correction",
    "kernel_inputs",
    "project_updates",
    "projected",
    "protect",
    "protected_share",
]
