"""Which types of entity each relation joins."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from .records.columns import fold
from .records.record import EntityTypes, Record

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
class TypeRules:
    """A relation that was first taught without types joins any.

    Attributes:
      joins: by label, the types of its heads and those of its tails.
      seen: every type of the taught files, whether or not a relation joins it.
    """

    joins: Mapping[str, Sequence[Sequence[str]]] = dataclasses.field(default_factory=dict)
    seen: Sequence[str] = ()

    def after_teaching(
        self, related: Sequence[Record], unrelated: Sequence[Record], old_classes: Collection[str]
    ) -> "TypeRules":
        joins = {label: [set(side) for side in sides] for label, sides in self.joins.items()}
        seen = {kind for record in (*related, *unrelated) for kind in record.types if kind}
        for record in related:
            joins_any = record.label in old_classes and record.label not in self.joins
            for side, kind in enumerate(record.types):
                if kind and not joins_any:
                    joins.setdefault(record.label, [set(), set()])[side].add(kind)
        listed = {label: [sorted(side) for side in joins[label]] for label in sorted(joins)}
        return TypeRules(listed, sorted(seen.union(self.seen)))

    def with_seen(self, types: Iterable[str]) -> "TypeRules":
        return TypeRules(self.joins, sorted({*self.seen, *types}))

    def without(self, *labels: str) -> "TypeRules":
        joins = {label: sides for label, sides in self.joins.items() if label not in labels}
        return TypeRules(joins, self.seen)

    def renamed(self, old: str, new: str) -> "TypeRules":
        joins = {new if label == old else label: sides for label, sides in self.joins.items()}
        return TypeRules(joins, self.seen)

    def merged(self, source: str, target: str) -> "TypeRules":
        """Where either class joins any type, so does the merged one."""
        joins = dict(self.without(source, target).joins)
        if source in self.joins and target in self.joins:
            sides = zip(self.joins[source], self.joins[target], strict=True)
            joins[target] = [
                sorted({*one, *other}) if one and other else [] for one, other in sides
            ]
        return TypeRules(joins, self.seen)

    def matching(self, kind: str) -> list[str]:
        """Lists the taught types that a type stands for: itself, or else its family."""
        same = [taught for taught in self.seen if fold(taught) == fold(kind)]
        family = next((names for names in _FAMILIES if fold(kind) in names), set())
        return same or [taught for taught in self.seen if fold(taught) in family]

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
