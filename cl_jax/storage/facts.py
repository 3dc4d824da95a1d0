"""What is known of a row: facts that each name their source, and the verdict of them all."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cl_jax.runtime.documents.words import WordSpan

# A class's name or, in a sentence, an entity.
Label = str | WordSpan
# The source of all files. What a file has taught is changed by another file, and never taken back.
FILES = ""


def topic(label: Label) -> str:
    """Gives the name under which a row is checked for a label."""
    return label if isinstance(label, str) else label.type


class Fact(NamedTuple):
    """What one source says of one row.

    Attributes:
      checked: the topics that it was looked at for. Of those, it lacks what it does not have.
      out_of_scope: whether it is of no class at all, which also counts against later classes.
      types: for an entity pair, those of its head and those of its tail.
      source: `FILES`, or the name of an annotation.
      withdraws: the topics on which earlier facts no longer count.
      exclusive: whether no earlier fact counts at all.
    """

    has: frozenset[Label] = frozenset()
    checked: frozenset[str] = frozenset()
    out_of_scope: bool = False
    types: tuple[tuple[str, ...], ...] = ((), ())
    source: str = FILES
    withdraws: frozenset[str] = frozenset()
    exclusive: bool = False

    @property
    def says_anything(self) -> bool:
        return bool(self.has or self.checked or self.out_of_scope)

    @property
    def corrects(self) -> bool:
        return self.exclusive or bool(self.withdraws)

    def then(self, later: "Fact") -> "Fact":
        """Gives what holds once a later fact is added to this one."""
        earlier = Fact() if later.exclusive else self.renamed(dict.fromkeys(later.withdraws))
        types = tuple(
            new if new and later.corrects else tuple(sorted({*old, *new}))
            for old, new in zip(self.types, later.types, strict=True)
        )
        return Fact(
            earlier.has | later.has,
            earlier.checked | later.checked,
            earlier.out_of_scope or later.out_of_scope,
            types,
        )

    def renamed(self, names: Mapping[str, str | None]) -> "Fact":
        """Follows topics that are renamed, merged or, with None, forgotten."""
        if not names:
            return self

        def moved(topics: frozenset[str]) -> frozenset[str]:
            return frozenset(filter(None, (names.get(name, name) for name in topics)))

        has = frozenset(
            new if isinstance(label, str) else label._replace(type=new)
            for label in self.has
            if (new := names.get(topic(label), topic(label)))
        )
        return self._replace(has=has, checked=moved(self.checked), withdraws=moved(self.withdraws))

    def contradicts(self, other: "Fact") -> bool:
        if self.exclusive and other.exclusive:
            return self.has != other.has
        shared = (self.checked | self.withdraws) & (other.checked | other.withdraws)
        return any(topic(label) in shared for label in self.has ^ other.has)


@functools.lru_cache(4096)  # Most rows have the same facts as many others.
def verdict(facts: tuple[Fact, ...]) -> Fact:
    """Adds the facts up in order. Annotations that contradict each other count for nothing."""
    left_out = disputed(facts)
    return functools.reduce(Fact.then, (f for f in facts if f.source not in left_out), Fact())


def disputed(facts: Sequence[Fact]) -> set[str]:
    """Names the annotations that another one contradicts."""
    pairs = itertools.combinations((fact for fact in facts if fact.source != FILES), 2)
    return {fact.source for pair in pairs if pair[0].contradicts(pair[1]) for fact in pair}


def compact(facts: Iterable[Fact]) -> tuple[Fact, ...]:
    """Drops facts that say nothing, and adds the rest up unless an annotation's is among them."""
    kept = tuple(fact for fact in facts if fact.says_anything or fact.withdraws)
    if any(fact.source != FILES for fact in kept):
        return kept
    return (total,) if (total := verdict(kept)).says_anything else ()


def with_fact(facts: Sequence[Fact], fact: Fact) -> tuple[Fact, ...]:
    return compact([*(earlier for earlier in facts if earlier != fact), fact])
