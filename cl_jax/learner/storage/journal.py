"""Label Studio's annotations on the disk. Each has its text only until it is taught.

After that, the model's facts name it as their source, so taking it back needs no text.
"""

import contextlib
import json
import sqlite3
import time
import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from cl_jax.learner.storage import upgrade
from cl_jax.learner.storage.database import Database
from cl_jax.learner.storage.facts import ANNOTATION

Task = dict[str, Any]
_TABLES = (
    """create table events (
        since integer not null,  -- When its project was made, which tells installations apart.
        id integer not null,  -- The annotation's.
        project integer,
        task integer,
        source text not null,  -- The name under which the model's facts know it.
        changed real not null,  -- When it was last changed or deleted.
        deleted integer not null,
        arrival integer not null,  -- Grows with every event.
        waiting integer not null,  -- Whether the model does not reflect it yet.
        content text,  -- The task's JSON, while it waits. Without one, the annotation says nothing.
        saving integer,  -- The version that is being saved with it.
        checksum integer,  -- Of its answer, which a bulk change alters without a new time.
        primary key (since, id)
    )""",
    "create index by_arrival on events (arrival)",
    """create table deleted_tasks (
        since integer not null, task integer, changed real not null, primary key (since, task)
    )""",
)
_NEXT_ARRIVAL = "(select coalesce(max(arrival), 0) + 1 from events)"


class Annotation(NamedTuple):
    """Times are in seconds, and None where Label Studio gave none.

    Attributes:
      since: when its project was made, or 0 if that is not known.
    """

    id: int
    project: int | None
    task: int
    content: Task | None
    created: float | None = None
    changed: float | None = None
    since: int = 0


class Waiting(NamedTuple):
    id: int
    arrival: int
    source: str
    content: Task | None


class Journal(Database):
    name, format, tables = "label_studio.sqlite", 3, _TABLES

    def create(self, database: sqlite3.Connection, stored_format: int) -> None:
        old = upgrade.taken_from_journal(database) if stored_format == 1 else []
        with upgrade.keeping_journal(database) if stored_format == 2 else contextlib.nullcontext():
            super().create(database, stored_format)
        for number, task, content in old:
            _submit(database, Annotation(number, None, task, content))

    def submit(self, annotations: Iterable[Annotation]) -> int:
        """Leaves out those that are no newer than what is known. Returns how many were."""
        with self.transaction() as database:
            return sum(_submit(database, annotation) for annotation in annotations)

    def delete(
        self, since: int, annotations: Collection[int] = (), tasks: Collection[int] = ()
    ) -> None:
        """It remembers them, so that an event that comes late cannot bring one back."""
        now = time.time()
        with self.transaction() as database:
            database.executemany(
                "insert or replace into deleted_tasks values (?, ?, ?)",
                [(since, number, now) for number in tasks],
            )
            for column, numbers in (("id", annotations), ("task", tasks)):
                database.executemany(
                    f"""update events set deleted = 1, waiting = 1, content = null, saving = null,
                    changed = ?, arrival = {_NEXT_ARRIVAL}
                    where since in (?, 0) and {column} = ? and not deleted""",
                    [(now, since, number) for number in numbers],
                )
            database.executemany(
                """insert or ignore into events (since, id, source, changed, deleted, arrival,
                waiting) values (?, ?, '', ?, 1, 0, 0)""",
                [(since, number, now) for number in annotations],
            )

    def standing(self, project: int, since: int) -> set[int]:
        with self.transaction() as database:
            query = "select id from events where project = ? and since = ? and not deleted"
            return {number for (number,) in database.execute(query, (project, since))}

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
            packed = "".join(str(content["data"]["text"]).split())
            return packed in wanted or (
                "relations" in content and any(text in packed for text in wanted)
            )

        return [item for item in self.waiting() if item.content and is_erased(item.content)]

    def erase(self, erased: Sequence[Waiting]) -> None:
        with self.transaction() as database:
            statement = "update events set content = null where id = ? and arrival = ?"
            database.executemany(statement, [(item.id, item.arrival) for item in erased])


def _submit(database: sqlite3.Connection, annotation: Annotation) -> bool:
    number, project, task, content, created, changed, since = annotation
    source = f"{ANNOTATION}{number} of {created or 0:.0f}"
    # An annotation that is known shows whose the events of an older format are.
    query = "select project from events where since = 0 and id = ? and source in (?, ?)"
    if since and database.execute(query, (number, source, f"{ANNOTATION}{number} of 0")).fetchone():
        statement = """update or ignore events set since = ?
            where since = 0 and (project = ? or id = ?)"""
        database.execute(statement, (since, project, number))
    query = "select source, changed, deleted, checksum from events where since = ? and id = ?"
    stored = database.execute(query, (since, number)).fetchone()
    known_source, known, is_deleted, known_checksum = stored or ("", 0, False, None)
    query = "select max(changed) from deleted_tasks where since = ? and task = ?"
    gone = max(database.execute(query, (since, task)).fetchone()[0] or 0, known * is_deleted)
    checksum = zlib.crc32(json.dumps(content and content["annotations"], sort_keys=True).encode())
    if changed == known and known_checksum is None:
        statement = "update events set checksum = ? where since = ? and id = ?"
        database.execute(statement, (checksum, since, number))
    is_same = changed == known and known_checksum in (None, checksum)
    if changed and (is_same or changed < known or (created or changed) <= gone):
        return False
    if known_source and not (created and created > known):
        source = known_source
    times = changed or time.time(), content and json.dumps(content), checksum
    database.execute(
        f"""insert or replace into events
        values (?, ?, ?, ?, ?, ?, 0, {_NEXT_ARRIVAL}, 1, ?, null, ?)""",
        (since, number, project, task, source, *times),
    )
    return True
