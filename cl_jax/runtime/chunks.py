"""A stream of rows in chunks: large enough to be fast, and small enough for flat memory."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

from .errors import UserError
from .records.documents import Document
from .records.record import Record

_MOST_CHARACTERS = 1_000_000
_MOST_ROWS = 4096
_MOST_SCORES = 2_000_000
_PAUSE_SECONDS = 0.05
Item = TypeVar("Item", Record, Document)


def rows_at_once(classes: int) -> int:
    return min(_MOST_ROWS, _MOST_SCORES // max(classes, 1))


def chunks(items: Iterable[Item], most: int, *, live: bool = False) -> Iterator[list[Item]]:
    """Yields the rows before a bad one, and then raises its error.

    Args:
      live: whether the source is a pipe, whose rows are not to wait for others that may not come.
    """
    chunk: list[Item] = []
    characters = 0
    try:
        for item in _with_pauses(items) if live else items:
            if item is not None:
                chunk.append(item)
                characters += len(item.text)
            if chunk and (item is None or len(chunk) == most or characters >= _MOST_CHARACTERS):
                yield chunk
                chunk = []
                characters = 0
    except UserError:
        if chunk:
            yield chunk
        raise
    if chunk:
        yield chunk


def _with_pauses(items: Iterable[Item]) -> Iterator[Item | None]:
    """Also yields None whenever the source stalls."""
    arrived: queue.Queue[Item | BaseException] = queue.Queue(maxsize=256)

    def read() -> None:
        try:
            for item in items:
                arrived.put(item)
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
