"""What the routes do, without HTTP: from a request's JSON to its reply's."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import pydantic

from ..answers import Answer, AnswerOptions, Extraction
from ..errors import UserError
from ..legibility import language_notice
from ..records import documents, parsing
from ..records.record import Record
from . import scheduling, schema
from .metrics import Metrics
from .scheduling import LongLane, Pause, Room, ShortLane
from .watcher import Served, Watcher, log

Result = TypeVar("Result")
_Body = TypeVar("_Body", bound=pydantic.BaseModel)
# Parsing takes time in step with a body's size. Handing a smaller one to a thread takes longer.
_SMALL_BODY = 4096
_TEXTS_CHECKED = 40
_SECONDS_BETWEEN_CHECKS = 1.0
_SECONDS_AFTER_WARNING = 3600.0


class Refused(Exception):
    """A request gets this status and message."""

    def __init__(self, status: int, detail: str) -> None:
        self.status = status
        self.detail = detail


class Service:
    """One version answers all of a request. Only the event loop's thread calls it."""

    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher
        self.long_lane = LongLane()
        self._rows = Room(schema.QUEUED_ROWS)
        self.extractions = Room(schema.QUEUED_EXTRACTIONS)
        self.metrics = Metrics(watcher, self._rows)
        self._short_lane = ShortLane(self.metrics.batches.observe)
        self._parser = ThreadPoolExecutor(1, "cl_jax_parser")
        self._checker = ThreadPoolExecutor(1, "cl_jax_languages")
        self._unchecked: list[str] = []
        self._next_check = 0.0

    async def parsed(self, size: int, parse: Callable[[], Result]) -> Result:
        """Keeps the parsing of a body of this size off the event loop, unless it is small."""
        if size <= _SMALL_BODY:
            return parse()
        return await asyncio.wrap_future(self._parser.submit(parse))

    async def predict(self, body: Any, size: int) -> dict[str, Any]:
        request = _validated(schema.PredictRequest, body)
        require_few(request.rows, schema.ROWS, "rows")
        served = self.watcher.current
        pipeline = served.pipeline

        def parse() -> list[Record]:
            records = parsing.of_objects(
                request.rows, "row", pipeline.text_columns, keep_going=request.keep_going
            )
            return pipeline.with_faults_marked(records) if request.keep_going else records

        options = AnswerOptions(request.top_k, request.abstain, request.threshold, request.explain)
        answers = await self.predictions(served, await self.parsed(size, parse), options)
        return {"version": served.version, "answers": answers}

    async def predictions(
        self, served: Served, records: Sequence[Record], options: AnswerOptions
    ) -> list[Answer]:
        """Gives the answers of `/predict`, which a subclass may take from elsewhere too."""
        return await self.answers(served, records, options)

    async def answers(
        self, served: Served, records: Sequence[Record], options: AnswerOptions
    ) -> list[Answer]:
        def in_slices(pause: Pause) -> list[Answer]:
            return scheduling.in_slices(served.pipeline, records, options, pause)

        with self._rows.taken(max(len(records), 1)):
            if scheduling.is_short(records, options):
                answers = await self._short_lane.answer(served.pipeline, records, options)
            else:
                answers = await self.long_lane.run(in_slices)
        self.metrics.count(answers)
        self._check_languages(served, records)
        return answers

    def _check_languages(self, served: Served, records: Sequence[Record]) -> None:
        """Now and then it looks at the latest texts, beside the answering."""

        def check(texts: list[str]) -> None:
            if notice := language_notice(texts, served.pipeline.template.tokenizer):
                self._next_check = time.monotonic() + _SECONDS_AFTER_WARNING
                log(f"warning: {notice}")

        latest = [record.text for record in records[-_TEXTS_CHECKED:]]
        self._unchecked = (self._unchecked + latest)[-_TEXTS_CHECKED:]
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
            self._checker.submit(check, self._unchecked)
            self._unchecked = []

    async def extract(self, body: Any, size: int) -> dict[str, Any]:
        request = _validated(schema.ExtractRequest, body)
        require_few(request.documents, schema.DOCUMENTS, "documents")
        served = self.watcher.current
        extractor = served.extractor
        if extractor is None:
            raise UserError("This model reads plain texts, and extracts no relations.")

        def work(pause: Pause) -> list[Extraction]:
            parsed = list(documents.of_objects(request.documents))
            return extractor.extract(parsed, request.threshold, pause)

        with self.extractions.taken(1):
            return {"version": served.version, "documents": await self.long_lane.run(work)}

    def info(self) -> schema.Info:
        served = self.watcher.current
        return schema.Info(
            version=served.version,
            kind="relation" if served.pipeline.pairs else "text",
            exported=self.watcher.source.exported,
            classes=list(served.pipeline.labels),
            threshold=served.pipeline.rule.threshold,
            limits={
                "body_bytes": schema.BODY_BYTES,
                "rows": schema.ROWS,
                "queued_rows": schema.QUEUED_ROWS,
                "documents": schema.DOCUMENTS,
            },
        )


def require_few(items: Sequence[Any], most: int, what: str) -> None:
    if len(items) > most:
        raise Refused(413, f"There are {len(items):,} {what}, but the limit is {most:,}.")


def _validated(kind: type[_Body], body: Any) -> _Body:
    try:
        return kind.model_validate(body)
    except pydantic.ValidationError as invalid:
        first = invalid.errors()[0]
        where = ".".join(map(str, first["loc"]))
        message = f"{where}: {first['msg']}." if where else "The body must be a JSON object."
        raise UserError(message) from invalid
