"""What the kinds that read plain texts share."""

import numpy as np

from cl_jax.learner.kinds.kind import Edit
from cl_jax.learner.loading.encoder import LoadedEncoder
from cl_jax.learner.storage.version import Version

_LENGTH = "length"
# If the usual taught text has no more characters, a passage of an e-mail is its like.
_LONGEST_PASSAGE = 250


def with_lengths(version: Version, edit: Edit, encoder: LoadedEncoder) -> Version:
    """Notes how long each new text's message is."""
    if version.settings.pairs:
        return version
    lengths = (
        (digest, np.array([len(encoder.as_read(record).text)], np.int32))
        for digest, record in edit.lacking(_LENGTH).items()
    )
    return version.replace(table=version.table.with_arrays(_LENGTH, lengths))


def are_short(version: Version) -> bool:
    """A model that has only its classes' names counts as one of short texts.

    An old format stored no lengths, so its rule keeps its way until most rows have one.
    """
    table = version.table
    lengths = table.stacked(_LENGTH, table.having(_LENGTH, table), 1)
    if 2 * len(lengths) < len(table):
        return version.rule.by_passage
    is_short = not len(lengths) or np.median(lengths) <= _LONGEST_PASSAGE
    return bool(is_short and not version.settings.pairs)
