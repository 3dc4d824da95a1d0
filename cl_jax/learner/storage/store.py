"""A model folder: its versions, and an index that commits them.

    model.json               the index
    versions/N.safetensors   a version in format 1
    versions/N.json          a later version: the names and sizes of its blocks, in order
    blocks/SHA256            a block. End to end, a version's blocks are one safetensors file
    answering.npz            what follows from the current version, kept only to save time
    .lock                    the write lock

Replacing the index is the only step that changes what a reader sees. A save that stops before it
leaves only files that no listed version uses, which the next writer removes.
"""

import contextlib
import datetime
import errno
import hashlib
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import filelock
import numpy as np
import safetensors.numpy

from cl_jax._util import atomic
from cl_jax.learner.storage import blocks
from cl_jax.learner.storage.index import FORMAT, Change, Entry, Index
from cl_jax.runtime.errors import UserError

_INDEX = "model.json"
_DERIVED = "answering.npz"
_LOCK = ".lock"
_OWNER_ONLY = 0o700  # Much of a taught text can be rebuilt from what a model holds.


class Unavailable(UserError):
    """The folder cannot be changed just now, through no fault of the change."""


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._versions = folder / "versions"
        self._blocks = folder / "blocks"
        self._last_read: tuple[object, Index] = None, Index()

    def index(self) -> Index:
        """Reads the index, which is empty if the folder holds no model yet."""
        path = self.folder / _INDEX
        if not path.exists():
            ours = {_LOCK, atomic.temporary(path).name}
            if self.folder.is_file() or {p.name for p in self.folder.glob("*")} - ours:
                raise UserError(f"{self.folder} is not a model folder: it has no {_INDEX}.")
            return Index()
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise UserError(f"{path} has format {stored['format']}; upgrade cl_jax to open it.")
            return Index(**{key: stored[key] for key in Index.model_fields})
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UserError(f"{path} is damaged, or is not the index of a cl_jax model.") from error

    def find(self, number: int | None = None) -> Entry:
        """Gives a version's entry; by default the current one's."""
        index = self._cached_index()
        if index.current is None:
            raise UserError(f"There is no model at {self.folder}. `cl-jax learn` creates one.")
        wanted = index.current if number is None else number
        for entry in index.versions:
            if entry.number == wanted:
                return entry
        known = ", ".join(str(entry.number) for entry in index.versions)
        why = ", which was pruned" if 0 < wanted <= index.last_number else ""
        raise UserError(f"{self.folder} has no version {wanted}{why}. It has {known}.")

    def read(self, entry: Entry) -> dict[str, np.ndarray]:
        try:
            if entry.format == 1:
                content = blocks.checked(self._path(entry), entry.sha256)
            else:
                content = blocks.read(self._blocks, [name for name, _ in self._listing(entry)])
        except blocks.Damaged as error:
            if entry.number not in [listed.number for listed in self.index().versions]:
                cause = f"Version {entry.number} of {self.folder} was pruned while it was read"
                raise UserError(f"{cause}. Try again.") from error
            raise UserError(f"{error}. Restore it, or roll back to another version.") from error
        return safetensors.numpy.load(content)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the one write lock. A folder made for a model that never came is removed."""
        self.index()
        is_new = not self.folder.exists()
        self.folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
        if not (self.folder / _INDEX).exists():  # The user may have made the folder.
            with contextlib.suppress(PermissionError):
                self.folder.chmod(_OWNER_ONLY)
        try:
            lock = filelock.FileLock(self.folder / _LOCK).acquire(blocking=False)
        except filelock.Timeout as error:
            raise Unavailable(f"Another process is changing {self.folder}. Try later.") from error
        try:
            with lock:
                yield
        finally:
            if is_new and not (self.folder / _INDEX).exists():
                with contextlib.suppress(OSError):
                    (self.folder / _LOCK).unlink(missing_ok=True)
                    self.folder.rmdir()

    def add(
        self, arrays: Mapping[str, np.ndarray], change: Change, classes: int, rows: int
    ) -> Entry:
        """Saves a child of the current version, and makes it current."""
        index = self.index()
        content = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in arrays.items()})
        parts = blocks.split(content)
        listing = json.dumps({"blocks": [[name, len(block)] for name, block in parts]}).encode()
        entry = Entry(
            number=index.last_number + 1,
            parent=index.current,
            created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            action=change.summary,
            classes=classes,
            rows=rows,
            sha256=hashlib.sha256(listing).hexdigest(),
            format=FORMAT,
            change=change,
        )
        with self._saving():
            if index.current is None:  # So that versions without an index always mean damage.
                self._commit(index)
            self._versions.mkdir(exist_ok=True)
            atomic.write(self._path(entry), listing)  # First: it marks a save that has begun.
            blocks.write(self._blocks, parts)
            entries = [*index.versions, entry]
            self._drop_derived()
            self._commit(Index(current=entry.number, last_number=entry.number, versions=entries))
        return entry

    def keep_derived(self, entry: Entry, arrays: Mapping[str, np.ndarray]) -> None:
        """Call it inside `writing`, for the current version."""
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, of=entry.sha256, **arrays)
        with contextlib.suppress(OSError):
            atomic.write(self.folder / _DERIVED, content.getbuffer())

    def derived(self, entry: Entry) -> dict[str, np.ndarray]:
        """Gives nothing if they are another version's, or damaged."""
        try:
            with np.load(self.folder / _DERIVED) as stored:
                return dict(stored) if stored["of"] == entry.sha256 else {}
        except Exception:  # Damage can raise anything.
            return {}

    def make_current(self, entry: Entry) -> None:
        self.read(entry)
        with self._saving():
            self._drop_derived()
            self._commit(self.index().model_copy(update={"current": entry.number}))

    def prune(self, keep: int) -> list[int]:
        """Deletes all but the `keep` most important versions, and returns their numbers."""
        self.read(self.find())  # Never trade whole versions for a damaged one.
        index = self.index()
        ranked = index.by_importance()
        kept = [entry for entry in index.versions if entry.number in ranked[:keep]]
        doomed = [entry for entry in index.versions if entry not in kept]
        try:
            used = self._blocks_of(kept)
        except blocks.Damaged as error:
            raise UserError(f"{error}. Restore it, or keep fewer versions.") from error
        with self._saving():
            self._commit_on_full_disk(index.model_copy(update={"versions": kept}), doomed, used)
        # Here a failure must be heard: the user may be erasing data.
        blocks.keep_only(self._blocks, used)
        self._tidy()
        return sorted(ranked[keep:])

    def sizes(self) -> dict[int, int]:
        """Gives the bytes that each version adds to those listed before it."""
        sizes = {}
        seen: set[str] = set()
        for entry in self.index().versions:
            path = self._path(entry)
            sizes[entry.number] = path.stat().st_size if path.exists() else 0
            with contextlib.suppress(blocks.Damaged):
                listing = dict(self._listing(entry))
                sizes[entry.number] += sum(listing[name] for name in listing.keys() - seen)
                seen |= listing.keys()
        return sizes

    def _drop_derived(self) -> None:
        for path in self.folder.glob(f"*{_DERIVED}*"):
            path.unlink(missing_ok=True)

    def _cached_index(self) -> Index:
        """Reads the index again only if its file is another. Do not edit the result."""
        try:
            status = os.stat(self.folder / _INDEX)
        except OSError:
            return self.index()
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        last_stamp, index = self._last_read
        if last_stamp != stamp:
            index = self.index()
            self._last_read = stamp, index
        return index

    def _path(self, entry: Entry) -> Path:
        return self._versions / f"{entry.number}.{'safetensors' if entry.format == 1 else 'json'}"

    def _listing(self, entry: Entry) -> list[tuple[str, int]]:
        if entry.format == 1:
            return []
        return json.loads(blocks.checked(self._path(entry), entry.sha256))["blocks"]

    def _blocks_of(self, entries: Sequence[Entry]) -> set[str]:
        return {name for entry in entries for name, _ in self._listing(entry)}

    def _commit(self, index: Index) -> None:
        atomic.write(self.folder / _INDEX, (index.model_dump_json(indent=1) + "\n").encode())
        self._last_read = None, index

    def _commit_on_full_disk(self, index: Index, doomed: Sequence[Entry], used: set[str]) -> None:
        """If there is no room for the index, the doomed versions' files go before it, not after."""
        try:
            self._commit(index)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            blocks.keep_only(self._blocks, used)
            for entry in doomed:
                self._path(entry).unlink(missing_ok=True)
            self._commit(index)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            self._tidy()
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # The outcome stands; the next writer tidies.
                    self._tidy()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise Unavailable(f"Could not save {self.folder}: {cause}. It is unchanged.") from error

    def _tidy(self) -> None:
        """Removes the versions that the index does not list: their blocks, and then their files."""
        entries = self.index().versions
        patterns = "[0-9]*.safetensors", "[0-9]*.json", atomic.temporary(Path("*")).name
        present = {path for pattern in patterns for path in self._versions.glob(pattern)}
        unlisted = present - {self._path(entry) for entry in entries}
        if not unlisted:
            return
        try:
            used = self._blocks_of(entries)
        except blocks.Damaged:  # Any block may be that version's, so all stay until it is pruned.
            return
        blocks.keep_only(self._blocks, used)
        for path in unlisted:
            path.unlink(missing_ok=True)
