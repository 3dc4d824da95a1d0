"""Which encoder a model gets, and finding that very encoder again."""

import dataclasses
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from cl_jax.data.recipe import Recipe
from cl_jax.learner.storage.version import EncoderRecord
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.legibility import HARD_TO_READ_SHARE, other_languages
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.tokens.templates import Prompt, Template

DEFAULT_ENCODERS = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "relation": "google-bert/bert-base-uncased",
}
# It is BERT-base after training on names, and is also the default tagger.
ENCODER_OF_DOCUMENTS = "dslim/bert-base-NER"
VERIFIER = "cross-encoder/nli-MiniLM2-L6-H768"
_LARGE_VERIFIER = "FacebookAI/roberta-large-mnli"
LICENCES = {VERIFIER: "the Apache 2.0", _LARGE_VERIFIER: "the MIT"}
PRESETS = {
    "text": {
        "fast": DEFAULT_ENCODERS["text"],
        "accurate": "sentence-transformers/all-mpnet-base-v2",
        "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    },
    "relation": {
        "fast": "distilbert/distilbert-base-uncased",
        "accurate": DEFAULT_ENCODERS["relation"],
        "large": "google-bert/bert-large-uncased",
        "multilingual": "google-bert/bert-base-multilingual-cased",
    },
}
_ROWS_TRIED = 1000
_TOKENS_TRIED = 256


def choose(
    name: str | None,
    prefix: str | None,
    records: Sequence[Record],
    *,
    pairs: bool,
    english: str | None = None,
) -> EncoderRecord:
    """Picks the encoder for these rows. Without a name it is `english`, if that suits them."""
    from cl_jax.models import hub  # Late, here and below: it needs JAX.
    from cl_jax.models import recipe as recipes

    if prefix and pairs:
        raise UserError("--prefix is for plain texts, and these rows are entity pairs.")
    name = _full_name(
        name or _default(english or DEFAULT_ENCODERS[_rows(pairs)], pairs, records), pairs
    )
    folder = hub.locate(name)
    recipe = Recipe() if pairs else recipes.read(folder)
    if prefix is not None:
        recipe = dataclasses.replace(recipe, prefix=prefix)
    hashes = hub.hashes(folder, hub.files(folder) + recipe.files())
    if Path(os.path.expanduser(name)).is_dir():
        return EncoderRecord(str(folder.resolve()), None, hashes, recipe)
    revision = folder.name if re.fullmatch("[0-9a-f]{40}", folder.name) else None
    return EncoderRecord(name, revision, hashes, recipe)


def verifier_beside(encoder: EncoderRecord, asked: bool | str) -> EncoderRecord | None:
    """The default reads only English. Whoever names a folder as the encoder may have no hub."""
    if isinstance(asked, str):
        return choose(verifier_name(asked), None, (), pairs=True)
    needs_only_folders = encoder.revision is None and not Path(VERIFIER).is_dir()
    if not asked or needs_only_folders or "multilingual" in encoder.name:
        return None
    return choose(VERIFIER, None, (), pairs=True)


def verifier_name(asked: str) -> str:
    folder = Path(os.path.expanduser(asked))
    presets = {"fast": VERIFIER, "accurate": _LARGE_VERIFIER}
    return presets.get(asked) or (str(folder.resolve()) if folder.is_dir() else asked)


def find(record: EncoderRecord, pairs: bool, copy: str | None) -> Path:
    """Gives the folder of the recorded encoder, or of the `copy` that the user names."""
    from cl_jax.models import hub

    name = _full_name(copy, pairs) if copy else record.name
    if not copy and Path(name).is_absolute() and not Path(name).is_dir():
        raise UserError(f"The model's encoder is gone from {name}. Name a copy with --encoder.")
    if name == record.name:
        folder = hub.locate(name, revision=record.revision, files=record.sha256)
    else:
        folder = hub.locate(name)
    hashes = hub.hashes(folder, record.sha256)
    if differing := [file for file in record.sha256 if hashes.get(file) != record.sha256[file]]:
        revision = f" at revision {record.revision}" if record.revision else ""
        raise UserError(
            f"The model was taught with the encoder {record.name}{revision}, but {name} has "
            f"{'another' if differing[-1] in hashes else 'no'} {differing[-1]}. Name a copy of the "
            "original with --encoder, or change encoders with `cl-jax migrate`."
        )
    return folder


def _rows(pairs: bool) -> str:
    return "relation" if pairs else "text"


def _full_name(name: str, pairs: bool) -> str:
    """Spells out a preset, unless an encoder's folder here has the preset's name."""
    if Path(name, "config.json").exists():
        return name
    if name == "large" and not pairs:
        raise UserError("The preset `large` is for entity pairs. For texts, choose `accurate`.")
    return PRESETS[_rows(pairs)].get(name, name)


def _default(english: str, pairs: bool, records: Sequence[Record]) -> str:
    from cl_jax.models import hub

    multilingual = PRESETS[_rows(pairs)]["multilingual"]
    step = math.ceil(len(records) / _ROWS_TRIED)
    tried = [dataclasses.replace(record, entities=None) for record in records[::step]]
    tokenizer = hub.load_tokenizer(hub.locate(english, weights=False))
    if languages := other_languages([record.text for record in tried], tokenizer):
        warn(
            f"Many of these texts are not English ({', '.join(languages)}), so the model uses the "
            f"multilingual encoder, {multilingual}. --encoder chooses another."
        )
        return multilingual
    if all(record.text.isascii() for record in tried):
        return english

    def hard_share(name: str) -> float:
        template = Template(Prompt(), hub.load_tokenizer(hub.locate(name, weights=False)))
        rows = template.rows(tried, _TOKENS_TRIED)
        return sum(row.legibility != "good" for row in rows) / len(rows)

    share = hard_share(english)
    if share < HARD_TO_READ_SHARE or hard_share(multilingual) >= share:
        return english
    warn(
        f"The default encoder cannot read {share:.0%} of these texts well, so the model uses the "
        f"multilingual one, {multilingual}. --encoder chooses another."
    )
    return multilingual
