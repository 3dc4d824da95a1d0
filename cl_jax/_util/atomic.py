"""Replacing a file so that a kill, a power cut or a full disk leaves the old one or the new."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def temporary(path: Path) -> Path:
    return path.with_name(f".{path.name}.tmp")


def write(path: Path, content: bytes | memoryview, sync_folder: bool = True) -> None:
    """To write many files in one folder, pass `sync_folder=False` and call `sync` once."""
    with writing(path, sync_folder) as file:
        file.write(content)


@contextlib.contextmanager
def writing(path: Path, sync_folder: bool = True) -> Iterator[IO[bytes]]:
    try:
        with temporary(path).open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary(path).replace(path)
    finally:
        temporary(path).unlink(missing_ok=True)
    if sync_folder:
        sync(path.parent)


def sync(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Windows and some file systems cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
