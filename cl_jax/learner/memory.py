"""A model that lives in memory, with no folder and no history."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from cl_jax._util import runtime
from cl_jax._util.errors import UserError
from cl_jax.data.readers import Record
from cl_jax.learner import choosing, format, starting
from cl_jax.learner.chunks import chunks, rows_at_once
from cl_jax.learner.draft import Draft
from cl_jax.learner.encoder import LoadedEncoder
from cl_jax.learner.predictor import Predictor
from cl_jax.learner.snapshot import Header, Snapshot
from cl_jax.learner.store import FORMAT, Store

# The last two that were used. Cross-validation would otherwise load one for every fold.
_encoders: list[LoadedEncoder] = []


def labelled(records: Sequence[Record], labels: Sequence[str]) -> list[Record]:
    if empty := next((record for record in records if not record.text), None):
        raise UserError(f"{empty.origin}: the text is empty.")
    if not records:
        raise UserError("There are no rows.")
    return [dataclasses.replace(r, label=own) for r, own in zip(records, labels, strict=True)]


class Model:
    """It never changes. It pickles as the arrays that a saved version has."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @classmethod
    def blank(
        cls,
        rows: Sequence[Record],
        encoder: str | None,
        prefix: str | None,
        method: str,
        settings: Mapping[str, Any],
    ) -> Self:
        return cls(starting.blank(rows, encoder, prefix, method, settings))

    def taught(self, rows: Sequence[Record]) -> "Model":
        with (encoder := _encoder(self._snapshot.header)).lock:
            draft = Draft(self._snapshot, encoder)
            if not draft.learn(rows):
                return self
            arrays = format.to_arrays(draft.snapshot())
            return Model(format.from_arrays({key: np.array(own) for key, own in arrays.items()}))

    def logits(self, records: Sequence[Record]) -> tuple[Sequence[str], np.ndarray]:
        """The labels, and each row's calibrated logits for them. An empty text has zeros."""
        predictor, classes = self._predictor, len(self._predictor.labels)
        parts = chunks(records, rows_at_once(classes), live=False)
        scores = [predictor.judge(part, abstain=False).scores for part in parts]
        sharpness = predictor.header.calibration.sharpness
        return predictor.labels, sharpness * np.concatenate([np.zeros((0, classes)), *scores])

    def save(self, folder: Path) -> None:
        with (store := Store(folder)).writing():
            if store.index().current is not None:
                raise UserError(f"{folder} holds a model already. Choose a new folder.")
            own = self._snapshot
            store.add(format.to_arrays(own), "save", len(own.header.ids()), len(own.taught))

    def __getstate__(self) -> dict[str, Any]:
        return {"format": FORMAT, "arrays": format.to_arrays(self._snapshot)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise UserError(f"This model has format {state['format']}; upgrade cl_jax to open it.")
        self._snapshot = format.from_arrays(state["arrays"])

    @functools.cached_property
    def _predictor(self) -> Predictor:
        with (encoder := _encoder(self._snapshot.header)).lock:
            return Predictor(self._snapshot, encoder)


def _encoder(header: Header) -> LoadedEncoder:
    runtime.require_unforked()
    found = next((own for own in list(_encoders) if own.serves(header)), None)
    found = found or LoadedEncoder(header, choosing.find(header.encoder, header.kind, None))
    _encoders[:] = [found, *(own for own in _encoders if own is not found)][:2]
    return found
