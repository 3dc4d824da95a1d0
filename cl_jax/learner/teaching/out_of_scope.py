"""The out-of-scope rows, while a version is being made."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from cl_jax.runtime.entity_types import TypeRules
from cl_jax.runtime.records.record import Record
from cl_jax.storage.classes import ClassTable
from cl_jax.storage.sample import Sample
from cl_jax.storage.version import OutOfScope, OutOfScopeRow

# So many have their features kept. A trained encoder reads its sample again at every change.
_MOST_SAMPLED = 6000
_MOST_SAMPLED_IF_TRAINED = 600
_FEWEST_MISFITS = 60


class OutOfScopeDraft:
    """All rows are listed, and those of lowest digest are in the sample."""

    def __init__(self, before: OutOfScope, empty_sample: Sample, *, encoder_trains: bool) -> None:
        self.labels = before.labels
        self.share = before.share
        self.rows = dict(before.rows)
        self.sample = before.sample or empty_sample
        self._most = _MOST_SAMPLED_IF_TRAINED if encoder_trains else _MOST_SAMPLED

    def finished(self) -> OutOfScope:
        return OutOfScope(self.labels, self.share, self.rows, self.sample)

    def add(
        self,
        records: Sequence[Record],
        classes: ClassTable,
        type_rules: TypeRules,
        annotated: Sequence[str],
    ) -> None:
        """A document's pair is none of the `annotated` relations; any other row, of all classes."""
        ids = classes.ids()
        pairs = {record.digest(): record for record in records if not record.label}
        fits = type_rules.fits(annotated, (record.types for record in pairs.values()))
        misfits = sorted(digest for digest, fit in zip(pairs, fits, strict=True) if not fit.any())
        # Of the pairs whose types rule them out anyway, a few are enough.
        for digest in misfits[max((len(pairs) - len(misfits)) // 10, _FEWEST_MISFITS) :]:
            del pairs[digest]
        annotated_ids = frozenset(ids[name] for name in annotated)
        for digest, record in pairs.items():
            self._widen(digest, OutOfScopeRow(annotated_ids, False, record.types))
        all_ids = frozenset(ids.values())
        for record in (record for record in records if record.label):
            self._widen(record.digest(), OutOfScopeRow(all_ids, True, record.types))

    def adopt_class(self, digests: Iterable[bytes], sample: Sample, ids: Collection[int]) -> None:
        """Takes a class's rows, and its part of the sample, as none of these classes."""
        for digest in digests:
            self._widen(digest, OutOfScopeRow(frozenset(ids), True, (None, None)))
        self.extend_sample(sample.with_labels(np.zeros(len(sample))))

    def yield_to(self, labelled: Iterable[tuple[bytes, int]]) -> None:
        """A row that is taught as a class is not out of that class's scope."""
        for digest, label in labelled:
            if row := self.rows.get(digest):
                scope = frozenset() if row.general else row.scope - {label}
                self.rows[digest] = OutOfScopeRow(scope, False, row.types)
        self._drop_unused()

    def follow_classes(self, new_ids: Mapping[int, int | None]) -> None:
        """Follows classes that are merged into others or, with None, forgotten."""

        def moved(scope: frozenset[int]) -> frozenset[int]:
            ids = (new_ids.get(old, old) for old in scope)
            return frozenset(new for new in ids if new is not None)

        new_scopes = {scope: moved(scope) for scope in {row.scope for row in self.rows.values()}}
        self.rows = {d: row._replace(scope=new_scopes[row.scope]) for d, row in self.rows.items()}
        self._drop_unused()

    def forget_labelled(self) -> None:
        self.labels = ()
        self.remove([digest for digest, row in self.rows.items() if row.general])

    def remove(self, digests: Iterable[bytes]) -> None:
        for digest in digests:
            self.rows.pop(digest, None)
        self._drop_unused()

    def wanted_in_sample(self, records: Iterable[Record]) -> list[Record]:
        """Picks the listed rows that belong in the sample, and are not there yet."""
        at_hand = {record.digest(): record for record in records}
        sampled = set(self.sample.digest_list())
        lowest = sorted((at_hand.keys() & self.rows.keys()) | sampled)[: self._most]
        return [at_hand[digest] for digest in lowest if digest not in sampled]

    def extend_sample(self, sample: Sample) -> None:
        self.sample = (self.sample + sample).bounded(self._most)

    def _widen(self, digest: bytes, row: OutOfScopeRow) -> None:
        if old := self.rows.get(digest):
            types = row.types if any(row.types) else old.types
            row = OutOfScopeRow(old.scope | row.scope, old.general or row.general, types)
        self.rows[digest] = row

    def _drop_unused(self) -> None:
        self.rows = {digest: row for digest, row in self.rows.items() if row.scope or row.general}
        is_listed = [digest in self.rows for digest in self.sample.digest_list()]
        self.sample = self.sample[np.array(is_listed, bool)]
