"""The version that is being served, and the move to the next."""

import dataclasses
import sys
import threading
from collections.abc import Hashable, Mapping
from typing import Any, Self

from cl_jax._util.errors import needs_extra
from cl_jax.learner import export
from cl_jax.learner.extraction import Extractor
from cl_jax.learner.finders import Finders
from cl_jax.learner.judging import Judge
from cl_jax.learner.versions import Versions

_POLL_SECONDS, _RETRY_POLLS = 0.1, 100


@dataclasses.dataclass(frozen=True)
class Served:
    """A warm version. Only a model of entity pairs has an extractor."""

    version: int
    judge: Judge
    extractor: Extractor | None
    exported: bool


class Watcher:
    """Inside `with`, a thread looks at the folder. A version that does not load changes nothing.

    Attributes:
      fault: why the folder's current version is not the one being served, if it is not.
    """

    def __init__(self, versions: Versions, finding: Mapping[str, Any]) -> None:
        self._versions, self._finding, self._finders = versions, finding, Finders()
        self._settings = versions.store.folder / export.SETTINGS
        self._exported, self._stopped = self._settings.exists(), threading.Event()
        self._loaded = self._stamp()
        self.current, self.fault = self._load(self._loaded), ""
        if self.current.extractor and finding["tagger"]:
            self._finders.choose(finding["tagger"], None)(["Warm up."])
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _stamp(self) -> tuple[int, Hashable]:
        if self._exported:
            own = self._settings.stat()
            return own.st_ino, own.st_mtime_ns
        version = self._versions.store.find()
        return version.number, version.sha256

    def _load(self, stamp: tuple[int, Hashable]) -> Served:
        judge: Judge
        if self._exported:
            with needs_extra("export"):
                from cl_jax.learner.export import runtime

            judge = own = runtime.load(self._settings.parent)
            version = own.settings["version"]
        else:
            judge, version = self._versions.predictor(stamp[0]), stamp[0]
        judge.warm_up()
        extractor = Extractor(judge, self._finders, **self._finding) if judge.pairs else None
        return Served(version, judge, extractor, self._exported)

    def _watch(self) -> None:
        failed, polls = None, 0
        while not self._stopped.wait(_POLL_SECONDS):
            stamp, polls = None, polls + 1
            try:
                if (stamp := self._stamp()) == failed and polls % _RETRY_POLLS:
                    continue
                if stamp != self._loaded:
                    self.current, self._loaded = self._load(stamp), stamp
                    print(f"Serving version {self.current.version}", file=sys.stderr, flush=True)
                failed, self.fault = None, ""
            except Exception as error:  # Whatever it is, the old version must go on serving.
                failed, fault = stamp, str(error) or repr(error)
                if fault != self.fault:
                    print(
                        f"warning: still serving version {self.current.version}. {fault}",
                        file=sys.stderr,
                        flush=True,
                    )
                self.fault = fault
