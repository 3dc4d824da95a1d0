"""A model folder's versions, opened: as snapshots, with their encoders, and ready to answer."""

import contextlib
import threading
from pathlib import Path

from cl_jax import methods
from cl_jax._util import runtime
from cl_jax._util.errors import UserError
from cl_jax.learner import choosing, format
from cl_jax.learner.encoder import LoadedEncoder
from cl_jax.learner.predictor import Predictor
from cl_jax.learner.snapshot import Header, Snapshot
from cl_jax.learner.store import Store

MIGRATION = "migrate to "


class Versions:
    """It keeps the last predictor and the last two encoders. Many threads can use it.

    Attributes:
      encoder_name: a new model's encoder, or a copy of one that the model has.
      named_methods: those that the user has named, and so allows to be imported.
    """

    def __init__(self, folder: Path, encoder: str | None, method: str | None) -> None:
        self.store, self.encoder_name, self.method = Store(folder), encoder, method
        self.named_methods = {method}
        self.encoders: list[LoadedEncoder] = []
        self._predictor: tuple[str, Predictor] | None = None
        self._lock = threading.RLock()

    def snapshot(self, number: int | None = None) -> Snapshot:
        return format.from_arrays(self.store.read(self.store.find(number)))

    def predictor(self, number: int | None = None) -> Predictor:
        """By default the version that is current in the folder at this moment."""
        runtime.require_unforked()
        version, last = self.store.find(number), self._predictor
        if last is None or last[0] != version.sha256:
            with self._lock:
                if (last := self._predictor) is None or last[0] != version.sha256:
                    snapshot = self.snapshot(version.number)
                    with (encoder := self.encoder(snapshot.header)).lock:
                        self._predictor = last = version.sha256, Predictor(snapshot, encoder)
        return last[1]

    def encoder(self, header: Header, name: str | None = None) -> LoadedEncoder:
        """`name` says where it is, in place of `encoder_name`."""
        runtime.require_unforked()
        self.require_method(header.method["name"])
        with self._lock:
            found = next((own for own in self.encoders if own.serves(header)), None)
            found = found or LoadedEncoder(header, self._folder(header, name or self.encoder_name))
            self.encoders = [found, *(own for own in self.encoders if own is not found)][:2]
            return found

    def require_method(self, own: str, asked: str | None = None) -> None:
        """Comes before anything that imports a model's method."""
        for name in {asked, self.method} - {None, own}:
            raise UserError(f"The model's method is {own}. Start a new model to use {name}.")
        if own not in methods.PACKAGED and own not in self.named_methods:
            raise UserError(
                f"The model's method is {own!r}, which is not part of cl_jax. If you trust that "
                f"code, name it to have it imported: --method {own}, or method={own!r} in Python."
            )

    def _folder(self, header: Header, name: str | None) -> Path:
        try:
            return choosing.find(header.encoder, header.kind, name)
        except UserError:
            if not (name and self._is_of_another_version(name)):
                raise
        return choosing.find(header.encoder, header.kind, None)

    def _is_of_another_version(self, name: str) -> bool:
        """Whether this names the encoder on either side of a migration."""
        migrations = [
            own for own in self.store.index().versions if own.action.startswith(MIGRATION)
        ]
        for number in (n for own in migrations for n in (own.parent, own.number)):
            with contextlib.suppress(UserError):
                header = self.snapshot(number).header
                return bool(choosing.find(header.encoder, header.kind, name))
        return False
