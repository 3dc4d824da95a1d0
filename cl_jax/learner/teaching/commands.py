"""The commands that make a new version. `Learner` describes their arguments.

Each reads its file, edits a `Draft`, and has that updated, fitted and saved.
"""

import collections
import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence, Set

from cl_jax._util import process
from cl_jax.data import readers
from cl_jax.data.readers import Reading, Source, descriptions
from cl_jax.learner import inputs, kinds, prediction
from cl_jax.learner.folder import ModelFolder, outcome
from cl_jax.learner.kinds.kind import Choices, Lesson
from cl_jax.learner.loading import presets
from cl_jax.learner.results import HeldOut, Outcome, Read
from cl_jax.learner.storage.facts import LLM
from cl_jax.learner.storage.index import Change
from cl_jax.learner.storage.journal import Journal
from cl_jax.learner.storage.ledger import Ledger
from cl_jax.learner.storage.table import Table
from cl_jax.learner.storage.version import DEFAULT_METHOD, Version
from cl_jax.learner.teaching import notices
from cl_jax.learner.teaching.draft import Draft
from cl_jax.runtime import paths
from cl_jax.runtime.errors import UserError, plural, warn
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.record import Record

_NAMES_SHOWN = 10
_WEAKEST = 3


@contextlib.contextmanager
def writing(folder: ModelFolder, *, may_create: bool = False) -> Iterator[None]:
    process.require_unforked()
    with folder.writing(may_create=may_create):
        yield


@contextlib.contextmanager
def editing(folder: ModelFolder, version: Version, encoder: str | None = None) -> Iterator[Draft]:
    loaded = folder.encoder(version.settings, encoder)
    with loaded.lock:
        yield Draft(version, loaded)


def end(folder: ModelFolder, draft: Draft, change: Change, *, dry_run: bool = False) -> Outcome:
    result: Outcome
    if dry_run:
        version = draft.updated(dry_run=True)
        result = {
            "version": folder.store.index().current or 0,
            "changed": False,
            "would_change": draft.changed,
            "action": change.summary,
            "classes": len(version.classes),
            "rows": version.row_count(),
        }
    elif draft.changed or not folder.has_model():
        version = draft.finished()
        result = outcome(folder.save(version, change), changed=True)
        prediction.warn_of_scores(version)
        if held_out := _held_out(version):
            result["held_out"] = held_out
        if change.kind == "learn" and (advice := draft.kind.advice(draft.before, version)):
            result["advice"] = advice
    else:
        result = outcome(folder.store.find(), changed=False)
    before, after = draft.before.classes.by_name.keys(), draft.classes.by_name.keys()
    result["added_classes"], result["removed_classes"] = (
        sorted(after - before),
        sorted(before - after),
    )
    return result


def _held_out(version: Version) -> HeldOut | None:
    if not (expected := version.rule.expected):
        return None
    named = zip(expected.by_class, version.classes.names(), strict=True)
    weak = sorted((value, name) for value, name in named if value is not None)
    return HeldOut(
        measure=expected.measure,
        value=expected.overall,
        rows=version.rule.held_out_rows,
        weakest={name: value for value, name in weak[:_WEAKEST] if value < expected.overall},
    )


def learn(
    folder: ModelFolder,
    data: Source,
    choices: Choices,
    *,
    none_labels: Sequence[str],
    none_share: float | None,
    replace: bool,
    dry_run: bool,
    options: ReadOptions,
) -> Outcome:
    if none_share is not None and not 0 < none_share < 1:
        raise UserError(f"The share of none must be between 0 and 1, not {none_share}.")
    reading = Reading()
    with writing(folder, may_create=True):
        current = _current(folder, choices)
        options = dataclasses.replace(options, several_labels=choices.several_labels)
        records = list(inputs.labelled(data, options, current, reading))
        lesson = Lesson(records, reading.documents, corrects=replace)
        before = _to_teach(folder, current, choices, lesson)
        labels = {label for row in records for label in row.labels or [row.label]} - {""}
        with editing(folder, before) as draft:
            draft.stand_for_none(none_labels, none_share)
            notices.about_none_labels(labels, before, draft.settings.none_labels)
            if not replace:
                notices.about_rows(records, draft.table, draft.settings.none_labels)
            draft.settings = inputs.with_columns(draft.settings, reading.columns, options)
            draft.add(draft.statements(lesson), inputs.source_name(records, reading.documents))
            draft.settle()
            name = inputs.file_name(data)
            summary = f"learn {name}: {_what_was_learnt(before, draft.version(), replace)}"
            change = Change(kind="learn", summary=summary, file=name)
            result = end(folder, draft, change, dry_run=dry_run)
    classes = len(labels - set(draft.settings.none_labels))
    result["read"] = Read(
        format=reading.format, columns=reading.columns, rows=len(records), classes=classes
    )
    if reading.documents:
        result["read"]["documents"] = len(reading.documents)
    return result


