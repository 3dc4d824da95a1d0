"""Listening, dropping silent clients, and stopping."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from ..errors import UserError
from . import schema
from .access import Access
from .watcher import log

_SHUTDOWN_SECONDS = 60
_SWEEP_SECONDS = 0.5
# While a thread parses, the event loop gets the interpreter back after this long.
_SWITCH_SECONDS = 0.001


@contextlib.contextmanager
def bound(access: Access) -> Iterator[socket.socket]:
    """Takes the port before the model loads, so that a clash shows at once."""
    family = socket.AF_INET6 if ":" in access.host else socket.AF_INET
    with socket.socket(family, proto=socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        try:
            listener.bind((access.host, access.port))
        except OSError as error:
            where = f"{access.host}, port {access.port}"
            raise UserError(f"Cannot listen on {where}: {error.strerror}.") from error
        yield listener


def run(app: ASGIApp, listener: socket.socket, version: int) -> None:
    """Serves until SIGTERM or Ctrl-C, and then finishes the requests in hand."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = _Server(config)
    with contextlib.ExitStack() as restore:
        restore.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        if threading.current_thread() is threading.main_thread():
            # Once it has stopped, uvicorn raises SIGTERM again. That is no fault.
            before = signal.signal(signal.SIGTERM, server.handle_exit)
            restore.callback(signal.signal, signal.SIGTERM, before)
        listener.listen(config.backlog)
        host, port = listener.getsockname()[:2]
        shown_host = f"[{host}]" if ":" in host else host
        log(f"Serving version {version} at http://{shown_host}:{port}")
        server.run([listener])


class _Server(uvicorn.Server):
    """uvicorn times out a connection only after a reply, and only until its next byte."""

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        sweeping = asyncio.create_task(self._drop_silent_clients())
        try:
            await super().serve(sockets)
        finally:
            sweeping.cancel()

    async def _drop_silent_clients(self) -> None:
        """Drops those that have no request in hand, and have sent no new one for too long."""
        idle_since: dict[tuple[Any, Any], float] = {}
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            connections: list[Any] = list(self.server_state.connections)
            idle = [c for c in connections if c.cycle is None or c.cycle.response_complete]
            keys = [(connection, connection.cycle) for connection in idle]
            idle_since = {key: idle_since.get(key, now) for key in keys}
            for (connection, _), since in idle_since.items():
                is_sending = connection.transport.get_write_buffer_size() > 0
                if now - since > (schema.BODY_SECONDS if is_sending else schema.SILENT_SECONDS):
                    connection.transport.abort()
