"""One version of a model, loaded: it answers, and it takes the edits that make the next."""

import collections
import dataclasses
import difflib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cl_jax import limits
from cl_jax.discriminant import unit
from cl_jax.errors import UserError, quote, warn
from cl_jax.learner import calibration, editing, review
from cl_jax.learner.encoding import Encoding
from cl_jax.learner.evidence import Judge
from cl_jax.learner.snapshot import Sample, Snapshot, digest_array, fill, flatten
from cl_jax.method import Sizes, State, Task
from cl_jax.readers import Record
from cl_jax.rows import Rows

_SMALLEST = Sizes(classes=16, rows=256)
_FEWEST_ROWS = 6


class Pupil:
    """An object either answers, or takes edits and gives a snapshot. A failed edit spoils it."""

    _state: State
    _sample: Sample

    def __init__(self, snapshot: Snapshot, encoding: Encoding) -> None:
        self.header, self.taught = snapshot.header.model_copy(deep=True), set(snapshot.taught)
        self._encoding, self._engine = encoding, encoding.engine
        self._editor = editing.editor(self._engine)
        self._load(snapshot.arrays)

    @property
    def ids(self) -> dict[str, int]:
        """Each class's id, in order of name."""
        return dict(sorted((n, i) for i, n in enumerate(self.header.labels) if n is not None))

    def answers(
        self, records: Sequence[Record], threshold: float | None, top_k: int | None
    ) -> list[dict[str, Any]]:
        names = list(self.ids)
        logits, familiarity = self._judge(self._features(self._encoding.rows(records)))
        ranked = np.argsort(-logits, axis=1, kind="stable")[:, : top_k or 1]
        scores = np.take_along_axis(self.header.calibration.scores(logits, familiarity), ranked, 1)
        threshold = self.header.calibration.threshold if threshold is None else threshold
        answers = []
        for record, best, own in zip(records, ranked.tolist(), scores.tolist(), strict=True):
            top = [{"label": names[c], "score": s} for c, s in zip(best, own, strict=True)]
            answer = top[0] | ({"label": None} if own[0] < threshold else {})
            answer |= {"top": top} if top_k else {}
            answers.append(answer if record.id is None else {"id": record.id} | answer)
        return answers

    def release(self) -> None:
        """Drops the features of the rows seen so far, which all versions share."""
        self._engine.forget_features()

    def snapshot(self) -> Snapshot:
        """Calibrates, and returns all that is to be saved."""
        if self._encoding.trains:
            features = self._features(self._sample.rows)
            self._sample = dataclasses.replace(self._sample, features=features)
        ids = list(self.ids.values())  # By name, so that rounding ignores the teaching order.
        columns = np.zeros(len(self.header.labels), int)
        columns[ids] = range(len(ids))
        folds = self._editor.held_out(self._state, self._sample) if self._can_fit() else []
        self.header.calibration = calibration.fit(
            [Judge(h, ids).trials(out.features, columns[out.rows.labels], c) for h, out, c in folds]
        )
        return Snapshot(self.header, self.taught, self._arrays())

    def learn(self, records: Sequence[Record]) -> int:
        """Returns how many of the rows were new."""
        fresh = review.new_rows(records, self._labels_by_digest())
        if fresh:
            self._add(fresh)
        return len(fresh)

    def move(self, records: Sequence[Record]) -> int:
        """Gives taught rows the labels that they have here. Returns how many changed."""
        current, wanted = self._labels_by_digest(), dict[bytes, Record]()
        for record in records:
            if (digest := record.digest()) not in current:
                raise UserError(f"{record.origin}: {quote(record.text)} was never taught.")
            if wanted.setdefault(digest, record).label != record.label:
                raise UserError(f"{record.origin}: {wanted[digest].origin} gives another label.")
        leaving = [(r, old) for d, r in sorted(wanted.items()) for old in current[d] - {r.label}]
        if arriving := [r for d, r in sorted(wanted.items()) if r.label not in current[d]]:
            self._add(arriving)
        if leaving:
            ids = self.ids
            self._remove([record for record, _ in leaving], [ids[old] for _, old in leaving])
        return len({record.origin for record, _ in leaving})

    def rename(self, old: str, new: str) -> None:
        """Renames a class, or merges it into `new` if that exists."""
        source = self._id(old)
        if (target := self.ids.get(new)) is None:
            review.look_alikes([name for name in self.ids if name != old], [new])
            self.header.labels[source] = new
            self._state = self._editor.rename(self._state, self._encoding.names({source: new}))
            return
        moving = {digest for digest, label in self.taught if label == source}
        if shared := sum((digest, target) in self.taught for digest in moving):
            warn(f"{shared} rows were under both labels, and keep double weight in {new!r}.")
        self.taught = {(d, target if label == source else label) for d, label in self.taught}
        rows = self._sample.rows
        rows = dataclasses.replace(
            rows, labels=np.where(rows.labels == source, target, rows.labels)
        )
        self._sample = dataclasses.replace(self._sample, rows=rows).bounded()
        task = self._task(self._encoding.no_rows, [target])
        self._state = self._editor.merge(self._state, source, task, self._sample)
        self.header.labels[source] = None

    def forget(self, names: Sequence[str]) -> None:
        labels = [self._id(name) for name in names]
        if len(labels) == len(self.ids):
            raise UserError("That would leave the model no class. Delete the model instead.")
        self._state = self._editor.forget(self._state, labels)
        self.taught = {row for row in self.taught if row[1] not in labels}
        self._sample = self._sample[~np.isin(self._sample.rows.labels, labels)]
        for label in labels:
            self.header.labels[label] = None

    def _can_fit(self) -> bool:
        """A class of one row has none to hold out, and a few rows cannot speak for the rest."""
        counts = np.bincount(self._sample.rows.labels)
        return 2 * (counts > 1).sum() >= len(self.ids) and counts[counts > 1].sum() >= _FEWEST_ROWS

    @functools.cached_property
    def _judge(self) -> Judge:
        return Judge(self._editor.head(self._state), list(self.ids.values()))

    def _features(self, rows: Rows) -> np.ndarray:
        features = self._engine.features(self._state, rows)
        return unit(features) if self._encoding.trains else features

    def _add(self, records: Sequence[Record]) -> None:
        self._open_classes(sorted({record.label for record in records} - self.ids.keys()))
        ids, digests = self.ids, [record.digest() for record in records]
        labels = [ids[record.label] for record in records]
        rows = self._encoding.rows(records, labels)
        self.taught |= set(zip(digests, labels, strict=True))
        self._load(self._arrays())
        self._state = self._editor.learn(self._state, self._task(rows, labels), self._sample)
        chosen = Sample(digest_array(digests), np.zeros((len(rows), 0)), rows).bounded()
        features = self._features(chosen.rows)
        added = Sample(chosen.digests, features, self._to_keep(chosen.rows))
        self._sample = (self._sample + added).bounded()

    def _remove(self, records: Sequence[Record], labels: list[int]) -> None:
        gone = set(zip((record.digest() for record in records), labels, strict=True))
        self.taught -= gone
        sampled = zip(map(bytes, self._sample.digests), self._sample.rows.labels, strict=True)
        self._sample = self._sample[np.array([row not in gone for row in sampled], bool)]
        left = {label for _, label in self.taught}
        for name in [name for name, label in self.ids.items() if label not in left]:
            warn(f"{name!r} has no rows left, and is no longer a class.")
            self.forget([name])
        rows = self._encoding.rows(records, labels)
        rows = rows[np.isin(rows.labels, list(left))]
        self._state = self._editor.unlearn(self._state, rows, self._sample)

    def _open_classes(self, names: list[str]) -> None:
        if len(self.ids) + len(names) > limits.CLASSES:
            raise UserError(f"The model would have more than {limits.CLASSES:,} classes.")
        review.look_alikes(self.ids, names)
        unplaced = iter(names)
        labels = [next(unplaced, None) if name is None else name for name in self.header.labels]
        self.header.labels = [*labels, *unplaced]

    def _load(self, arrays: dict[str, np.ndarray]) -> None:
        """Lays a stored state out with room for what is taught. Capacities double when full."""
        engine, no_rows = self._engine, self._encoding.no_rows
        needed = len(self.header.labels), len(self.taught)
        doubled = (1 << max(count - 1, 0).bit_length() for count in needed)
        if (sizes := Sizes(*map(max, doubled, dataclasses.astuple(_SMALLEST)))) != engine.sizes:
            engine.resize(sizes)
        blank = engine.blank(self._encoding.pretrained, self._encoding.length)
        features = np.zeros((0, engine.model.width), np.float32)
        parts = blank, Sample(digest_array([]), features, self._to_keep(no_rows))
        if arrays:
            filled = fill(_named(*parts), arrays)
            parts = filled["state"], filled["sample"]
        self._state, self._sample = engine.place(parts[0]), parts[1]

    def _arrays(self) -> dict[str, np.ndarray]:
        return flatten(_named(self._state, self._sample))

    def _to_keep(self, rows: Rows) -> Rows:
        """A frozen encoder's features never go stale, so no text needs to be stored."""
        if self._encoding.trains:
            return rows
        return Rows.from_tokens([[]] * len(rows), rows.labels, 0)

    def _task(self, rows: Rows, labels: Sequence[int]) -> Task:
        names = {label: str(self.header.labels[label]) for label in sorted(set(labels))}
        index, self.header.updates = self.header.updates, self.header.updates + 1
        return Task(index, rows, self._encoding.names(names), (0, 0, index))

    def _id(self, name: str) -> int:
        if name not in (ids := self.ids):
            close = difflib.get_close_matches(name, ids, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "`cl-jax info` lists them."
            raise UserError(f"The model has no class {name!r}. {hint}")
        return ids[name]

    def _labels_by_digest(self) -> dict[bytes, set[str]]:
        labels = collections.defaultdict(set)
        for digest, label in self.taught:
            labels[digest].add(str(self.header.labels[label]))
        return dict(labels)


def _named(state: State, sample: Sample) -> dict[str, Any]:
    return {"state": state.replace(optimizers={}), "sample": sample}
