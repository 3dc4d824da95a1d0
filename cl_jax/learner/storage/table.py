"""All that a model was taught: one row for each digest."""

import collections
import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cl_jax.learner.storage import facts
from cl_jax.learner.storage.facts import Fact
from cl_jax.runtime.entity_types import TypeRules
from cl_jax.runtime.records.entities import Span
from cl_jax.runtime.records.record import EntityTypes, Record

FEATURE = "feature"
BOILERPLATE = "boilerplate"
_ENOUGH_TO_TELL, _STRAY_SHARE = 10, 0.04


class KeptText(NamedTuple):
    text: str
    entities: tuple[Span, Span] | None


@dataclasses.dataclass(frozen=True)
class Row:
    """A text, an entity pair, or a sentence whose entities are listed. It holds no text by default.

    Attributes:
      context: a checksum that a sentence shares with its pairs, and a text with its near copies.
      gap: its `Record.gap`.
      is_sentence: whether its labels are entities rather than classes.
      arrays: what the model's kind keeps of it, such as its `FEATURE`. A row from an old format
        may have none.
    """

    facts: tuple[Fact, ...]
    context: int = 0
    gap: float = 0.0
    is_sentence: bool = False
    text: KeptText | None = None
    arrays: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict, compare=False)

    @functools.cached_property
    def verdict(self) -> Fact:
        return facts.verdict(self.facts)

    @functools.cached_property
    def labels(self) -> list[str]:
        """Its classes, in order of name."""
        return sorted(label for label in self.verdict.has if isinstance(label, str))

    @property
    def is_negative(self) -> bool:
        """Whether it has no class, and is known to lack some."""
        return not (self.is_sentence or self.labels) and self.verdict.says_anything

    @property
    def types(self) -> EntityTypes:
        head, tail = (side[0] if len(side) == 1 else None for side in self.verdict.types)
        return head, tail

    def with_arrays(self, **arrays: np.ndarray) -> "Row":
        return dataclasses.replace(self, arrays={**self.arrays, **arrays})


