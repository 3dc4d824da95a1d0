"""A model that lives in memory, with no folder and no history.

Pickled estimators name `cl_jax.learner.memory.Model`, so it keeps this path.
"""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from cl_jax._util import process
from cl_jax.learner import inputs, kinds
from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.kinds.kind import Choices, Lesson
from cl_jax.learner.loading import presets
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.storage import formats, upgrade
from cl_jax.learner.storage.index import FORMAT, Change
from cl_jax.learner.storage.version import Settings, Version
from cl_jax.learner.teaching import notices
from cl_jax.learner.teaching.draft import Draft
from cl_jax.runtime.chunks import chunks, rows_at_once
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.record import Record

# The last two that were used. Cross-validation would otherwise load one for every fold.
_encoders: list[Encoder] = []


def labelled(records: Sequence[Record], labels: Sequence[str | tuple[str, ...]]) -> list[Record]:
    if not records:
        raise UserError("There are no rows.")
    for record in records:
        if not record.text:
            raise UserError(f"{record.origin}: the text is empty.")
    return [
        dataclasses.replace(record, label=given)
        if isinstance(given, str)
        else dataclasses.replace(record, labels=given)
        for record, given in zip(records, labels, strict=True)
    ]


class Model:
    """It never changes. It pickles as the arrays that a saved version has."""

    def __init__(self, version: Version) -> None:
        self._version = version

    @classmethod
    def blank(cls, rows: Sequence[Record], choices: Choices, encoder: str | None) -> Self:
        return cls(Version.blank(kinds.new_settings(choices, Lesson(rows), encoder)))

    def taught(self, rows: Sequence[Record]) -> "Model":
        encoder = _encoder(self._version.settings)
        with encoder.lock:
            draft = Draft(self._version, encoder)
            notices.about_rows(rows, draft.table, ())
            draft.add(draft.statements(Lesson(rows)), inputs.source_name(rows, ()))
            draft.settle()
            if not draft.changed:
                return self
            arrays = formats.to_arrays(draft.finished())
        return Model(formats.from_arrays({key: np.array(array) for key, array in arrays.items()}))

    def probabilities(self, records: Sequence[Record]) -> tuple[Sequence[str], np.ndarray]:
        """Gives the labels, and each one's chance for each row. An empty text has zeros."""
        pipeline = self._pipeline
        classes = len(pipeline.labels)
        parts = chunks(records, rows_at_once(classes))
        found = [pipeline.assess(part, abstain=False).probabilities for part in parts]
        return pipeline.labels, np.concatenate([np.zeros((0, classes)), *found], dtype=np.float64)

    @property
    def threshold(self) -> float:
        return self._version.rule.threshold

    def save(self, path: Path) -> None:
        folder = ModelFolder(path, None, None)
        with folder.writing(may_create=True):
            if folder.has_model():
                raise UserError(f"{path} holds a model already. Choose a new folder.")
            folder.save(self._version, Change(kind="save", summary="save"))

    def __getstate__(self) -> dict[str, Any]:
        return {"format": FORMAT, "arrays": formats.to_arrays(self._version)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise UserError(f"This model has format {state['format']}; upgrade cl_jax to open it.")
        self._version = formats.from_arrays(upgrade.upgraded(state["arrays"]))

    @functools.cached_property
    def _pipeline(self) -> ModelPipeline:
        settings = self._version.settings
        return kinds.of(settings).pipeline(self._version, _encoder(settings))


def _encoder(settings: Settings) -> Encoder:
    process.require_unforked()
    encoder = next((loaded for loaded in list(_encoders) if loaded.serves(settings)), None)
    if encoder is None:
        files = functools.partial(presets.find, settings.encoder, settings.pairs, None)
        encoder = Encoder(settings, lambda: kinds.of(settings).load(settings, files()))
    _encoders[:] = [encoder, *(loaded for loaded in _encoders if loaded is not encoder)][:2]
    return encoder
