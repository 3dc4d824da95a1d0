"""Small things that are slow to make, kept for later processes. Any of them may be deleted."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

from cl_jax._util import atomic, process

_CHECKSUM_BYTES = hashlib.sha256().digest_size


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
