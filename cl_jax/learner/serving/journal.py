"""Annotations on the disk, from when they are acknowledged until they are taught and after."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cl_jax.runtime.errors import UserError

FORMAT = 1
Task = dict[str, Any]
_TABLES = """
create table if not exists annotations (
    id integer primary key,
    task integer not null,
    arrival integer not null,  -- Grows with every event, so the latest annotation has the highest.
    text text,
    wanted text,  -- The task's JSON as it is now; null if the annotation is deleted or empty.
    taught text  -- The same as the model was last taught it.
);
create index if not exists by_text on annotations (text);
-- The labels that a row had from other files, to which it returns without any annotation.
create table if not exists earlier (digest blob primary key, labels text not null);
"""


class Pending(NamedTuple):
    """An annotation that the model does not reflect yet."""

    id: int
    arrival: int
    wanted: Task | None
    taught: Task | None


class Journal:
    """An SQLite file. Each call is one transaction, so any thread may make it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._transaction() as database:
            (stored_format,) = database.execute("pragma user_version").fetchone()
            if stored_format > FORMAT:
                raise UserError(f"{path} has format {stored_format}; upgrade cl_jax to open it.")
            database.executescript(f"{_TABLES} pragma user_version = {FORMAT};")

    def submit(self, annotation: int, task_id: int, task: Task | None) -> None:
        text = task and json.dumps(task["data"])
        with self._transaction() as database:
            database.execute(
                """insert into annotations
                values (?, ?, (select coalesce(max(arrival), 0) + 1 from annotations), ?, ?, null)
                on conflict (id) do update
                set arrival = excluded.arrival, text = excluded.text, wanted = excluded.wanted""",
                (annotation, task_id, text, task and json.dumps(task)),
            )

    def delete(self, column: Literal["id", "task"], numbers: Sequence[int]) -> None:
        with self._transaction() as database:
            statement = f"update annotations set wanted = null, text = null where {column} = ?"
            database.executemany(statement, [(number,) for number in numbers])

    def pending(self) -> list[Pending]:
        with self._transaction() as database:
            rows = database.execute(
                """select id, arrival, wanted, taught from annotations
                where wanted is not taught order by arrival"""
            )
            return [Pending(n, arrival, _task(new), _task(old)) for n, arrival, new, old in rows]

    def latest(self, task: Task) -> Task | None:
        """Gives the newest annotation that still stands on a task's text."""
        with self._transaction() as database:
            row = database.execute(
                "select wanted from annotations where text = ? order by arrival desc limit 1",
                (json.dumps(task["data"]),),
            ).fetchone()
        return row and _task(row[0])

    def earlier_labels(self, present: Mapping[bytes, list[str]]) -> dict[bytes, list[str]]:
        """Gives the labels that rows had before any annotation, and notes those of new rows."""
        with self._transaction() as database:
            rows = [(digest, json.dumps(labels)) for digest, labels in present.items()]
            database.executemany("insert or ignore into earlier values (?, ?)", rows)
            query = "select labels from earlier where digest = ?"
            return {d: json.loads(database.execute(query, (d,)).fetchone()[0]) for d in present}

    def settle(self, done: Sequence[Pending], released: Sequence[bytes]) -> None:
        """Records what the model was taught, and forgets the rows that no annotation holds."""
        with self._transaction() as database:
            taught = [(item.wanted and json.dumps(item.wanted), item.id) for item in done]
            database.executemany("update annotations set taught = ? where id = ?", taught)
            database.execute("delete from annotations where wanted is null and taught is null")
            database.executemany("delete from earlier where digest = ?", [(d,) for d in released])

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self._path, timeout=30)) as database, database:
                database.execute("pragma secure_delete = on")
                yield database
        except sqlite3.DatabaseError as error:
            raise OSError(f"{self._path}: {error}") from error


def _task(stored: str | None) -> Task | None:
    return None if stored is None else json.loads(stored)
