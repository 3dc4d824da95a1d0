"""Requests that arrive while the model is busy are answered together."""

import asyncio
import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from cl_jax.data.readers import Record
from cl_jax.learner.judging import Asked
from cl_jax.learner.results import Answer
from cl_jax.serving.watcher import Served, Watcher

_ROWS_AT_ONCE, _EFFICIENT_ROWS, _LINGER_MILLISECONDS = 256, 64, 8
Result = tuple[int, list[Answer]]


class Busy(Exception):
    """The queue is full."""


class Room:
    """Counts what is waiting or being worked on. Only the event loop's thread uses it."""

    def __init__(self, most: int) -> None:
        self.used, self._most = 0, most

    @contextlib.contextmanager
    def taken(self, size: int) -> Iterator[None]:
        if self.used + size > self._most:
            raise Busy
        self.used += size
        try:
            yield
        finally:
            self.used -= size


@dataclasses.dataclass(frozen=True)
class _Request:
    records: Sequence[Record]
    asked: Asked
    result: asyncio.Future[Result]


class Batcher:
    """A lone request waits for no other. One version answers all of a request's rows."""

    def __init__(self, watcher: Watcher, observe: Callable[[int], None]) -> None:
        self._watcher, self._observe = watcher, observe
        self._waiting: collections.deque[_Request] = collections.deque()
        self._thread = ThreadPoolExecutor(1, "cl_jax_answers")
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, records: Sequence[Record], asked: Asked) -> Result:
        request = _Request(records, asked, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await request.result

    async def _work(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft()]
            rows = len(batch[0].records)
            while self._waiting and rows + len(self._waiting[0].records) <= _ROWS_AT_ONCE:
                batch.append(self._waiting.popleft())
                rows += len(batch[-1].records)
            self._observe(rows)
            work = self._thread.submit(_answered, self._watcher.current, batch)
            for request, result in zip(batch, await asyncio.wrap_future(work), strict=True):
                if request.result.done():  # Its client has gone.
                    continue
                if isinstance(result, Exception):
                    request.result.set_exception(result)
                else:
                    request.result.set_result(result)
            # Busy clients ask again at once. Without them, two groups would take turns for ever.
            expected = len(self._waiting) + len(batch)
            for _ in range(_LINGER_MILLISECONDS if self._waiting and rows < _EFFICIENT_ROWS else 0):
                if len(self._waiting) >= expected:
                    break
                await asyncio.sleep(0.001)


def _answered(served: Served, batch: Sequence[_Request]) -> list[Result | Exception]:
    records = [record for request in batch for record in request.records]
    try:
        judged = served.judge.judge(records, all(request.asked.abstain for request in batch))
        firsts = itertools.accumulate((len(request.records) for request in batch), initial=0)
        return [
            (served.version, served.judge.answers(request.records, request.asked, judged, first))
            for request, first in zip(batch, firsts, strict=False)
        ]
    except Exception as error:
        if len(batch) == 1:
            return [error]
    return [_answered(served, [request])[0] for request in batch]  # So only the bad one fails.
