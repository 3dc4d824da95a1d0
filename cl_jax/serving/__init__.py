"""A model or an export, over HTTP."""

import ipaddress
import os
import signal
import socket
import sys
import threading
from collections.abc import Mapping
from typing import Any

from cl_jax._util.errors import UserError, needs_extra
from cl_jax.learner.versions import Versions


def serve(
    versions: Versions,
    host: str,
    port: int,
    token: str | None,
    no_token: bool,
    finding: Mapping[str, Any],
) -> None:
    """It listens only once the model is warm. `Learner.serve` describes the arguments."""
    token = token or os.environ.get("CL_JAX_TOKEN")
    if token and no_token:
        raise UserError("--no-token contradicts the token that is given, or set in CL_JAX_TOKEN.")
    if not (token or no_token or _is_loopback(host)):
        raise UserError(
            f"Other machines could reach {host}. Set a token in CL_JAX_TOKEN, or give --no-token."
        )
    if not 0 <= port < 2**16:
        raise UserError(f"The port must be from 0 to 65535, not {port}.")
    with needs_extra("serve"):
        import uvicorn

        from cl_jax.serving.app import application
    from cl_jax.serving.watcher import Watcher

    with socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP
    ) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        try:
            listener.bind((host, port))
        except OSError as error:
            raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
        with Watcher(versions, finding) as watcher:
            config = uvicorn.Config(
                application(watcher, token), log_level="warning", timeout_graceful_shutdown=60
            )
            listener.listen(config.backlog)
            address = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            print(
                f"Serving version {watcher.current.version} at http://{address}",
                file=sys.stderr,
                flush=True,
            )
            _run(uvicorn.Server(config), listener)


def _run(server: Any, listener: socket.socket) -> None:
    """Once the requests in hand are done, uvicorn raises SIGTERM again. That is no fault."""
    if threading.current_thread() is not threading.main_thread():
        server.run([listener])
        return
    before = signal.signal(signal.SIGTERM, server.handle_exit)
    try:
        server.run([listener])
    finally:
        signal.signal(signal.SIGTERM, before)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
