"""A model's folder, opened: its versions, their encoders and their pipelines."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from pathlib import Path

from cl_jax._util import process
from cl_jax.learner import kinds
from cl_jax.learner.loading import presets
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.results import Outcome
from cl_jax.learner.storage import formats, upgrade
from cl_jax.learner.storage.index import Change, Entry
from cl_jax.learner.storage.journal import Journal
from cl_jax.learner.storage.store import Store
from cl_jax.learner.storage.version import Settings, Version
from cl_jax.runtime.errors import UserError


class ModelFolder:
    """It keeps the last pipeline and the last two encoders. Many threads can use it.

    Attributes:
      encoder_name: a new model's encoder, or a copy of one that the model has.
      named_methods: those that the user has named, and so allows to be imported.
    """

    def __init__(self, path: Path, encoder_name: str | None, method: str | None) -> None:
        self.store = Store(path)
        self.encoder_name = encoder_name
        self.method = method
        self.named_methods = {method}
        self.encoders: list[Encoder] = []
        self._last_pipeline: tuple[str, ModelPipeline] | None = None
        self._loading = threading.RLock()
        self._writing = threading.RLock()

    def has_model(self) -> bool:
        return self.store.index().current is not None

    def version(self, number: int | None = None) -> Version:
        return self._read(self.store.find(number))

    @contextlib.contextmanager
    def writing(self, *, may_create: bool = False) -> Iterator[None]:
        if not may_create:
            self.store.find()
        with self._writing, self.store.writing():
            if journal := Journal.existing(self.store.folder):
                journal.settle_saved(self.store.index().last_number)
            yield

    def save(self, version: Version, change: Change) -> Entry:
        """Call it inside `writing`."""
        process.stop_if_interrupted()
        arrays = formats.to_arrays(version)
        entry = self.store.add(arrays, change, len(version.classes), version.row_count())
        if derived := formats.derived_arrays(version):
            self.store.keep_derived(entry, derived)
        return entry

    def pipeline(self, number: int | None = None) -> ModelPipeline:
        """By default it is of the version that is current in the folder at this moment."""
        entry = self.store.find(number)
        process.require_unforked()
        last = self._last_pipeline
        if last is None or last[0] != entry.sha256:
            with self._loading:
                last = self._last_pipeline
                if last is None or last[0] != entry.sha256:
                    version = self._read(entry)
                    encoder = self.encoder(version.settings)
                    last = entry.sha256, kinds.of(version.settings).pipeline(version, encoder)
                    self._last_pipeline = last
        return last[1]

    def encoder(self, settings: Settings, name: str | None = None) -> Encoder:
        """`name` says where it is, in place of `encoder_name`."""
        process.require_unforked()
        self.require_method(settings.method["name"])
        with self._loading:
            encoder = next((loaded for loaded in self.encoders if loaded.serves(settings)), None)
            if encoder is None:
                copy = name or self.encoder_name
                files = functools.cache(lambda: self._encoder_files(settings, copy))
                encoder = Encoder(settings, lambda: kinds.of(settings).load(settings, files()))
                if copy:  # A wrong one is refused even if the cache has made it needless.
                    files()
            others = [loaded for loaded in self.encoders if loaded is not encoder]
            self.encoders[:] = [encoder, *others[:1]]
            return encoder

    def require_method(self, stored: str, asked: str | None = None) -> None:
        """Comes before anything that imports a model's method."""
        for name in {asked, self.method} - {None, stored}:
            raise UserError(f"The model's method is {stored}. Start a new model to use {name}.")
        if ":" in stored and stored not in self.named_methods:
            raise UserError(
                f"The model's method is {stored!r}, which is not part of cl_jax. If you trust that "
                f"code, name it to have it imported: --method {stored}, or method={stored!r} in "
                "Python."
            )

    def _read(self, entry: Entry) -> Version:
        return formats.from_arrays(
            {**upgrade.upgraded(self.store.read(entry)), **self.store.derived(entry)}
        )

    def _encoder_files(self, settings: Settings, copy: str | None) -> Path:
        try:
            return presets.find(settings.encoder, settings.pairs, copy)
        except UserError:
            if not (copy and self._is_of_another_version(copy, settings)):
                raise
        return presets.find(settings.encoder, settings.pairs, None)

    def _is_of_another_version(self, copy: str, tried: Settings) -> bool:
        """Says whether a name stands for the encoder on the other side of a migration."""
        seen = [tried.encoder]
        for entry in self.store.index().versions:
            with contextlib.suppress(UserError):
                settings = self.version(entry.number).settings
                if settings.encoder not in seen:
                    seen.append(settings.encoder)
                    return bool(presets.find(settings.encoder, settings.pairs, copy))
        return False


def outcome(entry: Entry, *, changed: bool) -> Outcome:
    return {
        "version": entry.number,
        "changed": changed,
        "action": entry.action,
        "classes": entry.classes,
        "rows": entry.rows,
    }
