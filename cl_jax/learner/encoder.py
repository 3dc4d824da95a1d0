"""A saved model's encoder: found, checked against its record, and ready to run."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cl_jax import configs
from cl_jax._util.errors import UserError
from cl_jax.core.rows import Rows
from cl_jax.data import prompts, readers
from cl_jax.data.example import Example
from cl_jax.data.readers import Record
from cl_jax.learner.snapshot import EncoderRecord, Header
from cl_jax.method import Sizes, State
from cl_jax.models import hub, pretrained
from cl_jax.training import stored
from cl_jax.training.sharding import Devices
from cl_jax.training.trainer import Trainer

DEFAULT_ENCODERS = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "relation": "google-bert/bert-base-uncased",
}
# Stored features depend on these, so they are part of the format.
_WINDOW, _TEXT_TOKENS = 128, 4096
_SMALLEST = Sizes(classes=16, rows=256)


def record_of(name: str) -> EncoderRecord:
    folder = hub.locate(name)
    if Path(os.path.expanduser(name)).is_dir():
        name, revision = str(folder.resolve()), None
    else:
        revision = folder.name if re.fullmatch("[0-9a-f]{40}", folder.name) else None
    return EncoderRecord(name=name, revision=revision, sha256=hub.hashes(folder))


def find(record: EncoderRecord, override: str | None) -> Path:
    """The folder of the recorded encoder, or of the copy that the user names."""
    name = override or record.name
    if not override and Path(name).is_absolute() and not Path(name).is_dir():
        raise UserError(f"The model's encoder is gone from {name}. Name a copy with --encoder.")
    folder = hub.locate(name, revision=record.revision if name == record.name else None)
    found = hub.hashes(folder)
    if differing := [file for file in record.sha256 if found.get(file) != record.sha256[file]]:
        revision = f" at revision {record.revision}" if record.revision else ""
        raise UserError(
            f"The model was taught with the encoder {record.name}{revision}, but {name} has "
            f"another {differing[-1]}. Name a copy of the original with --encoder."
        )
    return folder


def capacities(classes: int, rows: int) -> Sizes:
    """Room for what is taught. A capacity doubles when it is full, so that few updates compile."""
    doubled = (1 << max(count - 1, 0).bit_length() for count in (classes, rows))
    return Sizes(*map(max, doubled, dataclasses.astuple(_SMALLEST)))


class LoadedEncoder:
    """The tokenizer, the pretrained weights and the programs that all versions of a model share.

    Making one imports the header's method, so a user's own must have been named by the user.

    Attributes:
      trains: whether the method changes the encoder.
    """

    def __init__(self, header: Header, override: str | None) -> None:
        self._header = header
        folder, self._pairs = find(header.encoder, override), header.kind == "relation"
        self.method = configs.resolve({"method": header.method}).build_method()
        model = pretrained.load(
            folder, self._pairs, _WINDOW, dropout=self.method.encoder_dropout(), packed=False
        )
        self._length = model.window
        self.trainer = Trainer(model, self.method, _SMALLEST, Devices(), reuse_lower=False)
        self._tokenizer, self._prompt = hub.load_tokenizer(folder), self.method.prompt()
        self.no_rows = Rows.from_tokens([], 0, self._length)
        self._pretrained = self.trainer.first_weights(0, self.no_rows)
        self.trains = bool(self._pretrained)
        # A frozen encoder's features never go stale, so it may need no text again.
        blank = self.trainer.blank({}, self._length)
        self.keeps_tokens = self.trains or not blank.head.accumulates or blank.memory.capacity > 0

    def serves(self, header: Header) -> bool:
        own = self._header
        return (header.kind, header.encoder, header.method) == (own.kind, own.encoder, own.method)

    def state(self, arrays: Mapping[str, np.ndarray], sizes: Sizes) -> State:
        """A stored state, or with no arrays a blank one, laid out for these capacities."""
        if sizes != self.trainer.sizes:
            self.trainer.resize(sizes)
        blank = self.trainer.blank(self._pretrained, self._length)
        try:
            return self.trainer.place(stored.fill(blank, arrays) if arrays else blank)
        except stored.Mismatch as error:
            name = self._header.method["name"]
            raise UserError(
                f"The saved model does not fit {name} as it is now: {error}."
            ) from error

    def rows(self, records: Sequence[Record], labels: Sequence[int] | None = None) -> Rows:
        """A long text is read in windows, or only in its first if the model keeps tokens."""
        if stray := next((r for r in records if bool(r.entities) != self._pairs), None):
            raise UserError(
                f"{stray.origin}: this model reads entity pairs, but the row has no head and tail."
                if self._pairs
                else f"{stray.origin}: this model reads plain texts, but the row has entities."
            )
        examples = [
            Example(record.text, label, record.entities, origin=record.origin)
            for record, label in zip(records, labels or [0] * len(records), strict=True)
        ]
        if self._pairs or self.keeps_tokens:
            return prompts.tokenize(examples, self._tokenizer, self._length, self._prompt)
        return prompts.tokenize(examples, self._tokenizer, _TEXT_TOKENS, self._prompt, trim=True)

    def unlabelled(self) -> Rows | None:
        """The rows of the method's `unlabelled_file`."""
        path = self.method.unlabelled_file()
        return None if path is None else self.rows(readers.unlabelled(path, self._pairs))

    def names(self, names: dict[int, str]) -> Rows:
        return prompts.tokenize_names(
            names, self._pairs, self._tokenizer, self._length, self._prompt
        )
