"""What LLMs have answered, on the disk. An answer has its text only while it waits to be taught."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from cl_jax.learner.storage.database import Database

_TABLES = (
    """create table answers (
        source text,
        digest blob,
        labels text not null,  -- JSON, as is the next.
        offered text not null,  -- The classes on offer, if it chose none or could choose several.
        agreed integer,  -- For a row that the model was sure of, whether it gave the same.
        text text,
        primary key (source, digest)
    )""",
    "create index waiting on answers (source) where text is not null",
    "create table traffic (source text primary key, rows integer, taken_over integer)",
)


class Said(NamedTuple):
    labels: list[str]
    offered: list[str]


class Counts(NamedTuple):
    """Of all `rows`, the model was sure of `taken_over`. The LLM `checked` some of those."""

    rows: int
    taken_over: int
    calls: int
    checked: int
    agreed: int


class Ledger(Database):
    name, format, tables = "llm.sqlite", 1, _TABLES

    def said(self, source: str, digests: Collection[bytes]) -> dict[bytes, Said]:
        query = "select labels, offered from answers where source = ? and digest = ?"
        with self.transaction() as database:
            found = {d: database.execute(query, (source, d)).fetchone() for d in digests}
        return {digest: Said(*map(json.loads, row)) for digest, row in found.items() if row}

    def expect(self, source: str, digests: Collection[bytes]) -> None:
        """Makes room for answers, with nothing chosen and nothing on offer until they come."""
        statement = "insert or ignore into answers values (?, ?, '[]', '[]', null, null)"
        with self.transaction() as database:
            database.executemany(statement, [(source, digest) for digest in digests])

    def add(
        self, source: str, digest: bytes, said: Said, agreed: bool | None, text: str | None
    ) -> None:
        """An answer is dropped if its row has been erased since it was expected."""
        statement = """update answers set labels = ?, offered = ?, agreed = ?, text = ?
            where source = ? and digest = ?"""
        with self.transaction() as database:
            database.execute(statement, (*map(json.dumps, said), agreed, text, source, digest))

    def set_texts(self, source: str, texts: Sequence[tuple[str | None, bytes]]) -> None:
        """With its text an answer waits to be taught, and with None it does not."""
        statement = "update answers set text = ? where source = ? and digest = ?"
        with self.transaction() as database:
            database.executemany(statement, [(text, source, digest) for text, digest in texts])

    def waiting(self, source: str) -> list[tuple[bytes, str, Said]]:
        query = (
            "select digest, text, labels, offered from answers where source = ? and text not null"
        )
        with self.transaction() as database:
            rows = database.execute(query, (source,)).fetchall()
        return [(digest, text, Said(*map(json.loads, said))) for digest, text, *said in rows]

    def count(self, source: str, rows: int, taken_over: int) -> None:
        with self.transaction() as database:
            database.execute("insert or ignore into traffic values (?, 0, 0)", (source,))
            database.execute(
                "update traffic set rows = rows + ?, taken_over = taken_over + ? where source = ?",
                (rows, taken_over, source),
            )

    def counts(self) -> dict[str, Counts]:
        query = """select source, rows, taken_over, total(labels != '[]' or offered != '[]'),
            count(agreed), total(agreed)
            from traffic left join answers using (source) group by source"""
        with self.transaction() as database:
            return {name: Counts(*map(int, row)) for name, *row in database.execute(query)}

    def holding(self, digests: Collection[bytes]) -> set[bytes]:
        with self.transaction() as database:
            return {d for (d,) in database.execute("select digest from answers") if d in digests}

    def erase(self, digests: Collection[bytes] = (), sources: Collection[str] = ()) -> None:
        with self.transaction() as database:
            query = "select distinct source from answers"
            keys = [(source, d) for (source,) in database.execute(query) for d in digests]
            database.executemany("delete from answers where source = ? and digest = ?", keys)
            for table in ("answers", "traffic"):
                database.executemany(f"delete from {table} where source = ?", zip(sources))
