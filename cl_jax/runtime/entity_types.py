"""Which types of entity each relation joins."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .records.columns import fold
from .records.record import EntityTypes

# Names that data sets and taggers have for the same kind of entity.
_FAMILIES = {
    "person": "per pers person persons peop people human",
    "body": "org organization organisation company corporation institution",
    "place": "loc location place gpe city country stateorprovince state region fac facility",
    "other": "misc miscellaneous other nationality religion ideology norp event product",
    "time": "time date year",
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names.split()}


def family(kind: str | None) -> str | None:
    return _FAMILY_OF.get(fold(kind or ""))


@dataclasses.dataclass(frozen=True)
class TypeRules:
    """A relation that lists no types for a side joins any there.

    Attributes:
      joins: by label, the types of its heads and those of its tails.
      seen: every type of the taught files, whether or not a relation joins it.
    """

    joins: Mapping[str, Sequence[Sequence[str]]] = dataclasses.field(default_factory=dict)
    seen: Sequence[str] = ()

    def matching(self, kind: str) -> list[str]:
        """Lists the taught types that a type stands for: itself, or else its family."""
        same = [taught for taught in self.seen if fold(taught) == fold(kind)]
        return same or [x for x in self.seen if family(kind) and family(x) == family(kind)]

    def fits(self, labels: Sequence[str], types: Iterable[EntityTypes]) -> np.ndarray:
        """Gives `[rows, labels]`: whether a relation joins a row's types. No type fits anywhere."""
        types = list(types)
        if not self.joins:
            return np.ones((len(types), len(labels)), bool)

        @functools.cache
        def fits_side(side: int, kind: str | None) -> np.ndarray:
            if kind is None:
                return np.ones(len(labels), bool)
            taught = set(self.matching(kind))
            joined = (self.joins.get(label, ((), ()))[side] for label in labels)
            return np.array([not kinds or not taught.isdisjoint(kinds) for kinds in joined], bool)

        rows = [fits_side(0, head) & fits_side(1, tail) for head, tail in types]
        return np.array(rows, bool).reshape(len(types), len(labels))
