"""A model's classes."""

import dataclasses
import difflib
import functools
import itertools
from collections.abc import Collection, Iterable, Mapping


@dataclasses.dataclass(frozen=True)
class ClassEntry:
    """One class.

    Attributes:
      id: its place in the head's arrays.
      former_names: its earlier names, and those of classes that were merged into it.
      described: whether `describe` listed it. It then stays a class without any row.
      centre: where unlabelled texts have placed it. While it has no row, that stands for its name.
    """

    id: int
    name: str
    former_names: tuple[str, ...] = ()
    description: str | None = None
    described: bool = False
    centre: tuple[float, ...] | None = None


@dataclasses.dataclass(frozen=True)
class ClassTable:
    """Each edit returns a new table.

    Attributes:
      ids_issued: every id so far is below it. A removed class's id is free.
      closed: whether a label that is not listed is refused.
    """

    entries: tuple[ClassEntry, ...] = ()
    ids_issued: int = 0
    closed: bool = False

    @functools.cached_property
    def by_name(self) -> Mapping[str, ClassEntry]:
        """In order of name, which is the order of every score's columns."""
        return {entry.name: entry for entry in sorted(self.entries, key=lambda entry: entry.name)}

    @functools.cached_property
    def by_id(self) -> Mapping[int, ClassEntry]:
        return {entry.id: entry for entry in self.entries}

    @functools.cached_property
    def renamed(self) -> Mapping[str, str]:
        """From each former name that is no class's name now, to the present one."""
        pairs = ((old, entry.name) for entry in self.entries for old in entry.former_names)
        return {old: new for old, new in pairs if old not in self.by_name}

    def __len__(self) -> int:
        return len(self.entries)

    def __contains__(self, name: object) -> bool:
        return name in self.by_name

    def names(self) -> list[str]:
        return list(self.by_name)

    def ids(self) -> dict[str, int]:
        return {name: entry.id for name, entry in self.by_name.items()}

    def hint(self, name: str) -> str:
        """Suggests, for a message, what a name that is no class may have meant."""
        if name in self.renamed:
            return f"It is now called {self.renamed[name]!r}."
        close = difflib.get_close_matches(name, self.by_name, n=1)
        return f"Did you mean {close[0]!r}?" if close else "`cl-jax info` lists the classes."

    def with_new(self, names: Iterable[str], reserved: Collection[int]) -> "ClassTable":
        """They take the lowest ids that are neither in use nor `reserved`."""
        free = [n for n in range(self.ids_issued) if not (n in reserved or n in self.by_id)]
        ids = itertools.chain(free, itertools.count(self.ids_issued))
        new = [ClassEntry(next(ids), name) for name in names]
        issued = max([self.ids_issued, *(entry.id + 1 for entry in new)])
        return dataclasses.replace(self, entries=(*self.entries, *new), ids_issued=issued)

    def with_entries(self, changed: Iterable[ClassEntry]) -> "ClassTable":
        by_id = {**self.by_id, **{entry.id: entry for entry in changed}}
        return dataclasses.replace(self, entries=tuple(by_id.values()))

    def without(self, names: Collection[str]) -> "ClassTable":
        entries = tuple(entry for entry in self.entries if entry.name not in names)
        return dataclasses.replace(self, entries=entries)

    def with_renamed(self, old: str, new: str) -> "ClassTable":
        entry = self.by_name[old]
        former = tuple(name for name in dict.fromkeys([*entry.former_names, old]) if name != new)
        return self.with_entries([dataclasses.replace(entry, name=new, former_names=former)])

    def with_merged(self, source: str, target: str) -> "ClassTable":
        gone = self.by_name[source]
        kept = self.by_name[target]
        former = tuple(dict.fromkeys([*kept.former_names, *gone.former_names, source]))
        merged = dataclasses.replace(kept, former_names=former)
        return self.without([source]).with_entries([merged])