def _current(folder: ModelFolder, choices: Choices) -> Version | None:
    folder.named_methods.add(choices.method)
    if not folder.has_model():
        folder.require_method(choices.method or DEFAULT_METHOD)
        return None
    version = folder.version()
    folder.require_method(version.settings.method["name"], choices.method)
    return version


def _to_teach(
    folder: ModelFolder, current: Version | None, choices: Choices, lesson: Lesson
) -> Version:
    """A model that has only a list of relations takes its kind from its first rows."""
    if current is None:
        return Version.blank(kinds.new_settings(choices, lesson, folder.encoder_name))
    stored = current.settings
    if stored.pairs and lesson.documents and not current.table:
        is_usual = stored.encoder.name == presets.DEFAULT_ENCODERS["relation"]
        encoder = folder.encoder_name or (None if is_usual else stored.encoder.name)
        again = dataclasses.replace(
            choices, method=stored.method["name"], keep_rows=stored.keeps_rows
        )
        if (settings := kinds.new_settings(again, lesson, encoder)).kind != stored.kind:
            current = Version.blank(settings).replace(classes=current.classes)
    kinds.of(current.settings).require(choices, current.settings)
    return current


def _what_was_learnt(before: Version, after: Version, replace: bool) -> str:
    parts = [f"rows {after.row_count() - before.row_count():+}"]
    parts.append(f"classes {len(after.classes) - len(before.classes):+}")
    if replace and (moved := _moved(before.table, after.table)):
        parts.append(f"rows moved {moved}")
    if types := len(after.table.entity_counts) - len(before.table.entity_counts):
        parts.append(f"entity types {types:+}")
    if none := after.none_count() - before.none_count():
        parts.append(f"none {none:+}")
    return ", ".join(parts)


def _moved(before: Table, after: Table) -> int:
    return sum(d in after and row.labels != after[d].labels for d, row in before.items())


def _verdicts(table: Table) -> dict[bytes, object]:
    return {digest: (row.verdict.has, row.verdict.checked) for digest, row in table.items()}


def describe(
    folder: ModelFolder,
    data: Source,
    choices: Choices,
    *,
    unlabelled: Source | None,
    closed: bool | None,
    dry_run: bool,
    options: ReadOptions,
) -> Outcome:
    listed = descriptions.read(data, options)
    with writing(folder, may_create=True):
        texts = [Record(text or name, None, name, None, "") for name, text in listed.items()]
        before = _to_teach(folder, _current(folder, choices), choices, Lesson(texts))
        with editing(folder, before) as draft:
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
            if unlabelled is not None and (fitted := _fit_to_texts(draft, unlabelled, options)):
                summary += f", {fitted} fitted to unlabelled rows"
            change = Change(kind="describe", summary=summary, file=name)
            return end(folder, draft, change, dry_run=dry_run)


def _fit_to_texts(draft: Draft, data: Source, options: ReadOptions) -> int:
    columns = ReadOptions(
        text_column=options.text_column,
        more_text=options.more_text,
        head_column=options.head_column,
        tail_column=options.tail_column,
    )
    records = inputs.unlabelled(data, columns, draft.before, pairs_of_documents=True)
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


def relabel(folder: ModelFolder, data: Source, *, dry_run: bool, options: ReadOptions) -> Outcome:
    with writing(folder):
        version, reading = folder.version(), Reading()
        records = list(inputs.labelled(data, options, version, reading))
        with editing(folder, version) as draft:
            lesson = Lesson(records, reading.documents, corrects=True)
            source = inputs.source_name(records, reading.documents)
            draft.add(draft.statements(lesson, only_taught=True), source)
            if _verdicts(draft.table) == _verdicts(version.table):  # It only agrees.
                draft.table = version.table
            draft.settle()
            name = inputs.file_name(data)
            summary = f"relabel {name}: rows moved {_moved(version.table, draft.table)}"
            change = Change(kind="relabel", summary=summary, file=name)
            return end(folder, draft, change, dry_run=dry_run)


def rename(folder: ModelFolder, old: str, new: str, *, dry_run: bool) -> Outcome:
    if old == new:
        raise UserError(f"The old and the new label are both {old!r}.")
    with writing(folder), editing(folder, folder.version()) as draft:
        if new in draft.classes:
            change = Change(kind="merge", summary=f"merge {old!r} into {new!r}")
        else:
            change = Change(kind="rename", summary=f"rename {old!r} to {new!r}")
        # No class may move to a name that another has yet to leave.
        branch = sorted(draft.classes.names(), key=len, reverse=len(new) > len(old))
        for name in [name for name in branch if paths.is_under(name, old)] or [old]:
            is_none = new in draft.settings.none_labels
            draft.rename(name, new if is_none else new + name.removeprefix(old))
        draft.settle()
        return end(folder, draft, change, dry_run=dry_run)


