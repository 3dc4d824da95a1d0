"""The commands that make a new version. `Learner` describes their arguments."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cl_jax._util import process
from cl_jax.data import readers
from cl_jax.data.readers import Reading, Record, Source, descriptions
from cl_jax.learner import inputs, prediction
from cl_jax.learner.folder import ModelFolder, outcome
from cl_jax.learner.inputs import Options
from cl_jax.learner.loading import presets
from cl_jax.learner.results import Outcome, Read
from cl_jax.learner.teaching import new_model, notices
from cl_jax.learner.teaching.draft import Draft
from cl_jax.learner.teaching.entities import texts_of
from cl_jax.runtime.errors import UserError, plural, warn
from cl_jax.runtime.records.documents import Document
from cl_jax.storage.index import Change
from cl_jax.storage.version import Kind, TaughtRows, Version


@dataclasses.dataclass(frozen=True, kw_only=True)
class FixedChoices:
    """What a user may ask of a new model. An existing one must have it already."""

    method: str | None
    settings: Mapping[str, Any]
    keep_rows: bool
    prefix: str | None
    email: bool
    several_labels: bool

    def blank(
        self,
        folder: ModelFolder,
        records: Sequence[Record],
        kind: Kind | None,
        documents: Sequence[Document] = (),
    ) -> Version:
        if documents:
            kind = "relation"
            records = [Record(item.text, None, "", None, item.origin) for item in documents]
        method = self.method or folder.method or new_model.DEFAULT_METHOD
        folder.require_method(method)
        settings = new_model.settings_for(
            records,
            encoder=folder.encoder_name,
            prefix=self.prefix,
            method=method,
            method_settings=self.settings,
            kind=kind,
            email=self.email,
            several_labels=self.several_labels,
            of_documents=bool(documents),
        )
        return Version(dataclasses.replace(settings, keeps_rows=self.keep_rows))

    def current(self, folder: ModelFolder) -> Version | None:
        """Gives the current version, if there is a model."""
        folder.named_methods.add(self.method)
        if not folder.has_model():
            return None
        version = folder.version()
        stored = version.settings
        folder.require_method(stored.method["name"], self.method)
        new_model.require_settings(stored.method, self.settings)
        for flag, is_asked, is_stored in (
            ("--keep-rows", self.keep_rows, stored.keeps_rows),
            ("--email", self.email, stored.email),
            ("--several-labels", self.several_labels, stored.several_labels),
        ):
            if is_asked and not is_stored:
                raise UserError(f"The model was started without {flag}. Start a new one.")
        prefix = stored.encoder.recipe.prefix
        if self.prefix not in (None, prefix):
            raise UserError(f"The model's prefix is {prefix!r}. `cl-jax migrate` can change it.")
        return version


class _Edit:
    """A draft of the next version, and how to end it."""

    def __init__(self, folder: ModelFolder, before: Version, draft: Draft) -> None:
        self.draft = draft
        self._folder = folder
        self._classes_before = before.classes.names()

    def end(self, change: Change, *, changed: bool = True, dry_run: bool = False) -> Outcome:
        store = self._folder.store
        classes = self.draft.classes
        result: Outcome
        if dry_run:
            result = {
                "version": store.index().current or 0,
                "changed": False,
                "would_change": changed,
                "action": change.summary,
                "classes": len(classes),
                "rows": self.draft.row_count(),
            }
        elif changed:
            version = self.draft.finished()
            result = outcome(self._folder.save(version, change), changed=True)
            prediction.warn_of_scores(version)
        else:
            result = outcome(store.find(), changed=False)
        result["added_classes"] = sorted(classes.by_name.keys() - self._classes_before)
        result["removed_classes"] = [name for name in self._classes_before if name not in classes]
        return result


@contextlib.contextmanager
def _editing(folder: ModelFolder, version: Version, encoder: str | None = None) -> Iterator[_Edit]:
    loaded = folder.encoder(version.settings, encoder)
    with loaded.teaching() as reader:
        edit = _Edit(folder, version, Draft(version, loaded, reader))
        version.state.clear()  # The draft has its own copy, which is as large as the model.
        yield edit


@contextlib.contextmanager
def _writing(folder: ModelFolder, *, may_create: bool = False) -> Iterator[None]:
    process.require_unforked()
    with folder.writing(may_create=may_create):
        yield


def learn(
    folder: ModelFolder,
    data: Source,
    choices: FixedChoices,
    *,
    none_labels: Sequence[str],
    none_share: float | None,
    replace: bool,
    dry_run: bool,
    options: Options,
) -> Outcome:
    if none_share is not None and not 0 < none_share < 1:
        raise UserError(f"The share of none must be between 0 and 1, not {none_share}.")
    reading = Reading()
    with _writing(folder, may_create=True):
        before = choices.current(folder)
        options = {**options, "several_labels": choices.several_labels}
        records = list(inputs.labelled(data, options, before, reading))
        before = before or choices.blank(folder, records, None, reading.documents)
        if before.settings.several_labels and (none_labels or none_share):
            raise UserError("With --several-labels, a row of none has an empty list: omit --none.")
        if not before.settings.email:
            inputs.warn_if_mail(records)
        labels = {label for row in records for label in row.labels or [row.label]} - {""}
        with _editing(folder, before) as edit:
            draft = edit.draft
            out_of_scope = draft.out_of_scope
            out_of_scope.labels = tuple(sorted({*out_of_scope.labels, *none_labels}))
            out_of_scope.share = none_share or out_of_scope.share
            notices.about_none_labels(labels, before, out_of_scope.labels)
            _remember_text_columns(draft, reading)
            added, moved = _teach(draft, records, reading.documents, replace=replace)

            name = inputs.file_name(data)
            several_labels = before.settings.several_labels
            new_rows = draft.row_count() - before.row_count() if several_labels else added
            new_classes = len(draft.classes) - len(before.classes)
            summary = f"learn {name}: rows +{new_rows}, classes {new_classes:+}"
            if moved:
                summary += f", rows moved {moved}"
            if new_types := len(draft.entities.types) - len(before.entities.counts()):
                summary += f", entity types {new_types:+}"
            old = before.out_of_scope
            if out_of_scope.rows != old.rows and not several_labels:
                summary += f", none {len(out_of_scope.rows) - len(old.rows):+}"
            # Entity types alone are no change, or a file taught in format 1 would seem new again.
            same_none = (out_of_scope.labels, out_of_scope.share) == (old.labels, old.share)
            changed = bool(added or moved) or not same_none or out_of_scope.rows != old.rows
            changed |= draft.entities.changed
            change = Change(kind="learn", summary=summary, file=name)
            result = edit.end(change, changed=changed, dry_run=dry_run)
    result["read"] = Read(
        format=reading.format,
        columns=reading.columns,
        rows=len(records),
        classes=len(labels - set(out_of_scope.labels)),
    )
    if reading.documents:
        result["read"]["documents"] = len(reading.documents)
    return result


def _remember_text_columns(draft: Draft, reading: Reading) -> None:
    names = tuple(name for role, name in reading.columns.items() if role.startswith("text"))
    if len(names) > 1:
        draft.settings = dataclasses.replace(draft.settings, text_columns=names)


def _teach(
    draft: Draft, records: Sequence[Record], documents: Sequence[Document], *, replace: bool
) -> tuple[int, int]:
    """Returns how many rows were added to classes, and how many were moved."""
    only_entities = draft.teaches_only_entities(documents)
    draft.learn_entities(documents, replace=replace)
    if only_entities or not records:
        return 0, 0
    if not replace:
        return draft.learn(records), 0
    used = tuple(sorted(draft.labels_checked_by(records)))
    records = [dataclasses.replace(record, checked=record.checked + used) for record in records]
    is_taught = draft.is_taught(records)
    new = [record for record, taught in zip(records, is_taught, strict=True) if not taught]
    old = list(itertools.compress(records, is_taught))
    added = draft.learn(new) if new else 0
    return added, draft.move(old) if old else 0


def synchronize(
    folder: ModelFolder,
    wanted: Sequence[Record],
    unwanted: Sequence[Record],
    documents: tuple[Sequence[Document], Sequence[Document]],
    summary: str,
) -> Outcome:
    """Forgets some rows, and teaches others in place of what they were, as one version.

    `documents` has the wanted ones and then the unwanted, for the entity finder.
    """
    wanted_documents, unwanted_documents = documents
    with _writing(folder):
        before = folder.version()
        with _editing(folder, before) as edit:
            edit.draft.forget_rows(unwanted)
            edit.draft.entities.unlearn(unwanted_documents)
            _teach(edit.draft, wanted, wanted_documents, replace=True)
            rows_now = edit.draft.head.labelled, edit.draft.out_of_scope.rows
            changed = rows_now != (before.taught.labelled, before.out_of_scope.rows)
            changed |= edit.draft.entities.changed
            return edit.end(Change(kind="learn", summary=summary), changed=changed)


def describe(
    folder: ModelFolder,
    data: Source,
    choices: FixedChoices,
    *,
    relations: bool,
    unlabelled: Source | None,
    closed: bool | None,
    dry_run: bool,
    options: Options,
) -> Outcome:
    listed = descriptions.read(data, readers.ReadOptions.of(options))
    with _writing(folder, may_create=True):
        before = choices.current(folder)
        if before is None:
            texts = [Record(text or name, None, name, None, "") for name, text in listed.items()]
            before = choices.blank(folder, texts, "relation" if relations else "text")
        elif relations and not before.settings.pairs:
            raise UserError("The model reads plain texts. Start a new one for relations.")
        with _editing(folder, before) as edit:
            draft = edit.draft
            draft.describe(listed)
            if closed is not None:
                draft.classes = dataclasses.replace(draft.classes, closed=closed)
            if closed and (unlisted := sorted(draft.classes.by_name.keys() - listed.keys())):
                warn(
                    f"The file does not list {', '.join(map(repr, unlisted))}. A class that the "
                    "model has stays on the list until you `forget` it."
                )
            name = inputs.file_name(data)
            summary = f"describe {name}: classes {len(draft.classes) - len(before.classes):+}"
            fitted = 0 if unlabelled is None else _fit_to_texts(draft, unlabelled, options, before)
            if fitted:
                summary += f", {fitted} fitted to unlabelled rows"
            changed = bool(fitted) or draft.classes != before.classes
            change = Change(kind="describe", summary=summary, file=name)
            return edit.end(change, changed=changed, dry_run=dry_run)


def _fit_to_texts(draft: Draft, data: Source, options: Options, version: Version) -> int:
    text_options = {key: options.get(key) for key in ("text_column", "head_column", "tail_column")}
    records = inputs.unlabelled(data, text_options, version, pairs_of_documents=True)
    distinct = {record.digest(): record for record in records if record.text}
    if len(distinct) < 2 * len(draft.classes):
        raise UserError(
            f"{readers.describe(data)} has {plural(len(distinct), 'text')}, too few to fit "
            f"{plural(len(draft.classes), 'class', 'classes')} to. Give at least two a class, and "
            "better twenty."
        )
    fitted = draft.fit_to_unlabelled([distinct[digest] for digest in sorted(distinct)])
    if not fitted:
        warn("Every class has rows, so the unlabelled ones are not used.")
    return fitted


def relabel(folder: ModelFolder, data: Source, *, dry_run: bool, options: Options) -> Outcome:
    with _writing(folder):
        version = folder.version()
        reading = Reading()
        records = list(inputs.labelled(data, options, version, reading))
        with _editing(folder, version) as edit:
            only_entities = edit.draft.teaches_only_entities(reading.documents)
            edit.draft.learn_entities(reading.documents, replace=True)
            moved = 0 if only_entities else edit.draft.move(records)
            name = inputs.file_name(data)
            change = Change(
                kind="relabel", summary=f"relabel {name}: rows moved {moved}", file=name
            )
            changed = bool(moved) or edit.draft.entities.changed
            return edit.end(change, changed=changed, dry_run=dry_run)


def rename(folder: ModelFolder, old: str, new: str, *, dry_run: bool) -> Outcome:
    if old == new:
        raise UserError(f"The old and the new label are both {old!r}.")
    with _writing(folder), _editing(folder, folder.version()) as edit:
        if new in edit.draft.classes:
            change = Change(kind="merge", summary=f"merge {old!r} into {new!r}")
        else:
            change = Change(kind="rename", summary=f"rename {old!r} to {new!r}")
        edit.draft.rename(old, new)
        return edit.end(change, dry_run=dry_run)


def forget_classes(folder: ModelFolder, names: Sequence[str], *, dry_run: bool) -> Outcome:
    with _writing(folder), _editing(folder, folder.version()) as edit:
        edit.draft.forget(names)
        summary = f"forget {', '.join(map(repr, names))}"
        return edit.end(Change(kind="forget", summary=summary), dry_run=dry_run)


def forget_rows(folder: ModelFolder, data: Source, *, dry_run: bool, options: Options) -> Outcome:
    with _writing(folder):
        version = folder.version()
        reading = Reading()
        records = [row for row in inputs.taught_texts(data, options, version, reading) if row.text]
        with _editing(folder, version) as edit:
            is_taught = edit.draft.is_taught(records)
            sentences = edit.draft.forget_sentences(records, reading.documents)
            if not (any(is_taught) or sentences):
                raise UserError(f"No row of {readers.describe(data)} is taught.")
            if not (all(is_taught) or reading.documents):
                first = records[is_taught.index(False)].origin
                warn(f"Rows that are not taught: {is_taught.count(False):,}; see {first}.")
            removed = edit.draft.forget_rows(records)
            name = inputs.file_name(data)
            summary = f"forget {name}: rows -{removed}"
            if sentences:
                summary += f", sentences -{sentences}"
            change = Change(kind="forget", summary=summary, file=name)
            return edit.end(change, dry_run=dry_run)


def migrate(
    folder: ModelFolder,
    data: Sequence[Source],
    encoder: str | os.PathLike[str],
    prefix: str | None,
    options: Options,
) -> Outcome:
    with _writing(folder):
        old = folder.version()
        sources = (source for item in data for source in inputs.each_source(item))
        reading = Reading()
        given = (
            row for item in sources for row in inputs.taught_texts(item, options, old, reading)
        )
        changes = [entry.change for entry in folder.store.index().versions]
        files = [change.file for change in changes if change and change.kind == "learn"]
        members, others = new_model.all_taught_rows(
            old, given, [*filter(None, dict.fromkeys(files))]
        )

        record = presets.choose(os.fspath(encoder), prefix, old.settings.kind, members)
        old_prefix = old.settings.encoder.recipe.prefix
        if prefix is None and old_prefix and not record.recipe.prefix:
            warn(
                f"The prefix {old_prefix!r} is dropped. Give --prefix if the new encoder needs it."
            )
        if record == old.settings.encoder:
            return outcome(folder.store.find(), changed=False)
        blank = dataclasses.replace(
            old,
            settings=dataclasses.replace(old.settings, encoder=record, updates=0),
            state={},
            taught=TaughtRows(texts=old.taught.texts),
            out_of_scope=dataclasses.replace(old.out_of_scope, sample=None),
        )
        with _editing(folder, blank, os.fspath(encoder)) as edit:
            edit.draft.entities.read_again(texts_of(reading.documents))
            edit.draft.learn_again(members, others)
            return edit.end(Change(kind="migrate", summary=f"migrate to {record.name}"))
