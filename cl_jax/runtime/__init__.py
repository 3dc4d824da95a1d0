"""All that answers a row without JAX: records to tokens, and scores to answers.

An export holds an unchanged copy of this package. So its modules import each other by relative
names, and import nothing else of cl_jax.
"""
