"""Turning an LLM's waiting answers into a version."""

from collections.abc import Sequence

from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.kinds.kind import Lesson
from cl_jax.learner.storage.index import Change
from cl_jax.learner.storage.ledger import Ledger
from cl_jax.learner.storage.version import Version
from cl_jax.learner.teaching import commands
from cl_jax.runtime.errors import plural
from cl_jax.runtime.records.record import Record

# A fit costs in step with the model, so a batch is at least this share of it.
_LEAST_BATCH = 0.05


def teach(folder: ModelFolder, ledger: Ledger, source: str, all_that_wait: bool) -> None:
    """After a kill between the save and the ledger's update, the same facts change nothing."""
    least = 0 if all_that_wait else _LEAST_BATCH * folder.store.find().rows
    if len(ledger.waiting(source)) <= least:
        return
    # They are read again under the lock, so that a row that is erased meanwhile stays so.
    with commands.writing(folder), commands.editing(folder, version := folder.version()) as draft:
        waiting, several = ledger.waiting(source), version.rule.gives_sets
        lessons: dict[frozenset[str], list[Record]] = {}
        for _, text, said in waiting:
            labels = tuple(present(said.labels, version))
            if labels or several:
                record = Record(text, None, "".join(labels[:1]), None, source, labels=labels)
                lessons.setdefault(frozenset(present(said.offered, version)), []).append(record)
        for offered, records in lessons.items():
            draft.add(draft.statements(Lesson(records, offered=offered)), source)
        draft.settle()
        if draft.changed:
            rows = plural(sum(map(len, lessons.values())), "model-labelled row")
            folder.save(draft.finished(), Change(kind="learn", summary=f"{source}: {rows}"))
        ledger.set_texts(source, [(None, digest) for digest, _, _ in waiting])


def present(labels: Sequence[str], version: Version) -> list[str]:
    """Follows classes that have been renamed since, and leaves out those that were forgotten."""
    renamed = (version.classes.renamed.get(label, label) for label in labels)
    return [label for label in renamed if label in version.classes]
