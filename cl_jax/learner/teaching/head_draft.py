"""The method's state and the taught rows, while a version is being made.

It knows classes by id. `Draft` knows their names, and what the user's files mean.
"""

import collections
import dataclasses
from collections.abc import Callable, Collection, Sequence

import numpy as np

from cl_jax.core.rows import Rows
from cl_jax.learner import inputs
from cl_jax.learner.loading.encoder import LoadedEncoder, capacities
from cl_jax.learner.teaching import mail_passages, state_edits
from cl_jax.method import State, Task
from cl_jax.runtime.records.record import Record
from cl_jax.storage.classes import ClassEntry, ClassTable
from cl_jax.storage.sample import Sample
from cl_jax.storage.version import Version
from cl_jax.training import stored


class HeadDraft:
    """Hold the encoder's lock while you use it.

    Args:
      sampled_a_class: says how many rows of each class the sample is to keep.

    Attributes:
      labelled, sample, shared_features, passages: as in `TaughtRows`.
    """

    state: State

    def __init__(
        self, version: Version, encoder: LoadedEncoder, sampled_a_class: Callable[[], int]
    ) -> None:
        self._encoder = encoder
        self._sampled_a_class = sampled_a_class
        self.updates = version.settings.updates
        self.labelled = set(version.taught.labelled)
        self.shared_features = dict(version.taught.shared_features)
        self.passages = dict(version.taught.passages)
        self._reads_mail = version.settings.email
        self._lay_out(version.state, version.classes)
        self.sample = version.taught.sample or self.sample_of([], encoder.no_rows)

    @property
    def can_reuse_ids(self) -> bool:
        """A forgotten class's id may have a past in arrays that only the method can edit."""
        return not state_edits.is_opaque(self._encoder, self.state)

    def arrays(self) -> dict[str, np.ndarray]:
        state = self.state.replace(optimizers={})
        return stored.flatten(state.with_head(state.head.trimmed()))

    def features(self, rows: Rows) -> np.ndarray:
        return self._encoder.trainer.encoder.features(self.state, rows)

    def as_read(self, records: Sequence[Record], classes: ClassTable) -> Sequence[Record]:
        """Narrows each e-mail to the passages that count, which it chooses for a new one."""
        if not self._reads_mail:
            return records
        if new := [record for record in records if record.digest() not in self.passages]:
            labels = sorted({record.label for record in new} & classes.by_name.keys())
            rows = self._encoder.names([classes.by_name[label] for label in labels])
            names = zip(rows.labels.tolist(), self.features(rows), strict=True)
            self.passages |= mail_passages.choose(
                new,
                lambda parts: self.features(self._encoder.rows(parts)),
                {classes.by_id[label].name: feature for label, feature in names},
            )
        return [mail_passages.narrowed(record, self.passages) for record in records]

    def sample_of(self, records: Sequence[Record], rows: Rows) -> Sample:
        return self.encoded(Sample.of(records, vars(rows)))

    def encoded(self, sample: Sample) -> Sample:
        """Gives a sample features from the present weights, and drops needless tokens."""
        sample = dataclasses.replace(sample, features=self.features(_rows_of(sample)))
        if self._encoder.keeps_tokens:
            return sample
        blank = vars(Rows.from_tokens([[]] * len(sample), 0, 0))
        return dataclasses.replace(sample, tokens={key: blank[key] for key in sample.tokens})

    def add(self, records: Sequence[Record], classes: ClassTable) -> None:
        digests = [record.digest() for record in records]
        labels = [classes.by_name[record.label].id for record in records]
        rows = self._readable_rows(self.as_read(records, classes), labels)
        self.labelled |= set(zip(digests, labels, strict=True))
        self._make_room(classes)
        task = self._task(rows, labels, classes)
        self.state = state_edits.learn(self._encoder, self.state, task, _rows_of(self.sample))
        most = self._sampled_a_class()
        chosen = self.encoded(Sample.of(records, vars(rows)).bounded(most))
        self.sample = (self.sample + chosen).bounded(most)
        if self.state.head.accumulates:
            label_counts = self.label_counts()
            shared = {digest: row for row, digest in enumerate(digests) if label_counts[digest] > 1}
            features = self.features(rows[list(shared.values())])
            self.shared_features.update(zip(shared, features, strict=True))

    def remove(self, records: Sequence[Record], classes: ClassTable) -> set[int]:
        """Takes rows out of the classes that their labels name. Returns the emptied ids."""
        labels = [classes.by_name[record.label].id for record in records]
        gone = set(zip((record.digest() for record in records), labels, strict=True))
        self.labelled -= gone
        sampled = zip(self.sample.digest_list(), self.sample.labels.tolist(), strict=True)
        self.sample = self.sample[np.array([row not in gone for row in sampled], bool)]
        emptied = set(labels) - {label for _, label in self.labelled}
        if emptied:
            self.forget(emptied)
        rows = self._encoder.rows(self.as_read(records, classes), labels)
        rows = rows[~np.isin(rows.labels, list(emptied))]
        if len(rows):
            task = self._task(rows, rows.labels.tolist(), classes)
            self.state = state_edits.unlearn(self._encoder, self.state, task, _rows_of(self.sample))
        return emptied

    def forget(self, ids: Collection[int]) -> None:
        self.state = state_edits.forget(self.state, np.array(sorted(ids)))
        self.labelled = {(digest, label) for digest, label in self.labelled if label not in ids}
        self.sample = self.sample[~np.isin(self.sample.labels, list(ids))]

    def name(self, entries: Sequence[ClassEntry], classes: ClassTable) -> None:
        """Tells the head these classes' names and descriptions."""
        self._make_room(classes)
        self.state = state_edits.name(self._encoder, self.state, self._encoder.names(entries))

    def merge(self, source: int, target: int, classes: ClassTable) -> int:
        """Returns how many texts of both classes count twice, since format 1 kept no feature."""
        moving = self.digests_of(source)
        staying = self.digests_of(target)
        known_features = dict(zip(self.sample.digest_list(), self.sample.features, strict=True))
        known_features |= self.shared_features
        self.labelled = {(d, target if label == source else label) for d, label in self.labelled}
        labels = np.where(self.sample.labels == source, target, self.sample.labels)
        self.sample = self.sample.with_labels(labels).bounded(self._sampled_a_class())
        task = self._task(self._encoder.no_rows, [target], classes)
        accumulates = self.state.head.accumulates
        if accumulates and moving <= staying:
            self.state = state_edits.forget(self.state, np.array([source]))
            return 0
        sampled = _rows_of(self.sample)
        self.state = state_edits.merge(self._encoder, self.state, source, task, sampled)
        in_both = sorted(moving & staying) if accumulates else []
        copies = [known_features[digest] for digest in in_both if digest in known_features]
        if copies:
            head = self.state.head.remove(np.array(copies), np.full(len(copies), target))
            self.state = self.state.with_head(head)
        return len(in_both) - len(copies)

    def digests_of(self, label: int) -> set[bytes]:
        return {digest for digest, other in self.labelled if other == label}

    def label_counts(self) -> collections.Counter[bytes]:
        return collections.Counter(digest for digest, _ in self.labelled)

    def _readable_rows(self, records: Sequence[Record], labels: Sequence[int]) -> Rows:
        tokens = self._encoder.tokens(records)
        inputs.warn_if_hard_to_read(records, [row.legibility != "good" for row in tokens])
        return self._encoder.padded(tokens, labels)

    def _make_room(self, classes: ClassTable) -> None:
        if capacities(classes.ids_issued, len(self.labelled)) != self._sizes:
            self._lay_out(self.arrays(), classes)

    def _lay_out(self, arrays: dict[str, np.ndarray], classes: ClassTable) -> None:
        self._sizes = capacities(classes.ids_issued, len(self.labelled))
        if self._encoder.trainer.sizes != self._sizes:
            self._encoder.trainer.resize(self._sizes)
        self.state = self._encoder.state(arrays, self._sizes)

    def _task(self, rows: Rows, labels: Sequence[int], classes: ClassTable) -> Task:
        index = self.updates
        self.updates += 1
        names = self._encoder.names([classes.by_id[label] for label in sorted(set(labels))])
        return Task(index, rows, names, (0, 0, index), self._encoder.unlabelled())


def _rows_of(sample: Sample) -> Rows:
    return Rows(labels=sample.labels, **sample.tokens)
