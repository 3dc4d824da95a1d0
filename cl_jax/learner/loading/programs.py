"""A frozen encoder as an ONNX program in the cache, so that a command on a CPU needs no JAX.

Each encoder has one folder there. It is made again if it is damaged, or other code made it.
"""

import contextlib
import hashlib
import importlib.util
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import filelock

from cl_jax._util import cache, process

PROGRAM = "encoder.onnx"
_STAMP = "stamp.json"


def kept(identity: object, write: Callable[[Path], None]) -> Path | None:
    """Gives the folder that `write` fills, or None if the encoder is to run in JAX."""
    if _has_accelerator():
        return None
    folder = process.cache_dir() / "programs" / hashlib.sha256(repr(identity).encode()).hexdigest()
    try:
        if not _is_whole(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(folder.with_suffix(".lock")):
                if not _is_whole(folder):
                    _rewrite(folder, write)
    except (OSError, NotImplementedError):  # A read-only cache, or a user's own architecture.
        return None
    with contextlib.suppress(OSError):
        os.utime(folder)
    return folder


def _rewrite(folder: Path, write: Callable[[Path], None]) -> None:
    cache.sweep()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        write(folder)
        (folder / _STAMP).write_text(_stamp(folder))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / _STAMP).read_text(errors="replace") == _stamp(folder)
    except FileNotFoundError:
        return False


def _stamp(folder: Path) -> str:
    files = {path.name: cache.sha256(path) for path in folder.iterdir() if path.name != _STAMP}
    return json.dumps({"code": cache.code_checksum(), "files": files}, sort_keys=True)


def _has_accelerator() -> bool:
    """JAX is asked only if something is installed with which it could find one."""
    plugins = "jax_plugins", "libtpu"
    if os.environ.get("CL_JAX_PLAN") != "accelerator" and not any(map(_is_installed, plugins)):
        return False
    from cl_jax.core import plan

    return plan.current().accelerated


def _is_installed(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None
