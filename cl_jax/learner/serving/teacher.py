"""Turning Label Studio's annotations into versions, in batches and in the background.

Teaching a batch twice changes nothing. So after a kill, all that the journal has not settled is
simply taught again.
"""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Iterable, Sequence
from typing import Self

from cl_jax.data import readers
from cl_jax.data.readers import Reading, Record
from cl_jax.learner import inputs
from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.serving.journal import Journal, Pending, Task
from cl_jax.learner.teaching import commands
from cl_jax.runtime.errors import UserError, plural
from cl_jax.runtime.server.watcher import log
from cl_jax.storage.store import Unavailable
from cl_jax.storage.version import Version

JOURNAL = "label_studio.sqlite"
_GATHERING_SECONDS = 1.0
_RETRY_SECONDS = 5.0


class Teacher:
    """Inside `with`, a thread teaches whatever the journal has pending."""

    def __init__(self, folder: ModelFolder) -> None:
        self.journal = Journal(folder.store.folder / JOURNAL)
        self._folder = folder
        self._refused: list[Pending] = []
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self.wake()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self.wake()
        self._thread.join()

    def wake(self) -> None:
        self._woken.set()

    def _run(self) -> None:
        while self._woken.wait() and not self._stopped.wait(_GATHERING_SECONDS):
            self._woken.clear()
            try:
                self._teach([item for item in self.journal.pending() if item not in self._refused])
            except Exception as error:  # Such as a second writer or a full disk.
                log(f"warning: annotations are waiting to be taught. {error}")
                self._stopped.wait(_RETRY_SECONDS)
                self.wake()

    def _teach(self, batch: Sequence[Pending]) -> None:
        """An annotation that is refused stays in the journal, and holds up no other."""
        try:
            if batch:
                self._apply(batch)
        except Unavailable:
            raise
        except UserError as error:
            if len(batch) == 1:
                log(f"warning: annotation {batch[0].id} is not taught. {error}")
                self._refused.append(batch[0])
                return
            self._teach(batch[: len(batch) // 2])
            self._teach(batch[len(batch) // 2 :])

    def _apply(self, batch: Sequence[Pending]) -> None:
        version = self._folder.version()
        tasks = [task for item in batch for task in (item.wanted, item.taught) if task]
        standing = {repr(task["data"]): self.journal.latest(task) for task in tasks}
        now = Reading()
        wanted = _records(filter(None, standing.values()), version, now)
        then = Reading()
        before = []
        for task in filter(None, (item.taught for item in batch)):
            with contextlib.suppress(UserError):
                before += _records([task], version, then)
        earlier = self.journal.earlier_labels(_labels_now(version, wanted + before))

        # A row that no annotation holds goes back to the label that it had before, or else out.
        held = {record.digest() for record in wanted}
        released = {record.digest(): record for record in before if record.digest() not in held}
        restored = [
            row
            for digest, record in released.items()
            for row in _under_labels(record, earlier[digest], version)
        ]
        dropped = [record for digest, record in released.items() if not earlier[digest]]
        wanted_links = {(record.digest(), record.label) for record in wanted}
        unlinked = [
            r
            for r in before
            if r.annotated and r.label and (r.digest(), r.label) not in wanted_links
        ]
        summary = f"Label Studio: {plural(len(batch), 'annotation')}"
        documents = now.documents, then.documents
        commands.synchronize(
            self._folder, wanted + restored, dropped + unlinked, documents, summary
        )
        self.journal.settle(batch, list(released))


def _under_labels(record: Record, labels: Sequence[str], version: Version) -> list[Record]:
    labels = [version.classes.renamed.get(label, label) for label in labels]
    if record.labels is not None and labels:
        return [dataclasses.replace(record, labels=tuple(labels))]
    kept = labels if record.annotated else labels[:1]
    return [dataclasses.replace(record, label=label) for label in kept]


def _records(tasks: Iterable[Task], version: Version, reading: Reading) -> list[Record]:
    options = inputs.read_options(
        {"format": "documents"} if version.settings.pairs else {}, version
    )
    records: list[Record] = []
    for task in tasks:
        offered = tuple(task.get("offered", ()))  # Labels, or else entity types.
        of_task = Reading()
        for record in readers.read([task], options, labelled=True, reading=of_task):
            records.append(
                record if record.entities else dataclasses.replace(record, checked=offered)
            )
        reading.documents += [
            dataclasses.replace(document, checked_types=offered) for document in of_task.documents
        ]
    return records


def _labels_now(version: Version, records: Sequence[Record]) -> dict[bytes, list[str]]:
    labels = collections.defaultdict(list)
    for digest, label in version.taught.labelled:
        labels[digest].append(version.classes.by_id[label].name)
    for digest, row in version.out_of_scope.rows.items():
        if row.general:
            labels[digest] += version.out_of_scope.labels[:1]
    return {record.digest(): sorted(labels[record.digest()]) for record in records}
