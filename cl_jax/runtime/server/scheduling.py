"""Sharing the encoder among requests.

Short requests are answered together, in a lane of their own. Long ones take turns in another, a
slice at a time, so neither kind waits for the end of a long one.
"""

import asyncio
import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..answers import Answer, AnswerOptions
from ..pipeline import Pipeline
from ..records.record import Record

Result = TypeVar("Result")
# Lets other long requests take their turns. It raises `Abandoned` if the client has gone.
Pause = Callable[[], None]
# A token is at least one character, so counting characters bounds the tokens without any work.
_ROW_OVERHEAD = 16
_SHORT_REQUEST = 1500
_BATCH = 6000
_BATCHES_AT_ONCE = 2
_LONG_REQUESTS_AT_ONCE = 64


class Busy(Exception):
    """The queue is full."""


class Abandoned(Exception):
    """The client has gone."""


class Room:
    """Counts what is waiting or being worked on. Only the event loop's thread uses it."""

    def __init__(self, most: int) -> None:
        self.used = 0
        self._most = most

    @contextlib.contextmanager
    def taken(self, size: int) -> Iterator[None]:
        if self.used + size > self._most:
            raise Busy
        self.used += size
        try:
            yield
        finally:
            self.used -= size


def cost(records: Sequence[Record]) -> int:
    return sum(len(record.text) + _ROW_OVERHEAD for record in records)


def is_short(records: Sequence[Record], options: AnswerOptions) -> bool:
    return cost(records) <= _SHORT_REQUEST and not options.explain


def in_slices(
    pipeline: Pipeline, records: Sequence[Record], options: AnswerOptions, pause: Pause
) -> list[Answer]:
    """Answers a long request, with a pause after each batch's worth."""
    answers: list[Answer] = []
    start = 0
    size = 0
    for end, record in enumerate(records, 1):
        size += cost([record])
        if size >= _BATCH or options.explain or end == len(records):
            answers += pipeline.answers(records[start:end], options)
            pause()
            start = end
            size = 0
    return answers


@dataclasses.dataclass(frozen=True)
class _ShortRequest:
    pipeline: Pipeline
    records: Sequence[Record]
    options: AnswerOptions
    result: asyncio.Future[list[Answer]]


class ShortLane:
    """A lone request waits for no other. Those that arrive while it runs share the next batch.

    Two batches may be under way, so that the cores have work while replies are being sent.
    """

    def __init__(self, observe_batch: Callable[[int], None]) -> None:
        self._observe_batch = observe_batch
        self._waiting: collections.deque[_ShortRequest] = collections.deque()
        self._threads = ThreadPoolExecutor(_BATCHES_AT_ONCE, "cl_jax_short")
        self._workers: set[asyncio.Task[None]] = set()

    async def answer(
        self, pipeline: Pipeline, records: Sequence[Record], options: AnswerOptions
    ) -> list[Answer]:
        result = asyncio.get_running_loop().create_future()
        self._waiting.append(_ShortRequest(pipeline, records, options, result))
        self._workers = {worker for worker in self._workers if not worker.done()}
        if len(self._workers) < _BATCHES_AT_ONCE:
            self._workers.add(asyncio.create_task(self._work()))
        return await result

    async def _work(self) -> None:
        while batch := self._next_batch():
            self._observe_batch(sum(len(request.records) for request in batch))
            results = await asyncio.wrap_future(self._threads.submit(_answered, batch))
            for request, result in zip(batch, results, strict=True):
                if request.result.done():  # Its client has gone.
                    continue
                if isinstance(result, Exception):
                    request.result.set_exception(result)
                else:
                    request.result.set_result(result)

    def _next_batch(self) -> list[_ShortRequest]:
        batch: list[_ShortRequest] = []
        size = 0
        while self._waiting and size < _BATCH:
            if batch and self._waiting[0].pipeline is not batch[0].pipeline:
                break
            request = self._waiting.popleft()
            if not request.result.done():
                batch.append(request)
                size += cost(request.records)
        return batch


def _answered(batch: Sequence[_ShortRequest]) -> list[list[Answer] | Exception]:
    pipeline = batch[0].pipeline
    records = [record for request in batch for record in request.records]
    try:
        assessed = pipeline.assess(records, all(request.options.abstain for request in batch))
        results: list[list[Answer] | Exception] = []
        start = 0
        for request in batch:
            end = start + len(request.records)
            results.append(pipeline.answers(request.records, request.options, assessed[start:end]))
            start = end
        return results
    except Exception as error:
        if len(batch) == 1:
            return [error]
    return [_answered([request])[0] for request in batch]  # So only the bad one fails.


class LongLane:
    """Runs each piece of work in a thread, but only one at a time, in turns."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_LONG_REQUESTS_AT_ONCE, "cl_jax_long")
        self._line: collections.deque[object] = collections.deque()
        self._line_moved = threading.Condition()

    async def run(self, work: Callable[[Pause], Result]) -> Result:
        """If this is cancelled, the work ends at its next pause."""
        abandoned = threading.Event()
        try:
            return await asyncio.wrap_future(self._threads.submit(self._in_turns, work, abandoned))
        finally:
            abandoned.set()

    def _in_turns(self, work: Callable[[Pause], Result], abandoned: threading.Event) -> Result:
        def wait_for_turn() -> None:
            with self._line_moved:
                self._line.append(abandoned)
                self._line_moved.wait_for(lambda: self._line[0] is abandoned)
            if abandoned.is_set():
                raise Abandoned

        def pause() -> None:
            self._end_turn()
            wait_for_turn()

        try:
            wait_for_turn()
            return work(pause)
        finally:
            self._end_turn()

    def _end_turn(self) -> None:
        with self._line_moved:
            self._line.popleft()
            self._line_moved.notify_all()
