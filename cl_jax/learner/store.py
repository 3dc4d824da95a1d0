"""A model folder: its versions, and an index that commits them.

    model.json               the index
    versions/N.safetensors   a version in format 1
    versions/N.json          a version in format 2: the names and sizes of its blocks, in order
    blocks/SHA256            a block. End to end, a version's blocks are one safetensors file

Replacing the index is the only step that changes what a reader sees. A save that stops before it
leaves only files that no listed version uses, which the next writer removes.
"""

import contextlib
import datetime
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock
import numpy as np
import pydantic
import safetensors.numpy

from cl_jax._util import atomic
from cl_jax._util.errors import UserError
from cl_jax.learner import blocks

FORMAT = 2
_INDEX, _VERSIONS, _BLOCKS, _LOCK = "model.json", "versions", "blocks", ".lock"


class Version(pydantic.BaseModel):
    """An entry of the index, whose fields are the stored keys.

    Attributes:
      parent: the version that this one was made from.
      sha256: of its file in `versions`.
    """

    number: pydantic.PositiveInt
    parent: int | None
    created: str
    action: str
    classes: int
    rows: int
    sha256: str
    format: int = 1


class Index(pydantic.BaseModel):
    """`format` is that of the newest save, so an earlier release refuses what it cannot read."""

    format: int = FORMAT
    current: int | None = None
    last_number: int = 0
    versions: list[Version] = []


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._known: tuple[object, Index] = None, Index()

    def index(self) -> Index:
        """Empty if the folder holds no model yet."""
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

    def find(self, number: int | None = None) -> Version:
        """A version's entry; by default the current one's."""
        index = self._unchanged_index()
        if index.current is None:
            raise UserError(f"There is no model at {self.folder}. `cl-jax learn` creates one.")
        wanted = index.current if number is None else number
        for version in index.versions:
            if version.number == wanted:
                return version
        known = ", ".join(str(version.number) for version in index.versions)
        why = ", which was pruned" if 0 < wanted <= index.last_number else ""
        raise UserError(f"{self.folder} has no version {wanted}{why}. It has {known}.")

    def read(self, version: Version) -> dict[str, np.ndarray]:
        try:
            if version.format == 1:
                content = blocks.checked(self._path(version), version.sha256)
            else:
                content = blocks.read(self.folder / _BLOCKS, [n for n, _ in self._blocks(version)])
        except blocks.Damaged as error:
            raise UserError(f"{error}. Restore it, or roll back to another version.") from error
        return safetensors.numpy.load(content)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the one write lock. A folder made for a model that never came is removed."""
        self.index()
        created = not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.folder / _LOCK).acquire(blocking=False)
        except filelock.Timeout as error:
            raise UserError(f"Another process is changing {self.folder}. Try later.") from error
        try:
            with lock:
                yield
        finally:
            if created and not (self.folder / _INDEX).exists():
                with contextlib.suppress(OSError):
                    (self.folder / _LOCK).unlink(missing_ok=True)
                    self.folder.rmdir()

    def add(
        self, arrays: Mapping[str, np.ndarray], action: str, classes: int, rows: int
    ) -> Version:
        """Saves a child of the current version, and makes it current."""
        index = self.index()
        content = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in arrays.items()})
        parts = blocks.split(content)
        listing = json.dumps({"blocks": [[name, len(block)] for name, block in parts]}).encode()
        version = Version(
            number=index.last_number + 1,
            parent=index.current,
            created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            action=action,
            classes=classes,
            rows=rows,
            sha256=hashlib.sha256(listing).hexdigest(),
            format=FORMAT,
        )
        with self._saving():
            if index.current is None:  # So that versions without an index always mean damage.
                self._commit(index)
            (self.folder / _VERSIONS).mkdir(exist_ok=True)
            atomic.write(self._path(version), listing)  # First: it marks a save that has begun.
            blocks.write(self.folder / _BLOCKS, parts)
            index.versions.append(version)
            index.current = index.last_number = version.number
            index.format = FORMAT
            self._commit(index)
        return version

    def make_current(self, version: Version) -> None:
        self.read(version)
        with self._saving():
            self._commit(self.index().model_copy(update={"current": version.number}))

    def prune(self, keep: int) -> list[int]:
        """Deletes all but `keep` versions, and returns their numbers.

        It keeps the current one, then those that it was made from, and then the newest others.
        """
        index, line = self.index(), [self.find().number]
        parents = {version.number: version.parent for version in index.versions}
        while (parent := parents[line[-1]]) in parents and parent not in line:
            line.append(parent)
        ranked = [*line, *sorted(parents.keys() - line, reverse=True)]
        self.read(self.find())  # Never trade whole versions for a damaged one.
        index.versions = [version for version in index.versions if version.number in ranked[:keep]]
        try:
            used = self._used(index.versions)
        except blocks.Damaged as error:
            raise UserError(f"{error}. Restore it, or keep fewer versions.") from error
        with self._saving():
            self._commit(index)
        # Here a failure must be heard: the user may be erasing data.
        blocks.keep_only(self.folder / _BLOCKS, used)
        self._tidy()
        return sorted(ranked[keep:])

    def sizes(self) -> dict[int, int]:
        """The bytes that each version adds to those listed before it."""
        sizes, seen = {}, set[str]()
        for version in self.index().versions:
            path = self._path(version)
            sizes[version.number] = path.stat().st_size if path.exists() else 0
            with contextlib.suppress(blocks.Damaged):
                own = dict(self._blocks(version))
                sizes[version.number] += sum(own[name] for name in own.keys() - seen)
                seen |= own.keys()
        return sizes

    def _unchanged_index(self) -> Index:
        """It is read again only if its file is another. Do not edit it."""
        try:
            own = os.stat(self.folder / _INDEX)
        except OSError:
            return self.index()
        stamp, known = (own.st_ino, own.st_size, own.st_mtime_ns, own.st_ctime_ns), self._known
        if known[0] != stamp:
            self._known = known = stamp, self.index()
        return known[1]

    def _path(self, version: Version) -> Path:
        suffix = "safetensors" if version.format == 1 else "json"
        return self.folder / _VERSIONS / f"{version.number}.{suffix}"

    def _blocks(self, version: Version) -> list[tuple[str, int]]:
        if version.format == 1:
            return []
        return json.loads(blocks.checked(self._path(version), version.sha256))["blocks"]

    def _used(self, versions: list[Version]) -> set[str]:
        return {name for version in versions for name, _ in self._blocks(version)}

    def _commit(self, index: Index) -> None:
        atomic.write(self.folder / _INDEX, (index.model_dump_json(indent=1) + "\n").encode())
        self._known = None, index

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
            raise UserError(f"Could not save {self.folder}: {cause}. It is unchanged.") from error

    def _tidy(self) -> None:
        """Removes the versions that the index does not list: their blocks, and then their files."""
        versions, folder = self.index().versions, self.folder / _VERSIONS
        patterns = "[0-9]*.safetensors", "[0-9]*.json", atomic.temporary(Path("*")).name
        unlisted = {path for p in patterns for path in folder.glob(p)} - set(
            map(self._path, versions)
        )
        if not unlisted:
            return
        try:
            used = self._used(versions)
        except blocks.Damaged:  # Any block may be that version's, so all stay until it is pruned.
            return
        blocks.keep_only(self.folder / _BLOCKS, used)
        for path in unlisted:
            path.unlink(missing_ok=True)
