"""Replacing a file so that a kill, a power cut or a full disk leaves the old one or the new."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def temporary(path: Path) -> Path:
    return path.with_name(f".{path.name}.tmp")


def write(path: Path, content: bytes | memoryview, sync_folder: bool = True) -> None:
    """For a caller that holds a lock on the path, and so can clear up after a kill.

    To write many files in one folder, pass `sync_folder=False` and call `sync` once.
    """
    with _replacing(path, temporary(path)) as file:
        file.write(content)
    if sync_folder:
        sync(path.parent)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """For a path that others may be writing too. The last to finish wins, with a whole file."""
    with _replacing(path, path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")) as file:
        yield file
    sync(path.parent)


@contextlib.contextmanager
def _replacing(path: Path, unfinished: Path) -> Iterator[IO[bytes]]:
    try:
        with unfinished.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(unfinished)):  # A full disk names no file.
            error.filename = str(path)
        raise
    finally:
        unfinished.unlink(missing_ok=True)


def sync(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Windows and some file systems cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
