"""Keeping BLAS to one thread, for many small products and solves.

Those gain nothing from its threads. NumPy and SciPy each have their own, which spin after a call
and so slow the other's and the encoder.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator

import threadpoolctl

_lock = threading.Lock()
_limit = contextlib.ExitStack()
_users = 0


@functools.cache
def _controller() -> threadpoolctl.ThreadpoolController:
    import scipy.linalg  # noqa: F401 (its BLAS must be loaded to be found)

    return threadpoolctl.ThreadpoolController()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """The limit is the whole process's, so it lasts until the last thread that wants it is done."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
