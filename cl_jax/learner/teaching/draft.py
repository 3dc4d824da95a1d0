"""The next version of a model, while it is being made."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from cl_jax.decision import relations, several_labels
from cl_jax.learner.loading.encoder import LoadedEncoder
from cl_jax.learner.teaching import cross_validation, notices, unlabelled_fit
from cl_jax.learner.teaching.entities import EntitiesDraft, texts_of, types_of
from cl_jax.learner.teaching.head_draft import HeadDraft
from cl_jax.learner.teaching.out_of_scope import OutOfScopeDraft
from cl_jax.models.sentences import SentenceModel
from cl_jax.runtime import limits
from cl_jax.runtime.decision import Decision
from cl_jax.runtime.errors import UserError, quote, warn
from cl_jax.runtime.one_pass.words import WordReader
from cl_jax.runtime.records.documents import Document
from cl_jax.runtime.records.record import Record
from cl_jax.storage.classes import ClassEntry
from cl_jax.storage.sentences import Entities
from cl_jax.storage.version import REVISION, KeptText, TaughtRows, Version

# Of each class, so many rows are in the sample. What learns from the sample needs more.
_SAMPLED = 20
_SAMPLED_FOR_GATES = 200
_SAMPLED_FOR_KERNEL = 500
_LARGEST_SAMPLE = 20_000
# Past either, several labels a row are scored by a row's feature alone, and not by its tokens too.
_MOST_TOKEN_STATES = 60_000
_MOST_LABELS_BY_TOKEN = 256


class Draft:
    """Takes edits to a version, and gives the next. A failed edit spoils it.

    Use it inside `encoder.teaching()`, which gives the `reader`.
    """

    def __init__(self, version: Version, encoder: LoadedEncoder, reader: WordReader | None) -> None:
        self.settings = version.settings
        self.classes = version.classes
        self.head = HeadDraft(version, encoder, self._sampled_a_class)
        empty_sample = self.head.sample_of([], encoder.no_rows)
        self.out_of_scope = OutOfScopeDraft(
            version.out_of_scope, empty_sample, encoder_trains=encoder.trains
        )
        self.entities = EntitiesDraft(version.entities, keeps_texts=self.settings.keeps_rows)
        self._reader = reader
        self._encoder = encoder
        self._type_rules = version.type_rules
        self._texts = dict(version.taught.texts)
        self._token_states = version.taught.token_states
        self._at_hand: list[Record] = []
        self._promise = version.decision.promise

    def finished(self) -> Version:
        """Fits the decision, and returns all that is to be saved."""
        if not (self.classes or self.entities.types):
            raise UserError("That would leave the model nothing. Delete the model instead.")
        head = self.head
        if self._encoder.trains:
            head.sample = head.encoded(head.sample)
            self.out_of_scope.sample = head.encoded(self.out_of_scope.sample)
        self._encoder.trainer.encoder.forget()
        label_counts = head.label_counts()
        in_use = label_counts.keys() | self.out_of_scope.rows.keys()
        taught = TaughtRows(
            labelled=head.labelled,
            sample=head.sample,
            shared_features={d: x for d, x in head.shared_features.items() if label_counts[d] > 1},
            texts={digest: text for digest, text in self._texts.items() if digest in in_use},
            passages={d: chosen for d, chosen in head.passages.items() if d in in_use},
            token_states=self._sampled_token_states() if self.settings.several_labels else {},
        )
        version = Version(
            settings=dataclasses.replace(self.settings, updates=head.updates, revision=REVISION),
            classes=self.classes,
            type_rules=self._type_rules.with_seen(self.entities.types),
            taught=taught,
            out_of_scope=self.out_of_scope.finished(),
            entities=self.entities.finished(self._reader) if self._reader else Entities(),
        )
        decision: Decision
        if self.settings.several_labels:
            names = self._encoder.read_names(self.classes, head.state)
            decision = several_labels.fit(version, names).decision
        elif isinstance(model := self._encoder.model, SentenceModel):
            decision = relations.fit(version, model.parts) if head.labelled else Decision()
        else:
            decision = cross_validation.fit_decision(self._encoder, version, head.state)
        promise = self._promise and self._promise._replace(stale=True)
        decision = dataclasses.replace(decision, promise=promise)
        return dataclasses.replace(version, state=head.arrays(), decision=decision)

    def teaches_only_entities(self, documents: Sequence[Document]) -> bool:
        """Documents without any relation are negative examples, unless they are about entities.

        They are that if they bring a new type, have no pair that a relation could join, or say
        nothing of relations.
        """
        if not documents or any(document.relations for document in documents):
            return False
        is_silent = not any(document.lists_relations for document in documents)
        if not self.settings.one_pass:
            if is_silent:
                raise UserError(
                    f"{documents[0].origin}: the documents list only entities, which this model "
                    "cannot learn. Teach them to a new one, with the default method."
                )
            return False
        if not (self.classes or types_of(documents)):
            raise UserError(f"{documents[0].origin}: no document has a relation or a typed entity.")
        kinds = {mention.type for document in documents for mention in document.mentions or ()}
        could_relate = self._type_rules.fits(self.classes.names(), itertools.product(kinds, kinds))
        return is_silent or not could_relate.any() or not types_of(documents) <= self.entities.types

    def labels_checked_by(self, records: Sequence[Record]) -> set[str]:
        """Gives those that a whole file speaks of, where a row can lack a label."""
        used = {label for record in records for label in record.labels or ()}
        pairs = [record for record in records if record.annotated and record.labels is None]
        relations = {record.label for record in pairs if record.label}
        return used | (relations if relations or not pairs else set(self.classes.names()))

    def learn_entities(self, documents: Sequence[Document], *, replace: bool) -> None:
        if self.settings.one_pass:
            self.entities.learn(documents, replace=replace)

    def learn(self, records: Sequence[Record]) -> int:
        """Returns how many of the classes' rows were new."""
        members, others = self._by_scope(_label_by_label(records))
        annotated = sorted({record.label for record in members if record.annotated})
        is_unscoped = any(not (record.label or record.checked) for record in others)
        if not annotated and is_unscoped:
            annotated = self._relations_for_negatives(others[0])
        if not (members or self.classes):
            raise UserError("A model needs at least one class, but these rows are all of none.")
        self._open_classes(members, others)
        annotated = sorted({*annotated, *self._checked_labels(records)})
        self.out_of_scope.add(others, self.classes, self._type_rules, annotated)
        new = notices.without_repeats(members, self._taught_labels(members))
        self._add(new)
        if not self.settings.several_labels:
            notices.also_in_a_class(others, self._taught_labels(others))
        for name in sorted(self.classes.by_name.keys() & self.out_of_scope.labels):
            warn(f"{name!r} was a class. Its rows now stand for none of the classes.")
            self.rename(name, name)
        self._sample_out_of_scope(others)
        if self.settings.several_labels:
            self._warn_if_never_absent({record.label for record in new})
        return len(new)

    def learn_again(self, members: Sequence[Record], others: Sequence[Record]) -> None:
        """Fills a blank head, in a version whose other parts know these rows already."""
        self._add(members)
        self._name([entry for entry in self.classes.entries if entry.described])
        self._sample_out_of_scope(others)

    def describe(self, descriptions: Mapping[str, str | None]) -> None:
        """Lists classes, which need no rows. A description of None leaves any that there is."""
        if misused := descriptions.keys() & self.out_of_scope.labels:
            raise UserError(f"{min(misused)!r} is no class, but stands for none.")
        new = sorted(descriptions.keys() - self.classes.by_name.keys())
        if new and not self.head.state.head.learns_from_names:
            raise UserError(
                f"The method {self.settings.method['name']} cannot answer from a name alone. "
                f"Teach {new[0]!r} some rows first."
            )
        if new and self.settings.one_pass:
            warn(f"A model of documents answers {new[0]!r} only once it is taught rows of it.")
        self._add_classes(new)
        entries = [self.classes.by_name[name] for name in descriptions]
        described = [
            dataclasses.replace(
                e, description=descriptions[e.name] or e.description, described=True
            )
            for e in entries
        ]
        self.classes = self.classes.with_entries(described)
        self._name(
            [after for before, after in zip(entries, described, strict=True) if after != before]
        )

    def fit_to_unlabelled(self, records: Sequence[Record]) -> int:
        """Moves the classes without rows toward these texts. Returns how many there are."""
        taught_ids = {label for _, label in self.head.labelled}
        entries = list(self.classes.by_name.values())
        is_rowless = np.array([entry.id not in taught_ids for entry in entries])
        if not is_rowless.any():
            return 0
        ids = np.array([entry.id for entry in entries])
        head = self.head.state.head
        fitted = unlabelled_fit.class_centres(
            texts=self.head.features(self._encoder.rows(self.head.as_read(records, self.classes))),
            names=self.head.features(self._encoder.names(entries)),
            means=np.asarray(head.centres())[ids],
            is_rowless=is_rowless,
        )
        self.head.state = self.head.state.with_head(head.named(fitted[is_rowless], ids[is_rowless]))
        return int(is_rowless.sum())

    def row_count(self) -> int:
        if self.settings.several_labels:
            return len(self.head.label_counts().keys() | self.out_of_scope.rows.keys())
        return len(self.head.labelled)

    def is_taught(self, records: Sequence[Record]) -> list[bool]:
        digests = self.head.label_counts().keys() | self.out_of_scope.rows.keys()
        return [record.digest() in digests for record in records]

    def move(self, records: Sequence[Record]) -> int:
        """Gives taught rows the labels that they have here. Returns how many changed."""
        current = self._taught_labels(records)
        wanted = self._wanted_labels(_label_by_label(records), current)
        in_order = [row for digest in sorted(wanted) for _, row in sorted(wanted[digest].items())]
        members, others = self._by_scope(in_order)
        # A document speaks only of the relations that its file annotates.
        checked = self._checked_labels(records) or self.labels_checked_by(records)
        annotated = sorted(checked | {record.label for record in members if record.annotated})
        leaving = [
            dataclasses.replace(record, label=old)
            for digest, record in {row.digest(): row for row in members + others}.items()
            for old in sorted(current.get(digest, set()) - wanted[digest].keys())
            if old in annotated or not record.annotated or self.settings.several_labels
        ]
        if self.settings.several_labels:
            annotated = sorted({*annotated, *(record.label for record in leaving)})
        arriving = [row for row in members if row.label not in current.get(row.digest(), ())]
        self._open_classes(arriving, [])
        self._add(arriving)
        others = [record for record in others if record.digest() in current]
        annotated = [name for name in annotated if name in self.classes]
        self.out_of_scope.add(others, self.classes, self._type_rules, annotated)
        self._remove(leaving)
        self._sample_out_of_scope(others)
        return len({record.digest() for record in arriving + leaving})

    def forget_sentences(self, records: Sequence[Record], documents: Sequence[Document]) -> int:
        """Takes these rows' and documents' sentences from the finder. Returns how many it had."""
        return self.entities.forget_texts({row.text for row in records} | {*texts_of(documents)})

    def forget_rows(self, records: Sequence[Record]) -> int:
        """Removes rows, whatever their labels. Returns how many of them were taught."""
        by_digest = {record.digest(): record for record in records}
        current = self._taught_labels(records)
        count = len(current.keys() | (by_digest.keys() & self.out_of_scope.rows.keys()))
        self.out_of_scope.remove(by_digest)
        self._remove(
            [
                dataclasses.replace(by_digest[digest], label=label)
                for digest in sorted(current)
                for label in sorted(current[digest])
            ]
        )
        return count

    def rename(self, old: str, new: str) -> None:
        """Renames a class, or merges it into `new` if that is a class or stands for none."""
        source = self._entry(old)
        if new in self.out_of_scope.labels:
            sample = self.head.sample[self.head.sample.labels == source.id]
            self.out_of_scope.adopt_class(
                self.head.digests_of(source.id), sample, self.classes.by_id
            )
            self._forget_classes([old])
        elif new in self.classes:
            self._merge(source, self.classes.by_name[new])
        else:
            self.classes = self.classes.with_renamed(old, new)
            notices.look_alikes(set(self.classes.names()) - {new}, [new])
            self._type_rules = self._type_rules.renamed(old, new)
            self._name([self.classes.by_name[new]])
        self.out_of_scope.yield_to(self.head.labelled)

    def forget(self, names: Sequence[str]) -> None:
        """Forgetting a label that stands for none removes the rows of all such labels."""
        types = self.entities.types.intersection(names) - self.classes.by_name.keys()
        self.entities.forget_types(types)
        names = [name for name in names if name not in types]
        class_names = [name for name in names if name not in self.out_of_scope.labels]
        if class_names:
            self._forget_classes(class_names)
        if len(class_names) < len(names):
            self.out_of_scope.forget_labelled()

    def _checked_labels(self, records: Iterable[Record]) -> set[str]:
        return self.classes.by_name.keys() & set().union(*{record.checked for record in records})

    def _warn_if_never_absent(self, labels: set[str]) -> None:
        denied = frozenset().union(*{row.scope for row in self.out_of_scope.rows.values()})
        for label in sorted(labels):
            if self.classes.by_name[label].id not in denied:
                warn(
                    f"No taught row is known to lack {label!r}, so earlier rows count a little "
                    "against it. Teach it in a file that also has rows without it."
                )

    def _relations_for_negatives(self, first: Record) -> list[str]:
        """Documents without any relation are negative examples of all that the model knows."""
        if self.settings.several_labels:
            return self.classes.names()
        if not self.classes:
            raise UserError(
                f"{first.origin}: no document of this file has a relation. Teach some that do "
                "first, and then these as negative examples."
            )
        warn(
            f"{first.origin}: no document of this file has a relation, so its pairs are taught as "
            "none of the model's relations."
        )
        return self.classes.names()

    def _wanted_labels(
        self, records: Sequence[Record], current: Mapping[bytes, set[str]]
    ) -> dict[bytes, dict[str, Record]]:
        wanted: dict[bytes, dict[str, Record]] = {}
        for record in records:
            digest = record.digest()
            is_of_document = record.annotated and record.labels is None
            if digest not in current and not record.label and record.labels is None:
                continue
            if not (digest in current or digest in self.out_of_scope.rows or is_of_document):
                raise UserError(
                    f"{record.origin}: {quote(record.text)} was never taught. `learn --replace` "
                    "takes new rows too."
                )
            by_label = wanted.setdefault(digest, {})
            earlier = next(iter(by_label.values()), record)
            if earlier.label != record.label and not record.annotated:
                raise UserError(f"{record.origin}: {earlier.origin} gives another label.")
            by_label[record.label] = record
        return wanted

    def _add(self, records: Sequence[Record]) -> None:
        if records:
            self._keep_texts(records)
            self.head.add(records, self.classes)

    def _remove(self, records: Sequence[Record]) -> None:
        emptied = self.head.remove(records, self.classes) if records else set()
        entries = [self.classes.by_id[label] for label in sorted(emptied)]
        stays = self.head.state.head.learns_from_names
        self._name([entry for entry in entries if entry.described and stays])
        for entry in (entry for entry in entries if not (entry.described and stays)):
            warn(f"{entry.name!r} has no rows left, and is no longer a class.")
            self._forget_classes([entry.name])

    def _name(self, entries: Sequence[ClassEntry]) -> None:
        if entries:
            self.head.name(entries, self.classes)

    def _merge(self, source: ClassEntry, target: ClassEntry) -> None:
        counted_twice = self.head.merge(source.id, target.id, self.classes)
        self.classes = self.classes.with_merged(source.name, target.name)
        self._type_rules = self._type_rules.merged(source.name, target.name)
        self.out_of_scope.follow_classes({source.id: target.id})
        if counted_twice:
            warn(
                f"{counted_twice} rows were taught under both labels in format 1, and keep double "
                f"weight in {target.name!r}. To count them once, forget that class and teach it "
                "again."
            )

    def _forget_classes(self, names: Sequence[str]) -> None:
        ids = {self._entry(name).id for name in names}
        if len(ids) == len(self.classes) and not self.entities.types:
            raise UserError("That would leave the model no class. Delete the model instead.")
        self.head.forget(ids)
        self.out_of_scope.follow_classes(dict.fromkeys(ids))
        self.classes = self.classes.without(names)
        self._type_rules = self._type_rules.without(*names)

    def _open_classes(self, members: Sequence[Record], others: Sequence[Record]) -> None:
        """Gives new classes their ids, and notes the rows' entity types."""
        unlisted = [record for record in members if record.label not in self.classes]
        if unlisted and self.classes.closed:
            origin, label = unlisted[0].origin, unlisted[0].label
            raise UserError(
                f"{origin}: the list of labels is closed, and has no {label!r}. "
                f"{self.classes.hint(label)} `cl-jax describe` adds a label."
            )
        taught_ids = {label for _, label in self.head.labelled}
        with_rows = {self.classes.by_id[label].name for label in taught_ids}
        self._type_rules = self._type_rules.after_teaching(members, others, with_rows)
        self._add_classes(sorted({record.label for record in unlisted}))

    def _add_classes(self, names: Collection[str]) -> None:
        if len(self.classes) + len(names) > limits.CLASSES:
            raise UserError(f"The model would have more than {limits.CLASSES:,} classes.")
        if names:
            notices.about_new_classes(self.classes, names)
            self.classes = self.classes.with_new(names, reuse_ids=self.head.can_reuse_ids)

    def _by_scope(self, records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
        """Gives the rows of classes, and the out-of-scope rows."""
        none_labels = {"", *self.out_of_scope.labels}
        members = [record for record in records if record.label not in none_labels]
        return members, [record for record in records if record.label in none_labels]

    def _sample_out_of_scope(self, records: Sequence[Record]) -> None:
        self.out_of_scope.yield_to(self.head.labelled)
        self._keep_texts(records)
        if wanted := self.out_of_scope.wanted_in_sample(records):
            rows = self._encoder.rows(self.head.as_read(wanted, self.classes))
            self.out_of_scope.extend_sample(self.head.sample_of(wanted, rows))

    def _sampled_token_states(self) -> dict[bytes, np.ndarray]:
        """Gives those of all sampled rows or, for a large model, of none."""
        sampled = {*self.head.sample.digest_list(), *self.out_of_scope.sample.digest_list()}
        known = {d: states for d, states in self._token_states.items() if d in sampled}
        new = {d: row for row in self._at_hand if (d := row.digest()) in sampled and d not in known}
        if len(known) + len(new) < len(sampled) or len(self.classes) > _MOST_LABELS_BY_TOKEN:
            return {}
        if not new:
            return known
        rows = self._encoder.rows(self.head.as_read(list(new.values()), self.classes))
        new_tokens = np.minimum(rows.lengths, self._encoder.model.window).sum()
        if sum(map(len, known.values())) + new_tokens > _MOST_TOKEN_STATES:
            return {}
        return known | dict(zip(new, self._encoder.prober.token_states(rows), strict=True))

    def _keep_texts(self, records: Sequence[Record]) -> None:
        self._at_hand += records
        if self.settings.keeps_rows:
            self._texts |= {row.digest(): KeptText(row.text, row.entities) for row in records}

    def _sampled_a_class(self) -> int:
        share = max(_LARGEST_SAMPLE // max(len(self.classes), 1), _SAMPLED)
        if self.settings.one_pass:
            return min(max(share // 5, _SAMPLED), _SAMPLED_FOR_KERNEL)
        if self._encoder.keeps_tokens or not (self.out_of_scope.rows or self.out_of_scope.labels):
            return _SAMPLED
        return min(share, _SAMPLED_FOR_GATES)

    def _entry(self, name: str) -> ClassEntry:
        if name in self.classes:
            return self.classes.by_name[name]
        if name in self.out_of_scope.labels:
            raise UserError(
                f"{name!r} is no class, but stands for none. `learn --none` adds another."
            )
        if name in self.entities.types:
            raise UserError(f"{name!r} is an entity type. `forget` it, and teach it anew.")
        raise UserError(f"The model has no class {name!r}. {self.classes.hint(name)}")

    def _taught_labels(self, records: Sequence[Record]) -> dict[bytes, set[str]]:
        """Gives, by digest, the labels that each of these rows is taught under."""
        wanted = {record.digest() for record in records}
        labels = collections.defaultdict(set)
        for digest, label in self.head.labelled:
            if digest in wanted:
                labels[digest].add(self.classes.by_id[label].name)
        return dict(labels)


def _label_by_label(records: Iterable[Record]) -> list[Record]:
    """Treats a row of several labels like a document's pair, which lacks its file's others."""
    split = []
    for record in records:
        if record.labels is None:
            split.append(record)
            continue
        for label in (*record.labels, ""):
            split.append(dataclasses.replace(record, label=label, annotated=True))
    return split
