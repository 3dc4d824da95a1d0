"""Turning Label Studio's annotations into versions, in batches and in the background."""

import dataclasses
from collections.abc import Sequence

from cl_jax.data import readers
from cl_jax.data.readers import Reading
from cl_jax.learner import inputs
from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.kinds.kind import Lesson, Statement
from cl_jax.learner.serving.background import Background
from cl_jax.learner.storage import facts, upgrade
from cl_jax.learner.storage.index import Change
from cl_jax.learner.storage.journal import Journal, Task, Waiting
from cl_jax.learner.storage.store import Unavailable
from cl_jax.learner.teaching import commands
from cl_jax.learner.teaching.draft import Draft
from cl_jax.runtime.errors import UserError, plural
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.server.watcher import log


class Teacher(Background):
    """It teaches whatever the journal has waiting."""

    def __init__(self, folder: ModelFolder) -> None:
        super().__init__(self.teach_waiting, "annotations")
        self.journal = Journal(folder.store.folder)
        self._folder = folder
        self._refused: set[int] = set()

    def teach_waiting(self) -> None:
        """An annotation that is refused stays in the journal, and holds up no other."""
        # The journal is read under the lock, so that a row that is erased meanwhile stays so.
        with commands.writing(self._folder):
            waiting = [item for item in self.journal.waiting() if item.arrival not in self._refused]
            if waiting:
                self._teach(waiting)

    def _teach(self, batch: Sequence[Waiting]) -> None:
        try:
            self._save(batch)
        except Unavailable:
            raise
        except UserError as error:
            if len(batch) == 1:
                self._refuse(batch[0], error)
                return
            self._teach(batch[: len(batch) // 2])
            self._teach(batch[len(batch) // 2 :])

    def _save(self, batch: Sequence[Waiting]) -> None:
        folder = self._folder
        with commands.editing(folder, folder.version()) as draft:
            taught, said = [], {}
            for item in batch:
                try:
                    said[item.source] = _statements(item.content, draft)
                    taught.append(item)
                except UserError as error:
                    self._refuse(item, error)
            for item in taught:
                if item.content and (old := item.content.get(upgrade.TAUGHT_AS_A_FILE)):
                    earlier = _statements(old["task"], draft)
                    draft.table = upgrade.adopted(draft.version(), earlier, old, item.source)
                    if old["stands"]:
                        draft.at_hand |= {
                            s.digest: s.record for s in said.pop(item.source) if s.record
                        }
            draft.retract(said)
            for source, statements in said.items():
                draft.add(statements, source)
            draft.settle()
            _log_disputes(draft, [s for statements in said.values() for s in statements])
            last = folder.store.index().last_number
            self.journal.mark_saving(taught, last + draft.changed)
            try:
                summary = f"Label Studio: {plural(len(taught), 'annotation')}"
                commands.end(folder, draft, Change(kind="learn", summary=summary))
            finally:
                self.journal.settle_saved(folder.store.index().last_number)

    def _refuse(self, item: Waiting, error: UserError) -> None:
        if item.arrival not in self._refused:
            log(f"warning: annotation {item.id} is not taught. {error}")
        self._refused.add(item.arrival)


def _statements(task: Task | None, draft: Draft) -> list[Statement]:
    """An annotation speaks of all that its project offers, under the model's present names."""
    if not (task and task.get("annotations")):
        return []
    renamed, pairs = draft.classes.renamed, draft.settings.pairs
    options = inputs.read_options(ReadOptions(format="documents" if pairs else None), draft.before)
    reading = Reading()
    row = {"data": task["data"], "annotations": task["annotations"]}
    if not (pairs or options.several_labels or task["annotations"][0]["result"]):
        return []
    records = [
        dataclasses.replace(
            record,
            label=renamed.get(record.label, record.label),
            labels=record.labels and tuple(renamed.get(name, name) for name in record.labels),
        )
        for record in readers.read([row], options, labelled=True, reading=reading)
    ]
    options_offered = tuple(task.get("offered", ()))
    documents = [
        dataclasses.replace(
            item, checked_types=options_offered, lists_relations=task.get("relations") != []
        )
        for item in reading.documents
    ]
    labels = task.get("relations", ()) if pairs else options_offered
    offered = frozenset(renamed.get(name, name) for name in labels)
    return draft.statements(Lesson(records, documents, offered, corrects=True))


def _log_disputes(draft: Draft, statements: Sequence[Statement]) -> None:
    rows = (draft.table.get(statement.digest) for statement in statements)
    for sources in sorted({tuple(sorted(facts.disputed(row.facts))) for row in rows if row} - {()}):
        numbers = " and ".join(source.split()[1] for source in sources)
        log(f"warning: annotations {numbers} disagree. None of them counts until that is settled.")
