"""A model folder: its versions, their parts, and how they are stored. It needs no JAX."""
