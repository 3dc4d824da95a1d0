"""Which encoder a model gets, and finding that very encoder again."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from cl_jax._util.errors import UserError, warn
from cl_jax.data.readers import Record
from cl_jax.data.templates import Prompt, Template
from cl_jax.learner.notices import HARD_SHARE
from cl_jax.learner.snapshot import EncoderRecord, Kind
from cl_jax.models import hub
from cl_jax.models.recipe import Recipe

DEFAULT_ENCODERS = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "relation": "google-bert/bert-base-uncased",
}
PRESETS = {
    "text": {
        "fast": DEFAULT_ENCODERS["text"],
        "accurate": "sentence-transformers/all-mpnet-base-v2",
        "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    },
    "relation": {
        "fast": "distilbert/distilbert-base-uncased",
        "accurate": DEFAULT_ENCODERS["relation"],
        "multilingual": "google-bert/bert-base-multilingual-cased",
    },
}
_TRIED_ROWS, _TRIED_TOKENS = 1000, 256


def choose(name: str | None, prefix: str | None, records: Sequence[Record]) -> EncoderRecord:
    """For a model of these rows. Without a name it is the default, if that can read them."""
    kind: Kind = "relation" if records[0].entities else "text"
    if prefix and kind == "relation":
        raise UserError("--prefix is for plain texts, and these rows are entity pairs.")
    name = _spelt_out(name or _default(kind, records), kind)
    folder, recipe = hub.locate(name), Recipe()
    if kind == "text":
        recipe = Recipe.of(folder)
        recipe = recipe if prefix is None else dataclasses.replace(recipe, prefix=prefix)
    if Path(os.path.expanduser(name)).is_dir():
        name, revision = str(folder.resolve()), None
    else:
        revision = folder.name if re.fullmatch("[0-9a-f]{40}", folder.name) else None
    hashes = hub.hashes(folder, hub.files(folder) + recipe.files())
    return EncoderRecord(name=name, revision=revision, sha256=hashes, recipe=recipe)


def find(record: EncoderRecord, kind: Kind, override: str | None) -> Path:
    """The folder of the recorded encoder, or of the copy that the user names."""
    name = _spelt_out(override, kind) if override else record.name
    if not override and Path(name).is_absolute() and not Path(name).is_dir():
        raise UserError(f"The model's encoder is gone from {name}. Name a copy with --encoder.")
    own = name == record.name
    folder = hub.locate(name, True, record.revision if own else None, record.sha256 if own else ())
    found = hub.hashes(folder, record.sha256)
    if differing := [file for file in record.sha256 if found.get(file) != record.sha256[file]]:
        revision = f" at revision {record.revision}" if record.revision else ""
        raise UserError(
            f"The model was taught with the encoder {record.name}{revision}, but {name} has "
            f"{'another' if differing[-1] in found else 'no'} {differing[-1]}. Name a copy of the "
            "original with --encoder, or change encoders with `cl-jax migrate`."
        )
    return folder


def _spelt_out(name: str, kind: Kind) -> str:
    """A preset's hub name, unless an encoder's folder here has the preset's name."""
    return name if Path(name, "config.json").exists() else PRESETS[kind].get(name, name)


def _default(kind: Kind, records: Sequence[Record]) -> str:
    usual, other = DEFAULT_ENCODERS[kind], PRESETS[kind]["multilingual"]
    step = -(-len(records) // _TRIED_ROWS)
    some = [dataclasses.replace(record, entities=None) for record in records[::step]]
    if all(record.text.isascii() for record in some):
        return usual

    def hard_share(name: str) -> float:
        template = Template(Prompt(), hub.load_tokenizer(hub.locate(name, weights=False)))
        rows = template.rows(some, _TRIED_TOKENS)
        return sum(row.legibility != "good" for row in rows) / len(rows)

    if (share := hard_share(usual)) < HARD_SHARE or hard_share(other) >= share:
        return usual
    warn(
        f"The default encoder cannot read {share:.0%} of these texts well, so the model uses the "
        f"multilingual one, {other}. --encoder chooses another."
    )
    return other
