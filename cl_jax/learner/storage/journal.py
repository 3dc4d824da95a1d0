"""Label Studio's annotations on the disk. Each has its text only until it is taught.

After that, the model's facts name it as their source, so taking it back needs no text.
"""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from cl_jax.learner.storage import upgrade
from cl_jax.learner.storage.database import Database
from cl_jax.learner.storage.facts import ANNOTATION

Task = dict[str, Any]
_TABLES = (
    """create table events (
        id integer primary key,  -- The annotation's.
        project integer,
        task integer,
        source text not null,  -- The name under which the model's facts know it.
        changed real not null,  -- When it was last changed or deleted.
        deleted integer not null,
        arrival integer not null,  -- Grows with every event.
        waiting integer not null,  -- Whether the model does not reflect it yet.
        content text,  -- The task's JSON, while it waits. Without one, the annotation says nothing.
        saving integer  -- The version that is being saved with it.
    )""",
    "create index by_arrival on events (arrival)",
    "create table deleted_tasks (task integer primary key, changed real not null)",
)
_NEXT_ARRIVAL = "(select coalesce(max(arrival), 0) + 1 from events)"


class Annotation(NamedTuple):
    """Times are in seconds, and None where Label Studio gave none."""

    id: int
    project: int | None
    task: int
    content: Task | None
    created: float | None = None
    changed: float | None = None


class Waiting(NamedTuple):
    id: int
    arrival: int
    source: str
    content: Task | None


class Journal(Database):
    name, format, tables = "label_studio.sqlite", 2, _TABLES

    def create(self, database: sqlite3.Connection, stored_format: int) -> None:
        old = upgrade.taken_from_journal(database) if stored_format else []
        super().create(database, stored_format)
        for number, task, content in old:
            _submit(database, Annotation(number, None, task, content))

    def submit(self, annotations: Iterable[Annotation]) -> int:
        """Leaves out those that are no newer than what is known. Returns how many were."""
        with self.transaction() as database:
            return sum(_submit(database, annotation) for annotation in annotations)

    def delete(self, annotations: Collection[int] = (), tasks: Collection[int] = ()) -> None:
        """It remembers them, so that an event that comes late cannot bring one back."""
        now = time.time()
        with self.transaction() as database:
            database.executemany(
                "insert or replace into deleted_tasks values (?, ?)", [(n, now) for n in tasks]
            )
            database.executemany(
                "insert or ignore into events values (?, null, null, '', ?, 1, 0, 0, null, null)",
                [(number, now) for number in annotations],
            )
            for column, numbers in (("id", annotations), ("task", tasks)):
                database.executemany(
                    f"""update events set deleted = 1, waiting = 1, content = null, saving = null,
                    changed = ?, arrival = {_NEXT_ARRIVAL} where {column} = ? and not deleted""",
                    [(now, number) for number in numbers],
                )

    def standing(self, project: int) -> set[int]:
        with self.transaction() as database:
            query = "select id from events where project = ? and not deleted"
            return {number for (number,) in database.execute(query, (project,))}

    def projects(self) -> list[int]:
        with self.transaction() as database:
            query = "select distinct project from events where project is not null"
            return [number for (number,) in database.execute(query)]

    def waiting(self) -> list[Waiting]:
        with self.transaction() as database:
            query = "select id, arrival, source, content from events where waiting order by arrival"
            return [
                Waiting(number, arrival, source, content and json.loads(content))
                for number, arrival, source, content in database.execute(query)
            ]

    def mark_saving(self, events: Iterable[Waiting], version: int) -> None:
        """Comes before a save, so that the next writer can tell whether a kill came after it."""
        with self.transaction() as database:
            statement = "update events set saving = ? where id = ? and arrival = ?"
            database.executemany(statement, [(version, item.id, item.arrival) for item in events])

    def settle_saved(self, last_version: int) -> None:
        """Drops the texts of what has been saved. Hold the model's write lock."""
        with self.transaction() as database:
            database.execute(
                "update events set waiting = 0, content = null where saving <= ?", (last_version,)
            )
            database.execute("update events set saving = null where saving is not null")

    def waiting_with(self, texts: Sequence[str]) -> list[Waiting]:
        """Lists the waiting annotations of these texts, or of documents that hold them."""
        wanted = {"".join(text.split()) for text in texts}

        def is_erased(content: Task) -> bool:
            own = "".join(str(content["data"]["text"]).split())
            return own in wanted or ("relations" in content and any(text in own for text in wanted))

        return [item for item in self.waiting() if item.content and is_erased(item.content)]

    def erase(self, erased: Sequence[Waiting]) -> None:
        with self.transaction() as database:
            statement = "update events set content = null where id = ? and arrival = ?"
            database.executemany(statement, [(item.id, item.arrival) for item in erased])


def _submit(database: sqlite3.Connection, annotation: Annotation) -> bool:
    number, project, task, content, created, changed = annotation
    query = "select source, changed, deleted from events where id = ?"
    source, known, is_deleted = database.execute(query, (number,)).fetchone() or ("", 0, False)
    query = "select max(changed) from deleted_tasks where task = ?"
    gone = max(database.execute(query, (task,)).fetchone()[0] or 0, known if is_deleted else 0)
    if changed and (changed <= known or (created or changed) <= gone):
        return False
    # Another installation of Label Studio may give an old number to a new annotation.
    if not source or (created and created > known):
        source = f"{ANNOTATION}{number} of {created or 0:.0f}"
    database.execute(
        f"insert or replace into events values (?, ?, ?, ?, ?, 0, {_NEXT_ARRIVAL}, 1, ?, null)",
        (number, project, task, source, changed or time.time(), content and json.dumps(content)),
    )
    return True
