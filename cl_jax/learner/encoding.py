"""A saved model's encoder: found, checked against its record, and ready to run."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from cl_jax import configs
from cl_jax.data import prompts
from cl_jax.data.examples import Example
from cl_jax.engine import Engine
from cl_jax.errors import UserError
from cl_jax.learner.snapshot import EncoderRecord, Header
from cl_jax.method import Sizes
from cl_jax.models import pretrained
from cl_jax.readers import Record
from cl_jax.rows import Rows
from cl_jax.sharding import Devices

DEFAULT_ENCODERS = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "relation": "google-bert/bert-base-uncased",
}
# Stored features depend on these, so they are part of the format.
_WINDOW, _TEXT_TOKENS = 128, 4096


def record_of(name: str) -> EncoderRecord:
    folder = pretrained.locate(name)
    if Path(os.path.expanduser(name)).is_dir():
        name, revision = str(folder.resolve()), None
    else:
        revision = folder.name if re.fullmatch("[0-9a-f]{40}", folder.name) else None
    return EncoderRecord(name=name, revision=revision, sha256=pretrained.hashes(folder))


def find(record: EncoderRecord, override: str | None) -> Path:
    """The folder of the recorded encoder, or of the copy that the user names."""
    name = override or record.name
    if not override and Path(name).is_absolute() and not Path(name).is_dir():
        raise UserError(f"The model's encoder is gone from {name}. Name a copy with --encoder.")
    folder = pretrained.locate(name, revision=record.revision if name == record.name else None)
    found = pretrained.hashes(folder)
    if differing := [file for file in record.sha256 if found.get(file) != record.sha256[file]]:
        revision = f" at revision {record.revision}" if record.revision else ""
        raise UserError(
            f"The model was taught with the encoder {record.name}{revision}, but {name} has "
            f"another {differing[-1]}. Name a copy of the original with --encoder."
        )
    return folder


class Encoding:
    """The tokenizer and the engine that all versions of a model share.

    Attributes:
      trains: whether the method changes the encoder.
      length: the width of rows that are stored.
    """

    def __init__(self, header: Header, override: str | None) -> None:
        self._header = header
        folder, self._relations = find(header.encoder, override), header.kind == "relation"
        method = configs.resolve({"method": header.method}).build_method()
        config = pretrained.load_config(folder, pooling="readout" if self._relations else "mean")
        self.length = min(_WINDOW, config.positions)
        model = pretrained.PretrainedBert(folder, config, window=self.length, packed=False)
        self.engine = Engine(model, method, Sizes(1, 1), Devices())
        self._tokenizer, self._prompt = pretrained.load_tokenizer(folder), method.prompt()
        self.no_rows = Rows.from_tokens([], 0, self.length)
        self.pretrained = jax.tree.map(
            np.array, self.engine.start(jax.random.key(0), self.no_rows).weights
        )
        self.trains = bool(self.pretrained)

    def serves(self, header: Header) -> bool:
        own = self._header
        return (header.kind, header.encoder, header.method) == (own.kind, own.encoder, own.method)

    def rows(self, records: Sequence[Record], labels: Sequence[int] | None = None) -> Rows:
        """A frozen encoder reads a long text in windows; one that trains reads the first."""
        if stray := next((r for r in records if bool(r.entities) != self._relations), None):
            raise UserError(
                f"{stray.origin}: this model reads entity pairs, but the row has no head and tail."
                if self._relations
                else f"{stray.origin}: this model reads plain texts, but the row has entities."
            )
        examples = [
            Example(record.text, label, record.entities, origin=record.origin)
            for record, label in zip(records, labels or [0] * len(records), strict=True)
        ]
        if self._relations or self.trains:
            return prompts.tokenize(examples, self._tokenizer, self.length, self._prompt)
        return prompts.tokenize(examples, self._tokenizer, _TEXT_TOKENS, self._prompt, trim=True)

    def names(self, names: dict[int, str]) -> Rows:
        return prompts.tokenize_names(
            names, self._relations, self._tokenizer, self.length, self._prompt
        )
