"""`audit`: which taught rows go to another class when they are held out."""

import collections
from collections.abc import Mapping, Sequence

from cl_jax.learner import kinds
from cl_jax.learner.kinds.kind import Doubt
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.errors import warn
from cl_jax.runtime.records.record import Record

# Two classes overlap if so large a share of their rows is taken for the other.
_OVERLAP_SHARE = 0.2
_FEWEST_CROSSING = 3
_MOST_NAMED = 10


def doubts(version: Version, encoder: Encoder, taught: Mapping[bytes, Record]) -> list[Doubt]:
    """Lists the doubtful rows, by the widest margin first."""
    found = list(kinds.of(version.settings).audit(version, encoder, taught))
    _name_overlaps([label for digest in taught for label in version.table[digest].labels], found)
    return sorted(found, key=lambda doubt: (-doubt.margin, doubt.record.digest()))


def _name_overlaps(labels: Sequence[str], found: Sequence[Doubt]) -> None:
    sizes = collections.Counter(labels)
    taken = collections.Counter((doubt.label, doubt.guesses[0]) for doubt in found)
    overlaps = []
    for (first, second), count in taken.items():
        crossing = count + taken[second, first]
        rows = sizes[first] + sizes[second]
        is_mutual = first < second and taken[second, first] > 0 and {first, second} <= {*sizes}
        if is_mutual and crossing >= max(_FEWEST_CROSSING, _OVERLAP_SHARE * rows):
            overlaps.append((-crossing / rows, first, second, crossing, rows))
    for _, first, second, crossing, rows in sorted(overlaps)[:_MOST_NAMED]:
        warn(
            f"The classes {first!r} and {second!r} overlap: {crossing} of their {rows} rows are "
            "taken for the other. Merge them with `relabel`, or teach rows that tell them apart."
        )
