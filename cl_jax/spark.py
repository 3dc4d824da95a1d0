"""An export as a Spark column function, for more rows than one machine can answer."""

import hashlib
import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cl_jax.runtime import export
from cl_jax.runtime.answers import AnswerOptions
from cl_jax.runtime.errors import UserError, needs_extra

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

__all__ = ["predict_udf"]

_ANSWER = "label string, score double, reason string"
_GUESSES = "array<struct<label: string, score: double>>"
_SHIPPED: "weakref.WeakKeyDictionary[SparkSession, set[str]]" = weakref.WeakKeyDictionary()


def predict_udf(
    folder: str | os.PathLike[str],
    *,
    top_k: int | None = None,
    abstain: bool = True,
    threshold: float | None = None,
) -> Callable[..., Any]:
    """Gives a function from a column to a struct of `label`, `score`, `reason` and any lists.

    The column holds texts, or structs with the fields of a row. A null or bad row gets a `reason`.
    The active session ships the export to its executors, which need pandas, pyarrow and the
    export's `requirements.txt`, but neither cl_jax nor JAX. Each task uses its own cores only.
    """
    with needs_extra("spark"):
        import pandas as pd
        from pyspark.sql import SparkSession, functions

    AnswerOptions(top_k, abstain, threshold).checked()
    session = SparkSession.getActiveSession()
    if session is None:
        raise UserError("Start a SparkSession before predict_udf.")
    path = Path(os.path.expanduser(folder))
    if not (path / export.SETTINGS).is_file():
        raise UserError(f"{path} is not an export. `cl-jax export MODEL DIR` writes one.")
    rule = export.load(path, threads=1).rule  # A damaged one fails here, not on every executor.
    name = _shipped(path, session)
    lists = ["top"] if top_k else []
    if rule.gives_sets:
        lists.append("labels")
    fields = ["label", "score", "reason", *lists]

    # Spark pickles this function by value, so it must use nothing of cl_jax's.
    def predict(batches: Iterator[pd.Series]) -> Iterator[pd.DataFrame]:
        import os
        import runpy
        import sys
        import types

        from pyspark import SparkFiles, TaskContext

        if name not in sys.modules:  # A worker process serves many tasks, and loads it once.
            os.environ["TOKENIZERS_PARALLELISM"] = "false"  # It would start a thread on every core.
            copy = Path(SparkFiles.get(name))
            context: Any = TaskContext.get()
            holder: Any = types.ModuleType(name)
            holder.model = runpy.run_path(str(copy / "predictor.py"))["load"](copy, context.cpus())
            sys.modules[name] = holder
        model = sys.modules[name].model
        for batch in batches:
            known = batch.astype(object).where(batch.notna(), None)
            rows = known.to_dict("records") if isinstance(batch, pd.DataFrame) else known.tolist()
            answers = model.predict(
                rows, top_k=top_k, abstain=abstain, threshold=threshold, keep_going=True
            )
            yield pd.DataFrame({field: [a.get(field) for a in answers] for field in fields})

    return functions.pandas_udf(
        predict, ", ".join([_ANSWER, *(f"{key} {_GUESSES}" for key in lists)])
    )


def _shipped(folder: Path, session: "SparkSession") -> str:
    """Adds the export to the session as an archive, under a name that its content decides."""
    from cl_jax.learner.export import code

    files = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix in (".onnx", ".data", ".json", ".npz")
    ]
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    name = f"cl_jax_export_{digest.hexdigest()[:16]}"
    if name not in (shipped := _SHIPPED.setdefault(session, set())):
        scratch = Path(tempfile.mkdtemp(prefix="cl_jax_spark_"))
        weakref.finalize(session, shutil.rmtree, scratch, ignore_errors=True)
        copy = scratch / "export"
        copy.mkdir()
        for path in files:
            shutil.copy(path, copy)
        code.write(copy)  # Today's runtime, since an older export's own cannot pass on bad rows.
        with zipfile.ZipFile(scratch / f"{name}.zip", "w") as archive:
            for path in copy.rglob("*"):
                archive.write(path, path.relative_to(copy))
        if not hasattr(session, "sparkContext"):  # It is a client of Spark Connect.
            session.addArtifacts(f"{archive.filename}#{name}", archive=True)
        elif not any(name in listed for listed in session.sparkContext.listArchives):
            session.sparkContext.addArchive(f"{archive.filename}#{name}")
        shipped.add(name)
        shutil.rmtree(copy)
    return name
