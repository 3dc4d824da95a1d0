"""Which types of entity each relation joins. An export holds a copy of this file."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from cl_jax.data.readers.columns import fold
from cl_jax.data.readers.records import Record, Types

# Names that data sets and taggers have for the same kind of entity.
_FAMILIES = [
    set(names.split())
    for names in (
        "per pers person persons peop people human",
        "org organization organisation company corporation institution",
        "loc location place gpe city country stateorprovince state region fac facility",
        "misc miscellaneous other nationality religion ideology norp event product",
    )
]


@dataclasses.dataclass(frozen=True)
class Joins:
    """A relation that was first taught without types joins any.

    Attributes:
      ends: by label, the types of its heads and those of its tails.
      seen: every type of the taught files, whether or not a relation joins it.
    """

    ends: Mapping[str, Sequence[Sequence[str]]] = dataclasses.field(default_factory=dict)
    seen: Sequence[str] = ()

    def taught(
        self, rows: Iterable[Record], others: Iterable[Record], known: Collection[str]
    ) -> "Joins":
        """After labelled `rows`, and `others` that have no relation. `known` were classes."""
        ends = {label: [set(own) for own in both] for label, both in self.ends.items()}
        seen = {*self.seen, *(kind for record in others for kind in record.types if kind)}
        for record in rows:
            for side, kind in enumerate(record.types):
                seen.update(filter(None, [kind]))
                if kind and (record.label in self.ends or record.label not in known):
                    ends.setdefault(record.label, [set(), set()])[side].add(kind)
        listed = {label: [sorted(own) for own in ends[label]] for label in sorted(ends)}
        return Joins(listed, sorted(seen))

    def moved(self, old: str, new: str | None, merged: bool = False) -> "Joins":
        """After a class is renamed or merged, or with no `new` one, forgotten."""
        ends = dict(self.ends)
        own = ends.pop(old, None)
        other = ends.pop(new, None) if merged and new else own
        if own and other and new:
            ends[new] = [
                sorted({*a, *b}) if a and b else [] for a, b in zip(own, other, strict=True)
            ]
        return Joins(ends, self.seen)

    def matching(self, kind: str) -> list[str]:
        """The taught types that a type stands for: itself, or else its family."""
        same = [own for own in self.seen if fold(own) == fold(kind)]
        family = next((names for names in _FAMILIES if fold(kind) in names), set())
        return same or [own for own in self.seen if fold(own) in family]

    def fits(self, labels: Sequence[str], types: Iterable[Types]) -> np.ndarray:
        """`[rows, labels]`. An entity of no type fits anywhere."""

        @functools.cache
        def side(number: int, kind: str | None) -> np.ndarray:
            if kind is None or not self.ends:
                return np.ones(len(labels), bool)
            ours = set(self.matching(kind))
            joined = (self.ends.get(label, ((), ()))[number] for label in labels)
            return np.array([not own or not ours.isdisjoint(own) for own in joined])

        found = [side(0, head) & side(1, tail) for head, tail in types]
        return np.array(found, bool).reshape(-1, len(labels))