def forget_classes(folder: ModelFolder, names: Sequence[str], *, dry_run: bool) -> Outcome:
    with writing(folder), editing(folder, folder.version()) as draft:
        ledger = Ledger.existing(folder.store.folder)
        known = {*draft.table.sources, *(ledger.counts() if ledger else ())}
        llms = [name for name in names if name.startswith(LLM) and name in known]
        draft.retract(llms)
        draft.forget([name for name in names if name not in llms])
        draft.settle()
        change = Change(kind="forget", summary=f"forget {', '.join(map(repr, names))}")
        result = end(folder, draft, change, dry_run=dry_run)
        if ledger and not dry_run:
            ledger.erase(sources=llms)
        return result


def forget_rows(
    folder: ModelFolder, data: Source, *, dry_run: bool, options: ReadOptions
) -> Outcome:
    """A file that was taught takes back what it said. Any other has its rows erased."""
    with writing(folder):
        version = folder.version()
        records, source = inputs.taught_texts(data, options, version)
        journal, waiting = Journal.existing(folder.store.folder), []
        ledger, asked = Ledger.existing(folder.store.folder), set[bytes]()
        with editing(folder, version) as draft:
            draft.offer(records)
            if source and source in version.table.sources:
                draft.retract([source])
                notices.about_rows_that_stay(records, draft.table)
            else:
                # An annotation that is waiting to be taught would bring its row back.
                waiting = journal.waiting_with([r.text for r in records]) if journal else []
                asked = ledger.holding({r.digest() for r in records}) if ledger else set()
                taught = draft.erase(records) | asked
                if not (taught or waiting):
                    raise UserError(f"No row of {readers.describe(data)} is taught.")
                if others := [r for r in records if not r.annotated and r.digest() not in taught]:
                    warn(f"Rows that are not taught: {len(others):,}; see {others[0].origin}.")
            draft.settle()
            gone = [row for digest, row in version.table.items() if digest not in draft.table]
            sentences, name = sum(row.is_sentence for row in gone), inputs.file_name(data)
            summary = f"forget {name}: rows -{len(gone) - sentences}"
            summary += f", sentences -{sentences}" if sentences else ""
            change = Change(kind="forget", summary=summary, file=name)
            result = end(folder, draft, change, dry_run=dry_run)
        if journal and not dry_run:
            journal.erase(waiting)
        if ledger and not dry_run:
            ledger.erase(asked)
        return result


def migrate(
    folder: ModelFolder,
    data: Sequence[Source],
    encoder: str | os.PathLike[str],
    prefix: str | None,
    options: ReadOptions,
) -> Outcome:
    with writing(folder):
        old = folder.version()
        sources = (source for item in data for source in inputs.each_source(item))
        named = (inputs.taught_texts(item, options, old).records for item in sources)
        given = {record.digest(): record for records in named for record in records}
        records = old.table.by_digest(given)
        _require_all_rows(folder, old, records.keys())

        pairs = old.settings.pairs
        record = presets.choose(os.fspath(encoder), prefix, list(records.values()), pairs=pairs)
        old_prefix = old.settings.encoder.recipe.prefix
        if prefix is None and old_prefix and not record.recipe.prefix:
            warn(
                f"The prefix {old_prefix!r} is dropped. Give --prefix if the new encoder needs it."
            )
        renewed = kinds.of(old.settings).after_migration(old.settings)
        blank = Version.blank(
            dataclasses.replace(old.settings, encoder=record, kind_settings=renewed, updates=0)
        )
        blank = blank.replace(rule=blank.rule.replace(target=old.rule.target))
        with editing(folder, blank, os.fspath(encoder)) as draft:
            draft.at_hand = records
            draft.table = Table(
                {d: dataclasses.replace(r, arrays={}) for d, r in old.table.items()}
            )
            entries = (dataclasses.replace(entry, centre=None) for entry in old.classes.entries)
            draft.classes = old.classes.with_entries(entries)
            result = end(folder, draft, Change(kind="migrate", summary=f"migrate to {record.name}"))
        result["added_classes"] = []
        return result


def _require_all_rows(folder: ModelFolder, version: Version, at_hand: Set[bytes]) -> None:
    lacking = [row for digest, row in version.table.items() if digest not in at_hand]
    if not lacking:
        return
    missing = collections.Counter(repr(name) for row in lacking for name in row.labels)
    missing.update(
        "annotated sentences" if r.is_sentence else "no class" for r in lacking if not r.labels
    )
    counts = [f"{count:,} of {name}" for name, count in missing.most_common(_NAMES_SHOWN)]
    counts += ["and more"] * (len(missing) > _NAMES_SHOWN)
    changes = [entry.change for entry in folder.store.index().versions]
    files = dict.fromkeys(c.file for c in changes if c and c.kind == "learn" and c.file)
    raise UserError(
        f"migrate needs every taught row, and lacks {len(lacking):,}: {', '.join(counts)}. "
        "Name the files that hold them. The model was taught from "
        f"{', '.join(files) or 'the files that `cl-jax info` lists'}."
    )
