"""A stream of records in chunks: large enough to be fast, and small enough for flat memory."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

from cl_jax._util.errors import UserError
from cl_jax.data.readers import Record
from cl_jax.data.readers.annotated import Document

_CHARACTERS, _ROWS, _SCORES = 1_000_000, 4096, 2_000_000
_PAUSE_SECONDS = 0.05
Item = TypeVar("Item", Record, Document)


def rows_at_once(classes: int) -> int:
    return min(_ROWS, _SCORES // classes)


def chunks(records: Iterable[Item], most: int, live: bool) -> Iterator[list[Item]]:
    """The rows before a bad one are yielded before its error is raised.

    Args:
      live: whether the source is a pipe, whose rows are not to wait for others that may not come.
    """
    size = 0
    chunk: list[Item] = []
    try:
        for record in _with_pauses(records) if live else records:
            if record is not None:
                chunk.append(record)
                size += len(record.text)
            if chunk and (record is None or len(chunk) == most or size >= _CHARACTERS):
                yield chunk
                chunk, size = [], 0
    except UserError:
        yield from filter(None, [chunk])
        raise
    yield from filter(None, [chunk])


def _with_pauses(records: Iterable[Item]) -> Iterator[Item | None]:
    """Also yields None whenever the source stalls."""
    arrived: queue.Queue[Item | BaseException] = queue.Queue(maxsize=256)

    def read() -> None:
        try:
            for record in records:
                arrived.put(record)
            arrived.put(StopIteration())
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            item = arrived.get(timeout=_PAUSE_SECONDS)
        except queue.Empty:
            yield None
            item = arrived.get()
        if isinstance(item, StopIteration):
            return
        if isinstance(item, BaseException):
            raise item
        yield item
