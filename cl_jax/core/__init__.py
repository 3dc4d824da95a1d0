"""Token rows, stored rows, losses and metrics. It needs only JAX, Flax and NumPy."""
