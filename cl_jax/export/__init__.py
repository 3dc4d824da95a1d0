"""A version of a model as a folder that predicts without JAX."""

import contextlib
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import filelock

from cl_jax._util import process
from cl_jax.runtime import export as runtime
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.record import Record

if TYPE_CHECKING:
    from cl_jax.loading.pipeline import ModelPipeline

_OUR_FILES = re.compile(
    r"(encoder|head|verifier)\.(onnx|data)|(export|\w*tokenizer)\.json|(predictor|serve)\.py|README\.md"
    r"|\w+\.npz|requirements(-serve)?\.txt|Dockerfile|runtime_\w+|__pycache__|\.DS_Store"
)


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
    runtime.import_onnxruntime()
    from cl_jax.export import checking, files  # Late: they need JAX.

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
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else {folder.name}
    if names and not (runtime.SETTINGS in names and all(map(_OUR_FILES.fullmatch, names))):
        raise UserError(f"{folder} holds other files than an export's. Choose a new folder.")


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
