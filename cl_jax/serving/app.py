"""The routes."""

import asyncio
import json
import secrets
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import fastapi
import prometheus_client as prometheus
import pydantic
from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect

import cl_jax
from cl_jax._util.errors import UserError
from cl_jax.data.readers import ReadOptions, annotated, records
from cl_jax.learner.judging import Asked
from cl_jax.serving import schema
from cl_jax.serving.batcher import Batcher, Busy, Room
from cl_jax.serving.watcher import Watcher

_Body = TypeVar("_Body", bound=pydantic.BaseModel)
_REFUSALS = {401: "No token, or a wrong one", 413: "Too large", 422: "Bad input", 503: "Busy"}


class _Metrics:
    def __init__(self, watcher: Watcher, queue: Room) -> None:
        self.registry = own = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=own)
        self.requests = prometheus.Counter(
            "cl_jax_requests", "Requests answered", ["route", "status"], registry=own
        )
        self.seconds = prometheus.Histogram(
            "cl_jax_request_seconds", "Time to answer", ["route"], registry=own
        )
        self.rows = prometheus.Counter("cl_jax_rows", "Rows answered", ["outcome"], registry=own)
        self.batches = prometheus.Histogram(
            "cl_jax_batch_rows", "Rows answered together", buckets=(1, 4, 16, 64, 256), registry=own
        )
        gauges: dict[str, tuple[str, Callable[[], float]]] = {
            "queued_rows": ("Rows in hand", lambda: queue.used),
            "version": ("The version being served", lambda: watcher.current.version),
            "stale": ("1 while a newer version does not load", lambda: bool(watcher.fault)),
        }
        for name, (meaning, read) in gauges.items():
            prometheus.Gauge(f"cl_jax_{name}", meaning, registry=own).set_function(read)


def application(watcher: Watcher, token: str | None) -> fastapi.FastAPI:
    app = fastapi.FastAPI(title="cl_jax", version=cl_jax.__version__, docs_url=None, redoc_url=None)
    queue, extractions = Room(schema.QUEUED_ROWS), Room(schema.QUEUED_EXTRACTIONS)
    metrics, extracting = _Metrics(watcher, queue), ThreadPoolExecutor(1, "cl_jax_extraction")
    batcher = Batcher(watcher, metrics.batches.observe)

    async def respond(request: Request, work: Callable[[], Awaitable[Any]]) -> Response:
        started, status, route = time.perf_counter(), 500, request.scope["route"].path
        try:
            _authorize(request, token)
            status, body = 200, await work()
        except HTTPException as error:
            status, body = error.status_code, {"detail": error.detail}
        except UserError as error:
            status, body = 422, {"detail": str(error)}
        except Busy:
            status, body = 503, {"detail": "Too much is waiting. Try again in a moment."}
        finally:
            metrics.requests.labels(route, status).inc()
            metrics.seconds.labels(route).observe(time.perf_counter() - started)
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
        return Response(json.dumps(body), status, headers, "application/json")

    @app.post("/predict", **_described(schema.PredictRequest, schema.PredictResponse))
    async def predict(request: Request) -> Response:
        """One answer for each row, in order."""

        async def work() -> Any:
            body = await _parsed(request, schema.PredictRequest)
            _require_few(body.rows, schema.ROWS, "rows")
            with queue.taken(max(len(body.rows), 1)):
                rows, asked = (
                    records.of_objects(body.rows, "row"),
                    Asked(body.top_k, body.abstain, body.threshold),
                )
                version, answers = await batcher.answer(rows, asked)
            silent = sum(answer["label"] is None for answer in answers)
            metrics.rows.labels("abstained").inc(silent)
            metrics.rows.labels("labelled").inc(len(answers) - silent)
            return {"version": version, "answers": answers}

        return await respond(request, work)

    @app.post("/extract", **_described(schema.ExtractRequest, schema.ExtractResponse))
    async def extract(request: Request) -> Response:
        """The triples of each document, in order."""

        async def work() -> Any:
            body, served = await _parsed(request, schema.ExtractRequest), watcher.current
            _require_few(body.documents, schema.DOCUMENTS, "documents")
            if (extractor := served.extractor) is None:
                raise UserError("This model reads plain texts, and extracts no relations.")
            documents = (
                annotated.of(
                    f"document {n}", own if isinstance(own, dict) else {"text": own}, ReadOptions()
                )
                for n, own in enumerate(body.documents, 1)
            )
            with extractions.taken(1):
                job = extracting.submit(lambda: list(extractor.stream(documents, body.threshold)))
                return {"version": served.version, "documents": await asyncio.wrap_future(job)}

        return await respond(request, work)

    @app.get("/health")
    async def health() -> schema.Health:
        """It needs no token."""
        return schema.Health(
            status="ok", version=watcher.current.version, stale=bool(watcher.fault)
        )

    @app.get("/info")
    async def info(request: Request) -> schema.Info:
        _authorize(request, token)
        served = watcher.current
        return schema.Info(
            version=served.version,
            kind="relation" if served.judge.pairs else "text",
            exported=served.exported,
            classes=list(served.judge.labels),
            threshold=served.judge.threshold,
            limits={
                "body_bytes": schema.BODY_BYTES,
                "rows": schema.ROWS,
                "queued_rows": schema.QUEUED_ROWS,
                "documents": schema.DOCUMENTS,
            },
        )

    @app.get("/metrics", response_class=fastapi.responses.PlainTextResponse)
    async def measured(request: Request) -> Response:
        """In Prometheus' text format."""
        _authorize(request, token)
        return Response(
            prometheus.generate_latest(metrics.registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    return app


def _described(
    request: type[pydantic.BaseModel], response: type[pydantic.BaseModel]
) -> dict[str, Any]:
    """For the OpenAPI schema. A body is read by `_parsed`, so that its size is checked first."""
    content = {"application/json": {"schema": request.model_json_schema()}}
    return {
        "response_model": response,
        "responses": {
            n: {"model": schema.Refusal, "description": why} for n, why in _REFUSALS.items()
        },
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }


def _authorize(request: Request, token: str | None) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if token and not (
        scheme.lower() == "bearer"
        and secrets.compare_digest(given.encode("latin-1"), token.encode())
    ):
        raise HTTPException(
            401, "Send `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
        )


async def _parsed(request: Request, kind: type[_Body]) -> _Body:
    too_large, content = (
        HTTPException(413, f"The body is over {schema.BODY_BYTES:,} bytes."),
        bytearray(),
    )
    if int(request.headers.get("content-length", 0)) > schema.BODY_BYTES:
        raise too_large
    try:
        async for part in request.stream():
            content += part
            if len(content) > schema.BODY_BYTES:
                raise too_large
    except ClientDisconnect as error:
        raise HTTPException(400, "The body was cut off.") from error
    try:
        return kind.model_validate(json.loads(content))
    except pydantic.ValidationError as invalid:
        first = invalid.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UserError(
            f"{where}: {first['msg']}." if where else "The body must be a JSON object."
        ) from invalid
    except (ValueError, RecursionError) as error:
        raise UserError(f"The body is not valid JSON: {error}.") from error


def _require_few(items: list[Any], most: int, what: str) -> None:
    if len(items) > most:
        raise HTTPException(413, f"There are {len(items):,} {what}, but the limit is {most:,}.")
