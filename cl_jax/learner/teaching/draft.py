"""The next version of a model, while it is being made. It edits the classes and the table."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from cl_jax.learner import kinds
from cl_jax.learner.fitting import centres
from cl_jax.learner.kinds.kind import Edit, Lesson, Statement
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.storage import facts
from cl_jax.learner.storage.classes import ClassEntry
from cl_jax.learner.storage.facts import Fact
from cl_jax.learner.storage.table import FEATURE, KeptText, Row, context_of, contexts_of
from cl_jax.learner.storage.version import Version
from cl_jax.learner.teaching import notices
from cl_jax.models.heads.whitening import FEWEST_ROWS_FOR_GAIN
from cl_jax.runtime import limits
from cl_jax.runtime.errors import UserError, quote, warn
from cl_jax.runtime.records.parsing import require_kind
from cl_jax.runtime.records.record import Record


class Draft:
    """Takes edits to a version, and gives the next. Hold the encoder's lock while you use it."""

    def __init__(self, version: Version, encoder: Encoder) -> None:
        self.before = version
        self.settings = version.settings
        self.classes = version.classes
        self.table = version.table
        self.kind = kinds.of(version.settings)
        self.at_hand: dict[bytes, Record] = {}
        self._encoder = encoder
        self._merged: dict[int, int] = {}

    @property
    def changed(self) -> bool:
        before = self.before.settings, self.before.classes, dict(self.before.table)
        return before != (self.settings, self.classes, dict(self.table))

    def version(self) -> Version:
        """Gives the classes and the table as they stand, with nothing read or fitted."""
        edited = {"settings": self.settings, "classes": self.classes, "table": self.table}
        return self.before.replace(**edited, type_rules=self.table.type_rules)

    def updated(self, *, dry_run: bool = False) -> Version:
        """Has the new rows read."""
        if not (self.classes or self.table.entity_counts):
            raise UserError(
                "That would leave the model no class, and nothing else. Delete the model instead."
                if self.before.classes or self.before.table
                else "A model needs at least one class, but these rows are all of none."
            )
        edit = Edit(self.before, self.version(), self.at_hand, self._merged, dry_run)
        version = self.kind.update(edit, self._encoder)
        settings = dataclasses.replace(version.settings, fewest_rows_for_gain=FEWEST_ROWS_FOR_GAIN)
        return version.replace(settings=settings)

    def finished(self) -> Version:
        """Also fits the rule."""
        version, target = self.updated(), self.before.rule.target
        rule = self.kind.fit(version, self._encoder)
        return version.replace(rule=rule.replace(target=target and target._replace(stale=True)))

    def statements(self, lesson: Lesson, *, only_taught: bool = False) -> list[Statement]:
        """Checks a lesson. With `only_taught`, a new row is refused, unless a document's."""
        require_kind(lesson.records, self.settings.pairs)
        for record in lesson.records:
            self._require_listed(record)
            if only_taught and not record.annotated and record.digest() not in self.table:
                raise UserError(
                    f"{record.origin}: {quote(record.text)} was never taught. `learn --replace` "
                    "takes new rows too."
                )
        return self.kind.facts(lesson, self.version())

    def add(self, statements: Iterable[Statement], source: str) -> None:
        rows: dict[bytes, Row] = {}
        for digest, fact, record, is_sentence in statements:
            row = rows.get(digest) or self.table.get(digest) or self.before.table.get(digest)
            earlier = row.facts if row and (digest in rows or digest in self.table) else ()
            row = row or Row((), is_sentence=is_sentence)
            if record:
                self.at_hand[digest] = record
                row = self._described(row, record)
            added = facts.with_fact(earlier, fact._replace(source=source))
            rows[digest] = dataclasses.replace(row, facts=added)
        self.table = self.table.with_rows(rows)

    def retract(self, sources: Collection[str]) -> None:
        """Takes back all that these sources have said."""
        self.table = self.table.with_facts(
            lambda row: facts.compact(fact for fact in row.facts if fact.source not in sources)
        )

    def offer(self, records: Iterable[Record]) -> None:
        """Takes the texts of rows that may be about to leave, in case the method needs them."""
        self.at_hand |= {r.digest(): r for r in records if bool(r.entities) == self.settings.pairs}

    def erase(self, records: Sequence[Record]) -> set[bytes]:
        """Removes rows with all their facts, and says which of the records' digests were taught.

        A bare sentence stands for all its pairs. So does any pair, if the sentence is a row too.
        """
        by_context = collections.defaultdict(list)
        for digest, row in self.table.items():
            if row.gap or row.is_sentence:
                by_context[row.context].append(digest)

        def rows_of(record: Record) -> set[bytes]:
            itself = {digest for digest in [record.digest()] if digest in self.table}
            # A context ignores spacing, which differs between a text and its tokens.
            of_sentence = {d for part in contexts_of(record.text) for d in by_context[part]}
            if (sentence := dataclasses.replace(record, entities=None).digest()) in self.table:
                of_sentence.add(sentence)
            if not record.entities or any(self.table[d].is_sentence for d in of_sentence):
                return of_sentence | itself
            return itself

        gone = {record.digest(): rows_of(record) for record in records}
        self.table = self.table.with_rows(dict.fromkeys(set().union(*gone.values()), Row(())))
        return {digest for digest, rows in gone.items() if rows}

    def settle(self) -> None:
        """Makes the classes those that have rows or are described. Call it after editing facts."""
        self._add_classes(sorted(self.table.members.keys() - self.classes.by_name.keys()))
        notices.look_alikes(
            self.before.table.entity_counts, self.table.entity_counts, "entity types"
        )
        may_stay = self.kind.answers_from_names(self._encoder)
        for name, entry in self.classes.by_name.items():
            if name not in self.table.members and not (entry.described and may_stay):
                warn(f"{name!r} has no rows left, and is no longer a class.")
                self.classes = self.classes.without([name])

    def stand_for_none(self, labels: Collection[str], share: float | None) -> None:
        if (labels or share) and not self.kind.takes_none:
            raise UserError(
                "In this model, a row of none has an empty list of labels: omit --none."
            )
        none_labels = tuple(sorted({*self.settings.none_labels, *labels}))
        self.settings = dataclasses.replace(
            self.settings, none_labels=none_labels, none_share=share or self.settings.none_share
        )
        for name in sorted(self.classes.by_name.keys() & none_labels):
            warn(f"{name!r} was a class. Its rows now stand for none of the classes.")
            self.rename(name, name)

    def describe(self, descriptions: Mapping[str, str | None]) -> None:
        """Lists classes, which need no rows. A description of None leaves any that there is."""
        if misused := descriptions.keys() & self.settings.none_labels:
            raise UserError(f"{min(misused)!r} is no class, but stands for none.")
        new = sorted(descriptions.keys() - self.classes.by_name.keys())
        if new and not self.kind.answers_from_names(self._encoder):
            raise UserError(
                f"The method {self.settings.method['name']} cannot answer from a name alone. "
                f"Teach {new[0]!r} some rows first."
            )
        self._add_classes(new)

        def described(entry: ClassEntry) -> ClassEntry:
            description = descriptions[entry.name] or entry.description
            centre = entry.centre if description == entry.description else None
            return dataclasses.replace(
                entry, description=description, described=True, centre=centre
            )

        entries = (self.classes.by_name[name] for name in descriptions)
        self.classes = self.classes.with_entries(map(described, entries))

    def fit_to_unlabelled(self, records: Sequence[Record]) -> int:
        """Moves the classes without rows toward these texts. Returns how many there are."""
        entries = list(self.classes.by_name.values())
        is_rowless = np.array([entry.name not in self.table.members for entry in entries])
        if not is_rowless.any():
            return 0
        reader = self.kind.pipeline(self.updated(dry_run=True), self._encoder)
        names = reader.encode(self._encoder.names(entries))[:, : self._encoder.width]
        means = names.copy()
        for place, entry in enumerate(entries):
            if digests := self.table.having(FEATURE, self.table.members.get(entry.name, ())):
                means[place] = self.table.stacked(FEATURE, digests, names.shape[1]).mean(axis=0)
        texts = reader.features(records)[:, : self._encoder.width]
        fitted = centres.class_centres(texts, names, means, is_rowless)
        self.classes = self.classes.with_entries(
            dataclasses.replace(entries[place], centre=tuple(fitted[place].round(6).tolist()))
            for place in np.flatnonzero(is_rowless)
        )
        return int(is_rowless.sum())

    def rename(self, old: str, new: str) -> None:
        """Renames a class, or merges it into `new` if that is a class or stands for none."""
        source = self._entry(old)
        if new in self.settings.none_labels:
            others = frozenset(self.classes.by_name) - {old}
            outside = functools.partial(Fact._replace, checked=others, out_of_scope=True)
            self.table = self.table.with_facts(
                lambda row: (outside(fact) if old in fact.has else fact for fact in row.facts)
            )
            self.forget([], classes=[old])
            return
        self._follow({old: new}, of_sentences=False)
        if new in self.classes:
            self._merged[source.id] = self.classes.by_name[new].id
            self.classes = self.classes.with_merged(old, new)
        else:
            self.classes = self.classes.with_renamed(old, new)
            notices.look_alikes(set(self.classes.names()) - {new}, [new])

    def forget(self, names: Collection[str], classes: Collection[str] = ()) -> None:
        """Takes classes and entity types. One label that stands for none stands for them all."""
        types = (self.table.entity_counts.keys() & set(names)) - self.classes.by_name.keys()
        of_none = set(self.settings.none_labels).intersection(names)
        classes = [*classes, *(self._entry(n).name for n in names if n not in types | of_none)]
        self.classes = self.classes.without(classes)
        self._follow(dict.fromkeys(classes), of_sentences=False)
        self._follow(dict.fromkeys(types), of_sentences=True)
        self.table = self.table.where(lambda row: row.labels or types.isdisjoint(row.types))
        if of_none:
            self.settings = dataclasses.replace(self.settings, none_labels=())
            self.table = self.table.with_facts(lambda row: facts.compact(map(_in_scope, row.facts)))

    def _follow(self, names: Mapping[str, str | None], *, of_sentences: bool) -> None:
        def edited(row: Row) -> Iterable[Fact]:
            if row.is_sentence != of_sentences:
                return row.facts
            return facts.compact(fact.renamed(names) for fact in row.facts)

        self.table = self.table.with_facts(edited)

    def _described(self, row: Row, record: Record) -> Row:
        text = row.text or KeptText(record.text, record.entities)
        kept = text if self.settings.keeps_rows else None
        if row.facts and row.arrays:  # An old format's context stays, or the row would seem new.
            return dataclasses.replace(row, text=kept)
        gap = float(np.float32(record.gap()))
        context = context_of(record.as_written or record.text)
        return dataclasses.replace(row, context=context, gap=gap, text=kept)

    def _require_listed(self, record: Record) -> None:
        if not self.classes.closed:
            return
        for label in filter(None, record.labels or [record.label]):
            if label not in self.classes and label not in self.settings.none_labels:
                raise UserError(
                    f"{record.origin}: the list of labels is closed, and has no {label!r}. "
                    f"{self.classes.hint(label)} `cl-jax describe` adds a label."
                )

    def _add_classes(self, names: Collection[str]) -> None:
        if len(self.classes) + len(names) > limits.CLASSES:
            raise UserError(f"The model would have more than {limits.CLASSES:,} classes.")
        if names:
            notices.about_new_classes(self.classes, names)
            reserved = self.kind.reserved_ids(self.before, self._encoder)
            self.classes = self.classes.with_new(names, reserved)

    def _entry(self, name: str) -> ClassEntry:
        if name in self.classes:
            return self.classes.by_name[name]
        if name in self.settings.none_labels:
            raise UserError(
                f"{name!r} is no class, but stands for none. `learn --none` adds another."
            )
        if name in self.table.entity_counts:
            raise UserError(f"{name!r} is an entity type. `forget` it, and teach it anew.")
        raise UserError(f"The model has no class {name!r}. {self.classes.hint(name)}")


def _in_scope(fact: Fact) -> Fact:
    return fact._replace(out_of_scope=False, checked=frozenset()) if fact.out_of_scope else fact
