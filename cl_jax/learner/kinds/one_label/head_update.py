"""Making a method's state follow an edit of the table. The state knows classes by id."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from cl_jax.core.rows import Rows
from cl_jax.data import prompts, readers
from cl_jax.learner.kinds import texts
from cl_jax.learner.kinds.kind import Edit
from cl_jax.learner.kinds.one_label import kept_tokens, state_edits
from cl_jax.learner.kinds.one_label.kept_tokens import TOKENS
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.loading.jax_encoder import capacities
from cl_jax.learner.storage.classes import ClassEntry
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import Version
from cl_jax.method import Task
from cl_jax.models.heads.discriminant import Discriminant
from cl_jax.runtime.errors import warn
from cl_jax.runtime.records.record import Record
from cl_jax.training import stored

# A row's digest, and the id of a class that it is in.
_Member = tuple[bytes, int]


class HeadUpdate:
    """Hold the encoder's lock while you use it."""

    def __init__(self, edit: Edit, reader: Encoder) -> None:
        self._edit, self._reader = edit, reader
        self._encoder = encoder = reader.in_jax
        self._classes = edit.after.classes
        self._table = edit.after.table
        self._updates = edit.before.settings.updates
        self._members, self._wanted = _members(edit.before), _members(edit.after)
        sizes = capacities(self._classes.ids_issued, len(self._members | self._wanted))
        if encoder.trainer.sizes != sizes:
            encoder.trainer.resize(sizes)
        self._state = encoder.state(edit.before.state, sizes)
        self._unread = edit.lacking(TOKENS if encoder.keeps_tokens else FEATURE)
        records = list(map(self._gist, self._unread))
        self._rows = encoder.padded(reader.readable(records, reader.tokens(records)))
        self._places = {digest: place for place, digest in enumerate(self._unread)}

    def version(self) -> Version:
        for source, target in self._edit.merged.items():
            self._merge(source, target)
        self._add(sorted(self._wanted - self._members))
        self._remove(sorted(self._members - self._wanted))
        self._name()
        self._store_arrays()
        self._encoder.trainer.encoder.forget()
        state = self._state.replace(optimizers={})
        if isinstance(state.head, Discriminant):
            state = state.with_head(state.head.trimmed())
        after = self._edit.after
        settings = dataclasses.replace(after.settings, updates=self._updates)
        return after.replace(settings=settings, table=self._table, state=stored.flatten(state))

    def _merge(self, source: int, target: int) -> None:
        moving, staying = (
            {d for d, label in self._members if label == c} for c in (source, target)
        )
        self._members -= {(digest, source) for digest in moving}
        self._members |= {(digest, target) for digest in moving}
        accumulates = self._state.head.accumulates
        if accumulates and moving <= staying:
            self._state = state_edits.forget(self._state, np.array([source]))
            return
        task = self._task(self._encoder.no_rows, [target])
        self._state = state_edits.merge(self._encoder, self._state, source, task, self._sampled())
        if accumulates and (
            lost := self._take_out([(d, target) for d in sorted(moving & staying)])
        ):
            warn(
                f"{lost} rows were taught under both labels, and keep double weight in "
                f"{self._classes.by_id[target].name!r}, since the model has no feature for them. "
                "To count them once, forget that class and teach it again."
            )

    def _add(self, arriving: Sequence[_Member]) -> None:
        """A row without its text is one that an annotation had hidden, and it has its feature."""
        rows, unread = self._rows_of(arriving)
        if len(rows):
            task = self._task(rows, rows.labels.tolist())
            self._state = state_edits.learn(self._encoder, self._state, task, self._sampled())
        features, labels = self._stored_features(unread)
        if len(labels):
            self._state = self._state.with_head(self._state.head.add(features, labels))

    def _remove(self, leaving: Sequence[_Member]) -> None:
        with_rows = {label for _, label in self._wanted}
        emptied = {label for _, label in leaving} - with_rows
        emptied |= self._edit.before.classes.by_id.keys() - self._classes.by_id.keys()
        if emptied:
            self._state = state_edits.forget(self._state, np.array(sorted(emptied)))
        leaving = [member for member in leaving if member[1] in with_rows]
        if not self._encoder.keeps_tokens:
            self._take_out(leaving)
            return
        rows, _ = self._rows_of(leaving)
        if len(rows):
            task = self._task(rows, rows.labels.tolist())
            self._state = state_edits.unlearn(self._encoder, self._state, task, self._sampled())

    def _take_out(self, members: Sequence[_Member]) -> int:
        """Removes rows from a head that accumulates. Returns how many had no feature for that."""
        features, labels = self._stored_features(members)
        rows, lost = self._rows_of([m for m in members if self._array(FEATURE, m[0]) is None])
        features = np.concatenate([features, self._features(rows)])
        if len(features):
            head = self._state.head.remove(features, np.append(labels, rows.labels))
            self._state = self._state.with_head(head)
        return len(lost)

    def _name(self) -> None:
        """Tells the head each name that is new to it. A class without rows may have a centre."""
        before, after = self._edit.before, self._edit.after

        def stands_for(entry: ClassEntry | None, version: Version) -> object:
            has_rows = entry and entry.name in version.table.members
            return entry and (entry.name, entry.description, has_rows, entry.centre)

        changed = [
            entry
            for entry in self._classes.entries
            if stands_for(entry, after) != stands_for(before.classes.by_id.get(entry.id), before)
        ]
        if not (changed and self._state.head.accumulates):
            return
        names = self._names(changed)
        features = self._features(names)
        for place, entry in enumerate(changed):
            if entry.centre and entry.name not in after.table.members:
                features[place] = entry.centre
        self._state = self._state.with_head(self._state.head.named(features, names.labels))

    def _store_arrays(self) -> None:
        """A frozen encoder's feature stays right. Of a trained one, a sample is read again."""
        if self._encoder.keeps_tokens:
            self._table = kept_tokens.with_tokens(self._table, self._rows, self._places)
        if self._encoder.trains:
            digests = self._table.having(TOKENS, self._table)
            rows = kept_tokens.rows_of(
                [self._table[d].arrays[TOKENS] for d in digests], self._window
            )
            self._table = self._table.without_array(FEATURE, self._table)
        else:
            digests, rows = list(self._unread), self._rows
        features = zip(digests, self._features(rows), strict=True)
        self._table = self._table.with_arrays(FEATURE, features)

    @property
    def _window(self) -> int:
        return self._encoder.model.window

    def _gist(self, digest: bytes) -> Record:
        return texts.gist_of(self._edit.at_hand[digest], self._edit.after)

    def _array(self, name: str, digest: bytes) -> np.ndarray | None:
        row = self._table.get(digest) or self._edit.before.table[digest]
        return row.arrays.get(name)

    def _stored_features(self, members: Sequence[_Member]) -> tuple[np.ndarray, np.ndarray]:
        known = [(x, label) for d, label in members if (x := self._array(FEATURE, d)) is not None]
        features = np.array([x for x, _ in known], np.float32).reshape(
            -1, self._encoder.model.width
        )
        return features, np.array([label for _, label in known], np.int32)

    def _rows_of(self, members: Sequence[_Member]) -> tuple[Rows, list[_Member]]:
        """Gives those whose text or tokens are at hand, and lists the others."""
        at_hand = self._edit.at_hand
        kept = [m for m in members if self._array(TOKENS, m[0]) is not None]
        others = [m for m in members if self._array(TOKENS, m[0]) is None]
        given = [member for member in others if member[0] in at_hand]
        if all(digest in self._places for digest, _ in given):
            rows = self._rows[np.array([self._places[digest] for digest, _ in given], int)]
        else:
            rows = self._encoder.padded(self._reader.tokens([self._gist(d) for d, _ in given]))
        if kept:
            rows += kept_tokens.rows_of([self._array(TOKENS, d) for d, _ in kept], self._window)
        labels = np.array([label for _, label in (*given, *kept)], np.int32)
        return dataclasses.replace(rows, labels=labels), [m for m in others if m[0] not in at_hand]

    def _sampled(self) -> Rows:
        """Gives the kept tokens of rows that were taught before, and that stay."""
        staying = sorted(self._members & self._wanted) if self._encoder.keeps_tokens else []
        kept = [member for member in staying if self._array(TOKENS, member[0]) is not None]
        rows = kept_tokens.rows_of(
            [self._array(TOKENS, digest) for digest, _ in kept], self._window
        )
        return dataclasses.replace(rows, labels=np.array([label for _, label in kept], np.int32))

    def _features(self, rows: Rows) -> np.ndarray:
        return self._encoder.trainer.encoder.features(self._state, rows)

    def _task(self, rows: Rows, labels: Collection[int]) -> Task:
        index = self._updates
        self._updates += 1
        names = self._names([self._classes.by_id[label] for label in sorted(set(labels))])
        return Task(index, rows, names, (0, 0, index), self._unlabelled())

    def _names(self, entries: Sequence[ClassEntry]) -> Rows:
        return prompts.as_rows(self._reader.names(entries), [x.id for x in entries], self._window)

    def _unlabelled(self) -> Rows | None:
        if (path := self._encoder.method.unlabelled_file()) is None:
            return None
        records = readers.unlabelled(path, self._edit.after.settings.pairs)
        return self._encoder.padded(self._reader.tokens(records))


def _members(version: Version) -> set[_Member]:
    ids = version.classes.ids()
    return {(d, ids[name]) for name, digests in version.table.members.items() for d in digests}
