"""The rows of no class, while a version is being made."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from cl_jax.data.readers import Record
from cl_jax.learner.encoder import LoadedEncoder
from cl_jax.learner.snapshot import Header, NoneRow, Sample, Snapshot

# So many have their features kept. A trained encoder reads its own again at every change.
_MOST, _MOST_IF_TRAINED = 6000, 600
_FEWEST_MISFITS = 60


class Nones:
    """All of them are listed, and those of lowest digest are in the sample."""

    def __init__(self, snapshot: Snapshot, encoder: LoadedEncoder, empty: Sample) -> None:
        self.rows, self.sample = dict(snapshot.nones), snapshot.none_sample or empty
        self._most = _MOST_IF_TRAINED if encoder.trains else _MOST

    def add(self, records: Sequence[Record], header: Header, annotated: Collection[str]) -> None:
        """An unlisted pair is none of the `annotated` relations; any other row, of all classes."""
        ids = header.ids()
        everything, scope = frozenset(ids.values()), frozenset(ids[name] for name in annotated)
        unlisted = {r.digest(): r for r in records if not r.label}
        # Of those whose types rule them out anyway, a few are enough.
        fits = (
            header.joins.fits(list(annotated), (r.types for r in unlisted.values()))
            if unlisted
            else ()
        )
        misfits = sorted(d for d, own in zip(unlisted, fits, strict=True) if not own.any())
        for digest in misfits[max((len(unlisted) - len(misfits)) // 10, _FEWEST_MISFITS) :]:
            del unlisted[digest]
        for digest, record in unlisted.items():
            self._widen(digest, NoneRow(scope, False, record.types))
        for record in (record for record in records if record.label):
            self._widen(record.digest(), NoneRow(everything, True, record.types))

    def take(self, digests: Iterable[bytes], sample: Sample, others: Collection[int]) -> None:
        """A class's rows, and its part of the sample, become none of the `others`."""
        for digest in digests:
            self._widen(digest, NoneRow(frozenset(others), True, (None, None)))
        rows = dataclasses.replace(sample.rows, labels=np.zeros_like(sample.rows.labels))
        self.extend(dataclasses.replace(sample, rows=rows))

    def yield_to(self, taught: Iterable[tuple[bytes, int]]) -> None:
        """A row that is taught as a class is not none of it."""
        for digest, label in taught:
            if own := self.rows.get(digest):
                scope = frozenset() if own.general else own.scope - {label}
                self.rows[digest] = NoneRow(scope, False, own.types)
        self._tidy()

    def move(self, labels: Mapping[int, int | None]) -> None:
        """After classes are merged into others, or forgotten."""
        scopes = {own.scope for own in self.rows.values()}
        moved = {s: frozenset(n for c in s if (n := labels.get(c, c)) is not None) for s in scopes}
        self.rows = {d: own._replace(scope=moved[own.scope]) for d, own in self.rows.items()}
        self._tidy()

    def forget_general(self) -> None:
        self.rows = {digest: own for digest, own in self.rows.items() if not own.general}
        self._tidy()

    def wanted(self, records: Iterable[Record]) -> list[Record]:
        """Those of the listed rows that belong in the sample, and are not there yet."""
        at_hand, there = {r.digest(): r for r in records}, set(self.sample.listed())
        lowest = sorted((at_hand.keys() & self.rows.keys()) | there)[: self._most]
        return [at_hand[digest] for digest in lowest if digest not in there]

    def extend(self, sample: Sample) -> None:
        self.sample = (self.sample + sample).bounded(self._most)

    def _widen(self, digest: bytes, row: NoneRow) -> None:
        if old := self.rows.get(digest):
            types = row.types if any(row.types) else old.types
            row = NoneRow(old.scope | row.scope, old.general or row.general, types)
        self.rows[digest] = row

    def _tidy(self) -> None:
        self.rows = {digest: own for digest, own in self.rows.items() if own.scope or own.general}
        self.sample = self.sample[
            np.array([key in self.rows for key in self.sample.listed()], bool)
        ]