class Table(Mapping[bytes, Row]):
    """It never changes. Its rows are in order of digest, which no order of teaching decides.

    So the first rows of any sort are a random sample of them, and the same one every time.
    """

    def __init__(self, rows: Mapping[bytes, Row] | None = None) -> None:
        self._rows = {digest: row for digest, row in sorted((rows or {}).items()) if row.facts}

    def __getitem__(self, digest: bytes) -> Row:
        return self._rows[digest]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def with_rows(self, rows: Mapping[bytes, Row]) -> "Table":
        return Table({**self._rows, **rows})

    def with_arrays(self, name: str, arrays: Iterable[tuple[bytes, np.ndarray]]) -> "Table":
        """Gives each of some rows, by its digest, an array of this name."""
        return self.with_rows({d: self._rows[d].with_arrays(**{name: x}) for d, x in arrays})

    def without_array(self, name: str, digests: Iterable[bytes]) -> "Table":
        def without(row: Row) -> Row:
            others = {key: array for key, array in row.arrays.items() if key != name}
            return dataclasses.replace(row, arrays=others)

        return self.with_rows({d: without(self._rows[d]) for d in self.having(name, digests)})

    def with_facts(self, edit: Callable[[Row], Iterable[Fact]]) -> "Table":
        """Replaces each row's facts. A row that is left with none is gone."""
        edited = ((digest, row, tuple(edit(row))) for digest, row in self._rows.items())
        return Table(
            {
                digest: row if new == row.facts else dataclasses.replace(row, facts=new)
                for digest, row, new in edited
            }
        )

    def where(self, is_wanted: Callable[[Row], object]) -> "Table":
        return Table({digest: row for digest, row in self._rows.items() if is_wanted(row)})

    @functools.cached_property
    def members(self) -> Mapping[str, list[bytes]]:
        """Each class's rows."""
        members = collections.defaultdict(list)
        for digest, row in self._rows.items():
            for label in row.labels:
                members[label].append(digest)
        return dict(members)

    @functools.cached_property
    def distinct_members(self) -> Mapping[str, list[bytes]]:
        """Each class's plain texts, with the first of any near copies standing for them all."""
        return {name: self.distinct(digests) for name, digests in self.members.items()}

    def distinct(self, digests: Sequence[bytes]) -> list[bytes]:
        """Near copies stay apart only if their labels differ."""
        rows = ((digest, self._rows[digest]) for digest in reversed(digests))
        return sorted({(row.context, row.verdict.has): digest for digest, row in rows}.values())

    @functools.cached_property
    def boilerplate(self) -> frozenset[int]:
        """The keys of the passages that texts of several classes share."""
        arrays = (row.arrays.get(BOILERPLATE, ()) for row in self._rows.values())
        return frozenset(int(key) for keys in arrays if len(keys) for key in keys)

    @functools.cached_property
    def negatives(self) -> list[bytes]:
        return [digest for digest, row in self._rows.items() if row.is_negative]

    @functools.cached_property
    def sources(self) -> Mapping[str, int]:
        """How many rows each source speaks of."""
        rows = self._rows.values()
        return collections.Counter(name for row in rows for name in {f.source for f in row.facts})

    @functools.cached_property
    def entity_counts(self) -> dict[str, int]:
        sentences = (row for row in self._rows.values() if row.is_sentence)
        types = sorted(facts.topic(entity) for row in sentences for entity in row.verdict.has)
        return dict(collections.Counter(types))

    def having(self, name: str, digests: Iterable[bytes]) -> list[bytes]:
        """Keeps the rows that have an array."""
        return [digest for digest in digests if name in self._rows[digest].arrays]

    def stacked(self, name: str, digests: Sequence[bytes], width: int) -> np.ndarray:
        """Gives `[rows, width]`."""
        arrays = [self._rows[digest].arrays[name] for digest in digests]
        return np.array(arrays, np.float32).reshape(len(digests), width)

    def known(
        self, digests: Sequence[bytes], names: Sequence[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gives `[rows, names]` twice: whether a row has a class, and whether it was checked."""

        @functools.cache
        def among(labels: frozenset[facts.Label]) -> list[bool]:
            return [name in labels for name in names]

        verdicts = [self._rows[digest].verdict for digest in digests]
        shape = len(digests), len(names)
        has = np.array([among(fact.has) for fact in verdicts], bool).reshape(shape)
        return has, has | np.array([among(fact.checked) for fact in verdicts], bool).reshape(shape)

    def records(self, texts: Mapping[bytes, Record] | None = None) -> Iterator[tuple[Row, Record]]:
        """Yields each row whose text is given or kept, with a record of that text."""
        for digest, row in self._rows.items():
            if texts and digest in texts:
                yield row, texts[digest]
            elif row.text:
                yield row, Record(*row.text, "", None, "a taught row")

    def by_digest(self, texts: Mapping[bytes, Record] | None = None) -> dict[bytes, Record]:
        """Gives the same records under their digests."""
        return {record.digest(): record for _, record in self.records(texts)}

    @functools.cached_property
    def type_rules(self) -> TypeRules:
        """A relation joins the types of its rows, or any where most of its rows have none."""
        joins = {}
        for label, digests in sorted(self.members.items()):
            sides = zip(*(self._rows[digest].verdict.types for digest in digests), strict=True)
            joined = list(map(_usual_types, sides))
            if any(joined):
                joins[label] = joined
        seen = {kind for row in self._rows.values() for side in row.verdict.types for kind in side}
        return TypeRules(joins, sorted(seen | self.entity_counts.keys()))


def _usual_types(rows: Sequence[tuple[str, ...]]) -> list[str]:
    """Among many rows, a type that one or a very few have is a slip of the annotation."""
    if 2 * (typed := sum(map(bool, rows))) < len(rows):
        return []
    counts = collections.Counter(kind for row in rows for kind in row)
    stray = max(_STRAY_SHARE * typed, 1) if typed >= _ENOUGH_TO_TELL else 0
    return sorted(kind for kind, n in counts.items() if n > stray or n == max(counts.values()))


def context_of(text: str) -> int:
    letters = "".join(text.split()).encode()
    return zlib.crc32(letters) | (zlib.adler32(letters) >> 1) << 32


def contexts_of(text: str) -> tuple[int, int]:
    """Lists what a stored row of this text may have. An upgraded one has only the low half."""
    return (context := context_of(text)), context & 0xFFFFFFFF
