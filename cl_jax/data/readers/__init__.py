"""Users' own files, as people save them. Each format yields fields for `records` to check."""

from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.records import Record
from cl_jax.data.readers.sources import Reading, Source, describe, read, read_documents, unlabelled

__all__ = [
    "ReadOptions",
    "Reading",
    "Record",
    "Source",
    "describe",
    "read",
    "read_documents",
    "unlabelled",
]
