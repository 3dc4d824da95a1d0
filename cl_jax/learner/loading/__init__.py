"""Loading a version to run it in JAX: its encoder, and its pipeline."""
