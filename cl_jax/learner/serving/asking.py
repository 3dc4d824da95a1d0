"""A server that sends its unsure rows to an LLM."""

import asyncio
import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, cast

import prometheus_client as prometheus

from cl_jax.learner import history
from cl_jax.learner.asking.asker import Asker
from cl_jax.learner.asking.llm import Endpoint
from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.serving.background import Background
from cl_jax.runtime.answers import Answer, AnswerOptions
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.server import schema
from cl_jax.runtime.server.scheduling import Busy
from cl_jax.runtime.server.service import Service
from cl_jax.runtime.server.watcher import Served, Watcher

_GAUGES = {
    "calls": "Answers that were paid for",
    "taken_over": "The percentage of rows that the model was sure of",
    "agreement": "The percentage of checked sure rows on which the LLM agreed",
    "agreement_low": "The low end of its 95% interval",
    "agreement_high": "The high end of its 95% interval",
}


class AskingService(Service):
    """However many rows wait for the LLM, a request of sure ones is answered."""

    def __init__(self, watcher: Watcher, folder: ModelFolder, asker: Asker) -> None:
        super().__init__(watcher)
        self._folder, self._asker = folder, asker
        self._teacher = Background(asker.teach, "the LLM's answers")
        for name, meaning in _GAUGES.items():
            gauge = prometheus.Gauge(f"cl_jax_llm_{name}", meaning, registry=self.metrics.registry)
            gauge.set_function(functools.partial(self._figure, name))

    @contextlib.contextmanager
    def running(self) -> Iterator["AskingService"]:
        if isinstance(endpoint := self._asker.llm.function, Endpoint):
            endpoint.require_reachable()
        with self._asker, self._teacher:
            yield self

    async def predictions(
        self, served: Served, records: Sequence[Record], options: AnswerOptions
    ) -> list[Answer]:
        asker, pipeline = self._asker, cast(ModelPipeline, served.pipeline)
        answers = await self.answers(served, records, asker.widened(options))
        if asker.backlog > schema.QUEUED_ROWS and not asker.are_sure(pipeline, answers, options):
            raise Busy
        pending = await asyncio.to_thread(asker.start, pipeline, records, answers, options)
        calls = map(asyncio.wrap_future, pending.calls.values())
        # Other requests may wait for the same calls, so a client that leaves cancels none.
        await asyncio.shield(asyncio.gather(*calls, return_exceptions=True))
        self._teacher.wake()
        return list(asker.finish(pending, stops=False))

    def _figure(self, name: str) -> float:
        figures: dict[str, Any] = {**history.llms(self._folder).get(self._asker.llm.source, {})}
        ends = figures.get("agreement_interval", ())
        figures |= dict(zip(("agreement_low", "agreement_high"), ends, strict=False))
        return float("nan") if figures.get(name) is None else figures[name]
