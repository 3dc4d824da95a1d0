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
from cl_jax.learner.nones import Nones
from cl_jax.learner.snapshot import Sample, Snapshot
from cl_jax.method import Task
from cl_jax.training import stored

# Of each class, so many rows are in the sample. Gates learn from the sample, so they need more.
_SAMPLED, _SAMPLED_FOR_GATES, _LARGEST_SAMPLE = 20, 200, 20_000


class Draft:
    """Takes edits to a snapshot, and gives the next. A failed edit spoils it."""

    def __init__(self, snapshot: Snapshot, encoder: LoadedEncoder) -> None:
        self.header, self.taught = snapshot.header.model_copy(deep=True), set(snapshot.taught)
        self._encoder, self._trainer = encoder, encoder.trainer
        self._doubles, self._kept = dict(snapshot.doubles), dict(snapshot.kept)
        self._sizes = capacities(len(self.header.labels), len(self.taught))
        self._state = encoder.state(snapshot.state, self._sizes)
        empty = self._featured(Sample.of([], encoder.no_rows))
        self._sample, self.nones = snapshot.sample or empty, Nones(snapshot, encoder, empty)

    def snapshot(self) -> Snapshot:
        """Calibrates, and returns all that is to be saved."""
        nones = self.nones
        if self._encoder.trains:
            self._sample, nones.sample = map(self._featured, (self._sample, nones.sample))
        self._trainer.encoder.forget()
        fitted, gates = calibrate(self._encoder, self.header, self._state, self._sample, nones)
        self.header.calibration = fitted
        labels = collections.Counter(digest for digest, _ in self.taught)
        doubles = {digest: own for digest, own in self._doubles.items() if labels[digest] > 1}
        kept = {d: own for d, own in self._kept.items() if d in labels or d in nones.rows}
        state, sample = self._arrays(), self._sample
        return Snapshot(
            self.header, self.taught, doubles, state, sample, kept, nones.rows, nones.sample, gates
        )

    def learn(self, records: Sequence[Record]) -> int:
        """Returns how many of the classes' rows were new."""
        rows, nones = self._apart(records)
        annotated = sorted({record.label for record in rows if record.annotated})
        if not (annotated or all(record.label for record in nones)):
            raise UserError(f"{nones[0].origin}: no document of this file has a relation.")
        if not (rows or self.taught):
            raise UserError("A model needs at least one class, but these rows are all of none.")
        self._open(rows, nones)
        self.nones.add(nones, self.header, annotated)
        if fresh := notices.new_rows(rows, self._labels_of(rows)):
            self._add(fresh)
        notices.taught_as_none(nones, self._labels_of(nones))
        for name in sorted(self.header.ids().keys() & self.header.none_labels):
            warn(f"{name!r} was a class. Its rows now stand for none of the classes.")
            self.rename(name, name)
        self._sample_nones(nones)
        return len(fresh)

    def learn_again(self, rows: Sequence[Record], nones: Sequence[Record]) -> None:
        """For a blank state under a header and `nones` that know these rows already."""
        self._add(rows)
        self._sample_nones(nones)

    def move(self, records: Sequence[Record]) -> int:
        """Gives taught rows the labels that they have here. Returns how many changed."""
        current, wanted = self._labels_of(records), dict[bytes, dict[str, Record]]()
        for record in records:
            if (digest := record.digest()) not in current and not record.label:
                continue
            if digest not in current and digest not in self.nones.rows and not record.annotated:
                raise UserError(f"{record.origin}: {quote(record.text)} was never taught.")
            other = next(iter(wanted.setdefault(digest, {}).values()), record)
            if other.label != record.label and not record.annotated:
                raise UserError(f"{record.origin}: {other.origin} gives another label.")
            wanted[digest][record.label] = record
        rows, nones = self._apart([r for d in sorted(wanted) for _, r in sorted(wanted[d].items())])
        # A document speaks only of the relations that its file annotates.
        annotated = sorted({record.label for record in rows if record.annotated})
        leaving = [
            (record, old)
            for digest, record in {r.digest(): r for r in rows + nones}.items()
            for old in sorted(current.get(digest, set()) - wanted[digest].keys())
            if old in annotated or not record.annotated
        ]
        if arriving := [r for r in rows if r.label not in current.get(r.digest(), ())]:
            self._open(arriving, [])
            self._add(arriving)
        nones = [record for record in nones if record.digest() in current]
        self.nones.add(nones, self.header, annotated)
        if leaving:
            ids = self.header.ids()
            self._remove([record for record, _ in leaving], [ids[old] for _, old in leaving])
        self._sample_nones(nones)
        return len({record.digest() for record in (*arriving, *(r for r, _ in leaving))})

    def rename(self, old: str, new: str) -> None:
        """Renames a class, or merges it into `new` if that is a class or stands for none."""
        source, ids = self._id(old), self.header.ids()
        if new in self.header.none_labels:
            digests = [digest for digest, label in self.taught if label == source]
            self.nones.take(digests, self._sample[self._sample.rows.labels == source], ids.values())
            self._forget([old])
            self.nones.yield_to(self.taught)
            return
        self.header.joins = self.header.joins.moved(old, new, new in ids)
        if new in ids:
            self._merge(source, ids[new])
            self.nones.move({source: ids[new]})
            self.nones.yield_to(self.taught)
            return
        notices.look_alikes(ids.keys() - {old}, [new])
        self.header.labels[source] = new
        self._state = editing.rename(self._trainer, self._state, self._names([source]))

    def forget(self, names: Sequence[str]) -> None:
        """Forgetting a label that stands for none removes the rows of all such labels."""
        marks = self.header.none_labels
        if classes := [name for name in names if name not in marks]:
            self._forget(classes)
        if len(classes) < len(names):
            self.nones.forget_general()
            self.header.none_labels = []

    def _forget(self, names: Sequence[str]) -> None:
        labels = {self._id(name) for name in names}
        if len(labels) == len(self.header.ids()):
            raise UserError("That would leave the model no class. Delete the model instead.")
        self._state = editing.forget(self._state, np.array(sorted(labels)))
        self.taught = {row for row in self.taught if row[1] not in labels}
        self._sample = self._sample[~np.isin(self._sample.rows.labels, list(labels))]
        self.nones.move(dict.fromkeys(labels))
        for name in names:
            self.header.joins = self.header.joins.moved(name, None)
        for label in labels:
            self.header.labels[label] = None

    def _apart(self, records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
        """The rows of classes, and those of none."""
        marks = {"", *self.header.none_labels}
        return [r for r in records if r.label not in marks], [
            r for r in records if r.label in marks
        ]

    def _sample_nones(self, records: Sequence[Record]) -> None:
        self.nones.yield_to(self.taught)
        self._keep(records)
        if wanted := self.nones.wanted(records):
            self.nones.extend(self._featured(Sample.of(wanted, self._encoder.rows(wanted))))

    def _keep(self, records: Sequence[Record]) -> None:
        if self.header.keeps_rows:
            self._kept |= {record.digest(): (record.text, record.entities) for record in records}

    def _bounded(self, sample: Sample) -> Sample:
        if self._encoder.keeps_tokens or not (self.nones.rows or self.header.none_labels):
            return sample.bounded(_SAMPLED)
        share = _LARGEST_SAMPLE // len(self.header.ids())
        return sample.bounded(min(max(share, _SAMPLED), _SAMPLED_FOR_GATES))

    def _add(self, records: Sequence[Record]) -> None:
        ids, digests = self.header.ids(), [record.digest() for record in records]
        labels = [ids[record.label] for record in records]
        tokens = self._encoder.tokens(records)
        hard = [
            r.origin for r, row in zip(records, tokens, strict=True) if row.legibility != "good"
        ]
        notices.hard_to_read(hard, len(records))
        rows = self._encoder.padded(tokens, labels)
        del tokens
        self.taught |= set(zip(digests, labels, strict=True))
        self._keep(records)
        if (sizes := capacities(len(self.header.labels), len(self.taught))) != self._sizes:
            self._state, self._sizes = self._encoder.state(self._arrays(), sizes), sizes
        self._state = editing.learn(
            self._trainer, self._state, self._task(rows, labels), self._sample
        )
        chosen = self._featured(self._bounded(Sample.of(records, rows)))
        self._sample = self._bounded(self._sample + chosen)
        if self._state.head.accumulates:
            counts = collections.Counter(digest for digest, _ in self.taught)
            doubled = {digest: row for row, digest in enumerate(digests) if counts[digest] > 1}
            self._doubles.update(
                zip(doubled, self._features(rows[list(doubled.values())]), strict=True)
            )

    def _remove(self, records: Sequence[Record], labels: list[int]) -> None:
        gone = set(zip((record.digest() for record in records), labels, strict=True))
        self.taught -= gone
        sampled = zip(self._sample.listed(), self._sample.rows.labels, strict=True)
        self._sample = self._sample[np.array([row not in gone for row in sampled], bool)]
        left = {label for _, label in self.taught}
        for name in [name for name, label in self.header.ids().items() if label not in left]:
            warn(f"{name!r} has no rows left, and is no longer a class.")
            self._forget([name])
        rows = self._encoder.rows(records, labels)
        if len(rows := rows[np.isin(rows.labels, list(left))]):
            task = self._task(rows, rows.labels.tolist())
            self._state = editing.unlearn(self._trainer, self._state, task, self._sample)

    def _merge(self, source: int, target: int) -> None:
        moving, staying = ({d for d, label in self.taught if label == c} for c in (source, target))
        sampled = dict(zip(self._sample.listed(), self._sample.features, strict=True))
        self.taught = {(d, target if label == source else label) for d, label in self.taught}
        rows = self._sample.rows
        rows = dataclasses.replace(
            rows, labels=np.where(rows.labels == source, target, rows.labels)
        )
        self._sample = self._bounded(dataclasses.replace(self._sample, rows=rows))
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

    def _open(self, rows: Sequence[Record], nones: Sequence[Record]) -> None:
        """Gives new classes their ids, and notes the rows' entity types."""
        self.header.joins = self.header.joins.taught(rows, nones, self.header.ids())
        names = sorted({record.label for record in rows} - self.header.ids().keys())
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

    def _featured(self, sample: Sample) -> Sample:
        """With features from the present weights, and without tokens unless they are needed."""
        rows, keeps = sample.rows, self._encoder.keeps_tokens
        kept = rows if keeps else Rows.from_tokens([[]] * len(rows), rows.labels, 0)
        return dataclasses.replace(sample, features=self._features(rows), rows=kept)

    def _names(self, labels: Sequence[int]) -> Rows:
        return self._encoder.names({c: str(self.header.labels[c]) for c in sorted(set(labels))})

    def _task(self, rows: Rows, labels: Sequence[int]) -> Task:
        index, self.header.updates = self.header.updates, self.header.updates + 1
        return Task(index, rows, self._names(labels), (0, 0, index), self._encoder.unlabelled())

    def _id(self, name: str) -> int:
        if name not in (ids := self.header.ids()):
            if name in self.header.none_labels:
                raise UserError(
                    f"{name!r} is no class, but stands for none. `learn --none` adds another."
                )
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
