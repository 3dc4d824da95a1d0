"""Small things that are slow to make, kept for later processes. Any of them may be deleted."""

import contextlib
import functools
import hashlib
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from cl_jax._util import atomic, process

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LARGE_FILE = 2**24
_SETTLED_SECONDS = 5  # A file's times are coarse, so they may not show a second write soon after.
_DAY = 24 * 3600
# For how many days an unused entry stays. Only release 0.2.0 wrote the last two folders.
_DAYS_KEPT = {"programs/*": 30, "compiled/*": 90, "*/.*.tmp": 1, "answering": 0, "traces": 0}


def kept(folder: str, made_from: object, make: Callable[[], bytes]) -> bytes:
    """Gives `make()`, which runs only if the cache has nothing whole for `repr(made_from)`."""
    path = process.cache_dir() / folder / hashlib.sha256(repr(made_from).encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(content).digest():
            return content
    content = make()
    with contextlib.suppress(OSError):  # The cache may be read-only.
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic.writing(path) as file:
            file.write(hashlib.sha256(content).digest() + content)
    return content


@functools.cache
def code_checksum() -> str:
    """That of this package's source, for whatever is kept that the source has made."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def sha256(path: Path) -> str:
    """The cache remembers a large file's until that is written to or replaced, as Git does."""

    def digest() -> bytes:
        with path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest().encode()

    file = path.stat()
    if file.st_size < _LARGE_FILE or time.time() - file.st_ctime < _SETTLED_SECONDS:
        return digest().decode()
    seen = path.resolve(), file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns
    return kept("hashes", seen, digest).decode()


def sweep() -> None:
    """Deletes what killed writes have left, and what has long been unused."""
    for pattern, days in _DAYS_KEPT.items():
        for path in process.cache_dir().glob(pattern):
            with contextlib.suppress(OSError):
                file = path.stat()
                used = file.st_mtime if path.is_dir() else max(file.st_mtime, file.st_atime)
                if time.time() - used >= days * _DAY and path.suffix != ".lock":
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
