"""Users' own files, as people save them.

`sources.read` is the way in. `formats` picks a format's reader, which yields `events`. The runtime
parses each row's fields into a `Record`, and `plausibility` checks the result as a whole.
"""

from cl_jax.data.readers.sources import Reading, Source, describe, read, read_documents, unlabelled

__all__ = ["Reading", "Source", "describe", "read", "read_documents", "unlabelled"]
