"""The routes: access, reading a body, and turning errors into statuses."""

import asyncio
import json
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

import fastapi
import prometheus_client as prometheus
import pydantic
from fastapi import Request, Response
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from ..errors import UserError, printable
from . import schema
from .access import Access
from .scheduling import Busy
from .service import Refused, Service
from .watcher import log

# From a body's JSON and its size in bytes, to the reply's JSON.
Handler = Callable[[Any, int], Awaitable[Any]]
_REFUSALS = {
    401: "No token, or a wrong one",
    403: "A foreign Host or Origin",
    408: "Too slow",
    413: "Too large",
    422: "Bad input",
    503: "Busy",
}
_EXTRA_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}
_NO_TOKEN_NEEDED = "/health", "/openapi.json"
_CLIENT_LEFT = 499
_NO_TOKEN = (
    "Send `Authorization: Bearer TOKEN`, or put it in the address: http://cl:TOKEN@HOST:PORT."
)


class Route(NamedTuple):
    """`logs_refusals` is for a client that hides them from its user."""

    handler: Handler
    body_bytes: int = schema.BODY_BYTES
    logs_refusals: bool = False


def application(
    service: Service, access: Access, more_routes: Mapping[str, Route] | None = None
) -> ASGIApp:
    """`more_routes` are POST routes by path, which may replace `/predict`."""
    app = fastapi.FastAPI(title="cl_jax", version="1", docs_url=None, redoc_url=None)
    routes = {"/predict": Route(service.predict), "/extract": Route(service.extract)}
    routes |= more_routes or {}
    descriptions = {
        "/predict": _described(schema.PredictRequest, schema.PredictResponse),
        "/extract": _described(schema.ExtractRequest, schema.ExtractResponse),
    }
    endpoints = {path: _endpoint(path, route, service) for path, route in routes.items()}
    for path, endpoint in endpoints.items():
        app.post(path, name=path[1:], **descriptions.get(path, {}))(endpoint)

    @app.get("/health")
    async def health() -> schema.Health:
        """It needs no token."""
        watcher = service.watcher
        return schema.Health(
            status="ok", version=watcher.current.version, stale=bool(watcher.fault)
        )

    @app.get("/info")
    async def info() -> schema.Info:
        return service.info()

    @app.get("/metrics", response_class=fastapi.responses.PlainTextResponse)
    async def metrics() -> Response:
        """In Prometheus' text format."""
        return Response(service.metrics.text(), media_type=prometheus.CONTENT_TYPE_LATEST)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _refusal(access, scope) if scope["type"] == "http" else None
        if refusal and scope["path"] in routes:
            _count(service, scope["path"], routes[scope["path"]], refusal)
        reply = refusal
        if not refusal and scope.get("method") == "POST" and scope["path"] in endpoints:
            # These need none of FastAPI's routing, which takes a share of every row's time.
            reply = await endpoints[scope["path"]](Request(scope, receive))
        await (reply or app)(scope, receive, send)

    return guarded


def _refusal(access: Access, scope: Scope) -> Response | None:
    headers = Headers(scope=scope)
    if reason := access.foreign(headers):
        return _reply(403, {"detail": reason})
    if scope["path"] not in _NO_TOKEN_NEEDED and not access.has_token(headers):
        return _reply(401, {"detail": _NO_TOKEN})
    return None


def _reply(status: int, body: Any) -> Response:
    return Response(json.dumps(body), status, _EXTRA_HEADERS.get(status), "application/json")


def _endpoint(
    path: str, route: Route, service: Service
) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        started = time.perf_counter()
        try:
            content = await _content(request, route.body_bytes)
            body = await service.parsed(len(content), lambda: _json(content))
            reply = _reply(200, await _while_connected(request, route.handler(body, len(content))))
        except Refused as refused:
            reply = _reply(refused.status, {"detail": refused.detail})
        except UserError as error:
            reply = _reply(422, {"detail": str(error)})
        except Busy:
            reply = _reply(503, {"detail": "Too much is waiting. Try again in a moment."})
        except Exception:
            log(f"error in {path}: {traceback.format_exc()}")
            reply = _reply(500, {"detail": "The server failed. Its log says how."})
        _count(service, path, route, reply)
        service.metrics.seconds.labels(path).observe(time.perf_counter() - started)
        return reply

    return endpoint


def _count(service: Service, path: str, route: Route, reply: Response) -> None:
    service.metrics.requests.labels(path, reply.status_code).inc()
    if route.logs_refusals and reply.status_code not in (200, 500):
        detail = json.loads(bytes(reply.body))["detail"]
        log(f"warning: {path} was refused with status {reply.status_code}. {printable(detail)}")


async def _content(request: Request, most: int) -> bytes:
    too_large = Refused(413, f"The body is over {most:,} bytes.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    now = asyncio.get_running_loop().time
    deadline = now() + schema.BODY_SECONDS
    content = bytearray()
    try:
        async with asyncio.timeout(schema.SILENT_SECONDS) as patience:
            async for part in request.stream():
                content += part
                if len(content) > most:
                    raise too_large
                patience.reschedule(min(now() + schema.SILENT_SECONDS, deadline))
    except ClientDisconnect as error:
        raise Refused(400, "The body was cut off.") from error
    except TimeoutError as error:
        raise Refused(408, "The body came too slowly.") from error
    return bytes(content)


def _json(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"The body is not valid JSON: {error}.") from error


async def _while_connected(request: Request, work: Awaitable[Any]) -> Any:
    """Cancels the work if the client leaves. After the body, that is the only message left."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise Refused(_CLIENT_LEFT, "The client left.")
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _described(
    request: type[pydantic.BaseModel], reply: type[pydantic.BaseModel]
) -> dict[str, Any]:
    """Fills in the OpenAPI schema. The routes read their bodies themselves, to bound them."""
    content = {"application/json": {"schema": request.model_json_schema()}}
    refusals = {n: {"model": schema.Refusal, "description": why} for n, why in _REFUSALS.items()}
    return {
        "response_model": reply,
        "responses": refusals,
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }
