"""A version of a model as a folder that predicts without JAX."""

import shutil
import tempfile
from pathlib import Path

from cl_jax._util.errors import UserError, needs_extra
from cl_jax.learner.predictor import Predictor
from cl_jax.learner.results import Exported
from cl_jax.learner.store import Version

SETTINGS = "export.json"


def write(predictor: Predictor, version: Version, folder: Path, int8: bool) -> Exported:
    """The folder appears only once it is whole and checked. It may replace an earlier export."""
    with needs_extra("export"):
        from cl_jax.learner.export import checking, files, runtime

    folder = folder.resolve()
    if folder.exists():
        present = {path.name for path in folder.iterdir()} if folder.is_dir() else {""}
        if present and (SETTINGS not in present or any(not files.is_ours(own) for own in present)):
            raise UserError(f"{folder} holds other files than an export's. Choose a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        (new := Path(scratch, "new")).mkdir()
        files.write(predictor, version, new, int8)
        found = checking.compare(predictor, runtime.load(new), int8)
        size = sum(path.stat().st_size for path in new.rglob("*"))
        result = Exported(version=version.number, int8=int8, bytes=size, **found)
        files.write_card(predictor, result, new)
        if folder.exists():
            shutil.move(folder, Path(scratch, "old"))
        new.rename(folder)
    return result
