"""The next version of a model, while it is being made."""

import collections
import dataclasses
import difflib
from collections.abc import Sequence

import numpy as np

from cl_jax._util import limits
from cl_jax._util.errors import UserError, quote, warn
from cl_jax.core.rows import Rows
from cl_jax.data.readers import Record
from cl_jax.heads.discriminant import Discriminant
from cl_jax.learner import editing, notices
from cl_jax.learner.calibrating import calibrate
from cl_jax.learner.encoder import LoadedEncoder, capacities
from cl_jax.learner.snapshot import Sample, Snapshot, digest_array
from cl_jax.method import Task
from cl_jax.training import stored


class Draft:
    """Takes edits to a snapshot, and gives the next. A failed edit spoils it."""

    def __init__(self, snapshot: Snapshot, encoder: LoadedEncoder) -> None:
        self.header, self.taught = snapshot.header.model_copy(deep=True), set(snapshot.taught)
        self._encoder, self._trainer, self._doubles = (
            encoder,
            encoder.trainer,
            dict(snapshot.doubles),
        )
        self._kept = dict(snapshot.kept)
        self._sizes = capacities(len(self.header.labels), len(self.taught))
        self._state = encoder.state(snapshot.state, self._sizes)
        self._sample = snapshot.sample or self._sample_of([], encoder.no_rows)

    def snapshot(self) -> Snapshot:
        """Calibrates, and returns all that is to be saved."""
        if self._encoder.trains:
            self._sample = dataclasses.replace(
                self._sample, features=self._features(self._sample.rows)
            )
        self._trainer.encoder.forget()
        ids = np.array(list(self.header.ids().values()))
        self.header.calibration = calibrate(self._encoder, self._state, self._sample, ids)
        labels = collections.Counter(digest for digest, _ in self.taught)
        doubles = {digest: own for digest, own in self._doubles.items() if labels[digest] > 1}
        kept = {digest: own for digest, own in self._kept.items() if digest in labels}
        return Snapshot(self.header, self.taught, doubles, self._arrays(), self._sample, kept)

    def learn(self, records: Sequence[Record]) -> int:
        """Returns how many of the rows were new."""
        fresh = notices.new_rows(records, self._labels_of(records))
        if fresh:
            self._add(fresh)
        return len(fresh)

    def move(self, records: Sequence[Record]) -> int:
        """Gives taught rows the labels that they have here. Returns how many changed."""
        current, wanted = self._labels_of(records), dict[bytes, Record]()
        for record in records:
            if (digest := record.digest()) not in current:
                raise UserError(f"{record.origin}: {quote(record.text)} was never taught.")
            if wanted.setdefault(digest, record).label != record.label:
                raise UserError(f"{record.origin}: {wanted[digest].origin} gives another label.")
        leaving = [
            (r, old) for d, r in sorted(wanted.items()) for old in sorted(current[d] - {r.label})
        ]
        if arriving := [r for d, r in sorted(wanted.items()) if r.label not in current[d]]:
            self._add(arriving)
        if leaving:
            ids = self.header.ids()
            self._remove([record for record, _ in leaving], [ids[old] for _, old in leaving])
        return len({record.origin for record, _ in leaving})

    def rename(self, old: str, new: str) -> None:
        """Renames a class, or merges it into `new` if that exists."""
        source, ids = self._id(old), self.header.ids()
        if new in ids:
            self._merge(source, ids[new])
            return
        notices.look_alikes(ids.keys() - {old}, [new])
        self.header.labels[source] = new
        self._state = editing.rename(self._trainer, self._state, self._names([source]))

    def forget(self, names: Sequence[str]) -> None:
        labels = {self._id(name) for name in names}
        if len(labels) == len(self.header.ids()):
            raise UserError("That would leave the model no class. Delete the model instead.")
        self._state = editing.forget(self._state, np.array(sorted(labels)))
        self.taught = {row for row in self.taught if row[1] not in labels}
        self._sample = self._sample[~np.isin(self._sample.rows.labels, list(labels))]
        for label in labels:
            self.header.labels[label] = None

    def _add(self, records: Sequence[Record]) -> None:
        self._open_classes(sorted({record.label for record in records} - self.header.ids().keys()))
        ids, digests = self.header.ids(), [record.digest() for record in records]
        labels = [ids[record.label] for record in records]
        rows = self._encoder.rows(records, labels)
        self.taught |= set(zip(digests, labels, strict=True))
        if self.header.keeps_rows:
            self._kept |= {d: (r.text, r.entities) for d, r in zip(digests, records, strict=True)}
        if (sizes := capacities(len(self.header.labels), len(self.taught))) != self._sizes:
            self._state, self._sizes = self._encoder.state(self._arrays(), sizes), sizes
        self._state = editing.learn(
            self._trainer, self._state, self._task(rows, labels), self._sample
        )
        chosen = Sample(digest_array(digests), np.zeros((len(rows), 0)), rows).bounded()
        self._sample = (
            self._sample + self._sample_of(list(map(bytes, chosen.digests)), chosen.rows)
        ).bounded()
        if self._state.head.accumulates:
            counts = collections.Counter(digest for digest, _ in self.taught)
            doubled = {digest: row for row, digest in enumerate(digests) if counts[digest] > 1}
            self._doubles.update(
                zip(doubled, self._features(rows[list(doubled.values())]), strict=True)
            )

    def _remove(self, records: Sequence[Record], labels: list[int]) -> None:
        gone = set(zip((record.digest() for record in records), labels, strict=True))
        self.taught -= gone
        sampled = zip(map(bytes, self._sample.digests), self._sample.rows.labels, strict=True)
        self._sample = self._sample[np.array([row not in gone for row in sampled], bool)]
        left = {label for _, label in self.taught}
        for name in [name for name, label in self.header.ids().items() if label not in left]:
            warn(f"{name!r} has no rows left, and is no longer a class.")
            self.forget([name])
        rows = self._encoder.rows(records, labels)
        if len(rows := rows[np.isin(rows.labels, list(left))]):
            task = self._task(rows, rows.labels.tolist())
            self._state = editing.unlearn(self._trainer, self._state, task, self._sample)

    def _merge(self, source: int, target: int) -> None:
        moving, staying = ({d for d, label in self.taught if label == c} for c in (source, target))
        sampled = dict(zip(map(bytes, self._sample.digests), self._sample.features, strict=True))
        self.taught = {(d, target if label == source else label) for d, label in self.taught}
        rows = self._sample.rows
        rows = dataclasses.replace(
            rows, labels=np.where(rows.labels == source, target, rows.labels)
        )
        self._sample = dataclasses.replace(self._sample, rows=rows).bounded()
        task, accumulates = (
            self._task(self._encoder.no_rows, [target]),
            self._state.head.accumulates,
        )
        if accumulates and moving <= staying:
            self._state = editing.forget(self._state, np.array([source]))
        else:
            self._state = editing.merge(self._trainer, self._state, source, task, self._sample)
            if accumulates:
                self._count_once(sorted(moving & staying), sampled | self._doubles, target)
        self.header.labels[source] = None

    def _count_once(self, digests: list[bytes], known: dict[bytes, np.ndarray], label: int) -> None:
        """Takes one copy of each of these rows out of a merged class."""
        if features := [known[digest] for digest in digests if digest in known]:
            head = self._state.head.remove(np.array(features), np.full(len(features), label))
            self._state = self._state.with_head(head)
        if unknown := len(digests) - len(features):  # Format 1 did not keep their features.
            warn(
                f"{unknown} rows were taught under both labels by an earlier release, and keep "
                f"double weight in {self.header.labels[label]!r}. To count them once, forget that "
                "class and teach it again."
            )

    def _open_classes(self, names: list[str]) -> None:
        if len(self.header.ids()) + len(names) > limits.CLASSES:
            raise UserError(f"The model would have more than {limits.CLASSES:,} classes.")
        notices.look_alikes(self.header.ids(), names)
        notices.joined(self.header.ids(), names)
        unplaced, labels = iter(names), self.header.labels
        if not editing.is_opaque(self._encoder.method, self._state):  # Or a free id has a past.
            labels = [next(unplaced, None) if name is None else name for name in labels]
        self.header.labels = [*labels, *unplaced]

    def _arrays(self) -> dict[str, np.ndarray]:
        state = self._state.replace(optimizers={})
        if isinstance(head := state.head, Discriminant):  # Its spare room is not worth storing.
            state = state.with_head(
                dataclasses.replace(head, factors=head.factors[: head.ranks.sum()])
            )
        return stored.flatten(state)

    def _features(self, rows: Rows) -> np.ndarray:
        return self._trainer.encoder.features(self._state, rows)

    def _sample_of(self, digests: list[bytes], rows: Rows) -> Sample:
        kept = (
            rows
            if self._encoder.keeps_tokens
            else Rows.from_tokens([[]] * len(rows), rows.labels, 0)
        )
        return Sample(digest_array(digests), self._features(rows), kept)

    def _names(self, labels: Sequence[int]) -> Rows:
        return self._encoder.names({c: str(self.header.labels[c]) for c in sorted(set(labels))})

    def _task(self, rows: Rows, labels: Sequence[int]) -> Task:
        index, self.header.updates = self.header.updates, self.header.updates + 1
        return Task(index, rows, self._names(labels), (0, 0, index), self._encoder.unlabelled())

    def _id(self, name: str) -> int:
        if name not in (ids := self.header.ids()):
            close = difflib.get_close_matches(name, ids, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "`cl-jax info` lists them."
            raise UserError(f"The model has no class {name!r}. {hint}")
        return ids[name]

    def _labels_of(self, records: Sequence[Record]) -> dict[bytes, set[str]]:
        """The labels that each of these rows is taught under, by digest."""
        wanted, labels = {record.digest() for record in records}, collections.defaultdict(set)
        for digest, label in self.taught:
            if digest in wanted:
                labels[digest].add(str(self.header.labels[label]))
        return dict(labels)
