"""Teaching beside a server, in batches, so that no request waits for it."""

import threading
from collections.abc import Callable
from typing import Self

from cl_jax.runtime.server.watcher import log

_GATHERING_SECONDS = 1.0
_RETRY_SECONDS = 5.0


class Background:
    """Inside `with`, a thread does the work soon after each `wake`, and again if it fails."""

    def __init__(self, work: Callable[[], None], what_waits: str) -> None:
        self._work, self._what_waits = work, what_waits
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self.wake()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self.wake()
        self._thread.join()

    def wake(self) -> None:
        self._woken.set()

    def _run(self) -> None:
        while self._woken.wait() and not self._stopped.wait(_GATHERING_SECONDS):
            self._woken.clear()
            try:
                self._work()
            except Exception as error:  # Such as a second writer or a full disk.
                log(f"warning: {self._what_waits} are waiting to be taught. {error}")
                self._stopped.wait(_RETRY_SECONDS)
                self.wake()
