"""Users' own files, as people save them. Each format yields fields for `records` to check."""

from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.records import Record
from cl_jax.data.readers.sources import Source, describe, read

__all__ = ["ReadOptions", "Record", "Source", "describe", "read"]
