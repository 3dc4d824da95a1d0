"""Replacing a file so that a kill, a power cut or a full disk leaves the old one or the new."""

import contextlib
import os
from pathlib import Path


def temporary(path: Path) -> Path:
    return path.with_name(f".{path.name}.tmp")


def write(path: Path, content: bytes) -> None:
    try:
        with temporary(path).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary(path).replace(path)
    finally:
        temporary(path).unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Windows and some file systems cannot sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
