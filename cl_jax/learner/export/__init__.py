"""A version of a model as a folder that predicts without JAX."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import filelock

from cl_jax._util import process
from cl_jax.runtime import export as runtime
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.record import Record

if TYPE_CHECKING:
    from cl_jax.learner.loading.pipeline import ModelPipeline

# Python and macOS add these to a folder by themselves.
_LITTER = "__pycache__", ".DS_Store"


class Exported(TypedDict):
    """An export's check on some `rows`, which `checked_on` describes.

    It has the share that get the model's answer, in percent, the largest difference of a score,
    and the lowest cosine between the two's features.
    """

    version: int
    int8: bool
    bytes: int
    rows: int
    checked_on: str
    agreement: float
    score_difference: float
    cosine: float


def write(
    pipeline: "ModelPipeline", number: int, folder: Path, *, int8: bool, rows: Sequence[Record] = ()
) -> Exported:
    """The folder appears only once it is whole and checked. It may replace an earlier export.

    Args:
      rows: the user's own, to check it on.
    """
    from cl_jax.learner.export import checking, files  # Late: they need JAX.

    pipeline.require_classes()
    folder = folder.resolve()
    _require_replaceable(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _scratch_beside(folder) as scratch:
        new = scratch / "new"
        new.mkdir()
        files.write(pipeline, number, new, int8=int8)
        check = checking.compare(pipeline, runtime.load(new), rows, int8=int8)
        size = sum(path.stat().st_size for path in new.rglob("*"))
        result = Exported(version=number, int8=int8, bytes=size, **check)
        files.write_card(pipeline, result, new)
        process.stop_if_interrupted()
        if folder.exists():
            folder.rename(scratch / "old")
        new.rename(folder)
    return result


def _require_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    if folder.is_file():
        raise UserError(f"{folder} is a file. Choose a new folder.")
    paths = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    found = {path.as_posix() for path in paths if set(path.parts).isdisjoint(_LITTER)}
    ours = runtime.listed_files(folder) if runtime.SETTINGS in found else []
    if others := sorted(name for name in found if not any(fnmatch(name, x) for x in ours)):
        raise UserError(
            f"{folder} holds other files than an export's, such as {others[0]}. Move them, or "
            "choose a new folder."
        )


@contextlib.contextmanager
def _scratch_beside(folder: Path) -> Iterator[Path]:
    """Its name is always the same, so the next export clears what a killed one left."""
    scratch = folder.with_name(f".{folder.name}.unfinished")
    scratch.mkdir(exist_ok=True)
    try:
        lock = filelock.FileLock(scratch / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"Another process is exporting to {folder}. Try later.") from error
    try:
        with lock:
            for part in ("new", "old"):
                shutil.rmtree(scratch / part, ignore_errors=True)
            yield scratch
    except OSError as error:
        raise UserError(f"Could not write {folder}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
