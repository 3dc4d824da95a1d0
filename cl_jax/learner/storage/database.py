"""An SQLite file in a model's folder, for what must outlast a kill before it is taught."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Self

from cl_jax.runtime.errors import UserError


class Database:
    """Each call is one transaction, so any thread may make it. What is deleted is overwritten."""

    name: ClassVar[str]
    format: ClassVar[int]
    tables: ClassVar[Sequence[str]]

    def __init__(self, folder: Path) -> None:
        self._path = folder / self.name
        with self.transaction() as database:
            (stored,) = database.execute("pragma user_version").fetchone()
            if stored > self.format:
                raise UserError(f"{self._path} has format {stored}; upgrade cl_jax to open it.")
            if stored < self.format:
                self.create(database, stored)
                database.execute(f"pragma user_version = {self.format}")

    @classmethod
    def existing(cls, folder: Path) -> Self | None:
        return cls(folder) if (folder / cls.name).exists() else None

    def create(self, database: sqlite3.Connection, stored_format: int) -> None:
        for statement in self.tables:
            database.execute(statement)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self._path, timeout=30)) as database, database:
                database.execute("pragma secure_delete = on")
                database.execute("begin immediate")
                yield database
        except sqlite3.DatabaseError as error:
            raise OSError(f"{self._path}: {error}") from error
