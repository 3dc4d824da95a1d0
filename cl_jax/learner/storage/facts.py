"""What is known of a row: facts that each name their source, and the verdict of them all."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cl_jax.runtime.documents.words import WordSpan

# A class's name or, in a sentence, an entity.
Label = str | WordSpan
# How a source's name starts. Formats 1 to 4 call all files by the empty name.
FILE, ANNOTATION, LLM = "file ", "annotation ", "llm:"


def topic(label: Label) -> str:
    """Gives the name under which a row is checked for a label."""
    return label if isinstance(label, str) else label.type


class Fact(NamedTuple):
    """What one source says of one row.

    Attributes:
      checked: the topics that it was looked at for. Of those, it lacks what it does not have.
      out_of_scope: whether it is of no class at all, which also counts against later classes.
      types: for an entity pair, those of its head and those of its tail.
      source: the name of a file, of an annotation or of an LLM.
      withdraws: the topics on which earlier facts no longer count.
      exclusive: whether no earlier fact counts at all.
    """

    has: frozenset[Label] = frozenset()
    checked: frozenset[str] = frozenset()
    out_of_scope: bool = False
    types: tuple[tuple[str, ...], ...] = ((), ())
    source: str = ""
    withdraws: frozenset[str] = frozenset()
    exclusive: bool = False

    @property
    def says_anything(self) -> bool:
        return bool(self.has or self.checked or self.out_of_scope)

    @property
    def corrects(self) -> bool:
        return self.exclusive or bool(self.withdraws)

    @property
    def is_annotation(self) -> bool:
        return self.source.startswith(ANNOTATION)

    @property
    def is_model_labelled(self) -> bool:
        return self.source.startswith(LLM)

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
    """Adds up the facts that count, in order."""
    return functools.reduce(Fact.then, counted(facts), Fact())


def counted(facts: Sequence[Fact]) -> list[Fact]:
    """Annotations that contradict each other do not count, nor an LLM where people have spoken."""
    left_out = disputed(facts)
    by_people = [fact for fact in facts if not fact.is_model_labelled]
    return [fact for fact in by_people or facts if fact.source not in left_out]


def disputed(facts: Sequence[Fact]) -> set[str]:
    """Names the annotations that another one contradicts."""
    pairs = itertools.combinations((fact for fact in facts if fact.is_annotation), 2)
    return {fact.source for pair in pairs if pair[0].contradicts(pair[1]) for fact in pair}


def compact(facts: Iterable[Fact]) -> tuple[Fact, ...]:
    """Drops the facts that say nothing, and all if they add up to nothing for good.

    A file's correction to a class that is now forgotten still hides what the row was before.
    """

    def matters(fact: Fact) -> bool:
        hides = fact.exclusive and not (fact.is_annotation or fact.is_model_labelled)
        return fact.says_anything or bool(fact.withdraws) or hides

    kept = tuple(filter(matters, facts))
    may_return = any(fact.is_annotation for fact in kept)
    return kept if may_return or verdict(kept).says_anything else ()


def with_fact(facts: tuple[Fact, ...], fact: Fact) -> tuple[Fact, ...]:
    """A fact that is there already moves to the end only if that changes the verdict."""
    added = compact([*(earlier for earlier in facts if earlier != fact), fact])
    return facts if fact in facts and verdict(added) == verdict(facts) else added
