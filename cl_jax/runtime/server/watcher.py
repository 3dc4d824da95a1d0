"""The version that is being served, and the move to the next."""

import dataclasses
import sys
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Protocol, Self

from .. import export
from ..errors import printable
from ..extraction import Extractor
from ..pipeline import Pipeline

_POLL_SECONDS = 0.1
_POLLS_BETWEEN_RETRIES = 100


class Source(Protocol):
    """A folder that holds a model or an export."""

    exported: bool

    def stamp(self) -> Hashable:
        """Gives, cheaply, a value that changes whenever the current version does."""

    def load(self) -> tuple[int, Pipeline]:
        """Gives the current version's number and pipeline."""


class ExportSource:
    exported = True

    def __init__(self, folder: Path, threads: int | None) -> None:
        self._folder = folder
        self._threads = threads

    def stamp(self) -> Hashable:
        status = (self._folder / export.SETTINGS).stat()
        return status.st_ino, status.st_mtime_ns

    def load(self) -> tuple[int, Pipeline]:
        pipeline = export.load(self._folder, self._threads)
        return pipeline.settings["version"], pipeline


@dataclasses.dataclass(frozen=True)
class Served:
    """A warm version. Only a model of entity pairs has an extractor."""

    version: int
    pipeline: Pipeline
    extractor: Extractor | None


def log(message: object) -> None:
    """Writes one line, whatever a client has put in the message."""
    print(printable(message), file=sys.stderr, flush=True)


class Watcher:
    """Inside `with`, a thread looks at the folder. A version that does not load changes nothing.

    Attributes:
      fault: why the folder's current version is not the one being served, if it is not.
    """

    def __init__(self, source: Source, extractor_of: Callable[[Pipeline], Extractor]) -> None:
        self.source = source
        self.fault = ""
        self._extractor_of = extractor_of
        self._loaded_stamp = source.stamp()
        self.current = self._load()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _load(self) -> Served:
        version, pipeline = self.source.load()
        pipeline.warm_up()
        return Served(version, pipeline, self._extractor_of(pipeline) if pipeline.pairs else None)

    def _watch(self) -> None:
        failed_stamp = None
        polls = 0
        while not self._stopped.wait(_POLL_SECONDS):
            polls += 1
            stamp = None
            try:
                stamp = self.source.stamp()
                if stamp == failed_stamp and polls % _POLLS_BETWEEN_RETRIES:
                    continue
                if stamp != self._loaded_stamp:
                    self.current = self._load()
                    self._loaded_stamp = stamp
                    log(f"Serving version {self.current.version}")
                failed_stamp = None
                self.fault = ""
            except Exception as error:  # Whatever it is, the old version must go on serving.
                failed_stamp = stamp
                fault = str(error) or repr(error)
                if fault != self.fault:
                    log(f"warning: still serving version {self.current.version}. {fault}")
                self.fault = fault
