"""Answering a few rows without JAX, whose import takes longer than all the rest.

A process that has had to import JAX for that leaves two things for the next: the frozen encoder as
an ONNX program in the cache, and the version's rule in the model's folder. Both are made again if
they are stale or damaged, and every change of the model deletes the second.
"""

import contextlib
import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cl_jax._util import atomic, cache, process
from cl_jax.data.readers import Source
from cl_jax.learner.storage.index import Entry
from cl_jax.learner.storage.store import DERIVED, Store
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.export import Export, import_onnxruntime

if TYPE_CHECKING:
    from cl_jax.learner.loading.pipeline import ModelPipeline

_MOST_BYTES = 2**16
_MOST_ROWS = 256
_PROGRAM_FILES = "encoder.onnx", "tokenizer.json"


class _Saved(Export):
    def __init__(self, settings: dict[str, Any], rule: dict[str, np.ndarray]) -> None:
        self._given = settings, rule
        super().__init__(_programs() / settings["program"])

    def _contents(self, folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self._given


def would_pay(data: Source) -> bool:
    """Many rows are faster in JAX, and repay its import."""
    if "jax" in sys.modules:
        return False
    if isinstance(data, str | os.PathLike):
        return os.path.isfile(data) and os.path.getsize(data) <= _MOST_BYTES
    return isinstance(data, list | tuple) and len(data) <= _MOST_ROWS


def load(store: Store, entry: Entry) -> Export | None:
    try:
        with np.load(store.folder / DERIVED) as stored:
            rule = dict(stored)
        settings = json.loads(rule.pop("settings").tobytes())
        found = [
            entry.sha256,
            cache.code_checksum(),
            _checksum(_programs() / settings["program"]),
        ]
        return _Saved(settings, rule) if settings["made_from"] == found else None
    except Exception:  # Damage can raise anything, and nothing here is needed.
        return None


def save(store: Store, entry: Entry, pipeline: "ModelPipeline") -> None:
    """It does nothing for a model with weights of its own, or where it cannot write."""
    encoder = pipeline.encoder
    if pipeline.weights is not encoder.frozen or pipeline.own_scores or pipeline.passes:
        return
    import_onnxruntime()
    from cl_jax.learner.export import files

    settings, rule = files.contents(pipeline, entry.number, int8=False)
    described = cache.code_checksum(), encoder.settings.encoder, encoder.model.blueprint
    program = _programs() / hashlib.sha256(repr(described).encode()).hexdigest()
    with contextlib.suppress(OSError, UserError, NotImplementedError):
        if not _is_whole(program):
            _write_program(pipeline, program)
        made_from = [entry.sha256, cache.code_checksum(), (program / "checksum").read_text()]
        settings |= {"program": program.name, "made_from": made_from}
        rule["settings"] = np.frombuffer(json.dumps(settings).encode(), np.uint8)
        # It takes no lock, lest a reader make a writer fail.
        with atomic.writing(store.folder / DERIVED) as file:
            np.savez(file, allow_pickle=False, **rule)
        if store.find() != entry:
            (store.folder / DERIVED).unlink()


def _write_program(pipeline: "ModelPipeline", folder: Path) -> None:
    from cl_jax.learner.export import files

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        files.write_encoder(pipeline.engine, pipeline.weights, scratch / "encoder.onnx", False)
        pipeline.template.tokenizer.backend.save(str(scratch / "tokenizer.json"), pretty=False)
        (scratch / "checksum").write_text(_checksum(scratch))
        for path in scratch.iterdir():
            path.replace(folder / path.name)


def _is_whole(program: Path) -> bool:
    try:
        return (program / "checksum").read_bytes() == _checksum(program).encode()
    except OSError:
        return False


def _checksum(program: Path) -> str:
    digests = []
    for name in _PROGRAM_FILES:
        with (program / name).open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return "".join(digests)


def _programs() -> Path:
    return process.cache_dir() / "answering"
