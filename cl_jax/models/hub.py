"""A pretrained encoder's files, from the Hugging Face hub or a folder."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors

from cl_jax._util import provenance
from cl_jax._util.errors import UserError
from cl_jax.data.prompts import Tokenizer
from cl_jax.models import architectures
from cl_jax.models.architectures.base import Architecture, Read

_TOKENIZER_FILES = ["tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "vocab.txt"]
_WEIGHT_FILES = ["model*.safetensors"]


def locate(name: str, weights: bool = True, revision: str | None = None) -> Path:
    """The folder of a model, downloading it if `name` is a hub name.

    A download of weights is preceded by a check of the architecture. A `revision` that is in the
    cache needs no network.
    """
    if (folder := Path(os.path.expanduser(name))).is_dir():
        return folder
    cached = revision and huggingface_hub.try_to_load_from_cache(
        name, "model.safetensors", revision=revision
    )
    if cached and isinstance(cached, str):
        return Path(cached).parent

    with _fetching(name):
        config = huggingface_hub.hf_hub_download(name, "config.json", revision=revision)
        folder = Path(config).parent
        commit = folder.name  # Every file comes from this commit, even if the branch moves.
        huggingface_hub.snapshot_download(name, revision=commit, allow_patterns=_TOKENIZER_FILES)
    if weights:
        load_architecture(folder, name)
        if not any(folder.glob(_WEIGHT_FILES[0])):
            print(f"Downloading {name} ...", file=sys.stderr)
        with _fetching(name):
            huggingface_hub.snapshot_download(name, revision=commit, allow_patterns=_WEIGHT_FILES)
    return folder


@contextlib.contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's errors and its HTTP client's share no base class.
        raise UserError(
            f"The encoder {name!r} is not a folder, and could not be fetched from the "
            f"Hugging Face hub: {str(error).strip().splitlines()[0]}"
        ) from error


def hashes(folder: Path, weights: bool = True) -> dict[str, str]:
    """The SHA-256 of each file of a model's folder that a run reads."""
    patterns = ["config.json", *_TOKENIZER_FILES, *(_WEIGHT_FILES if weights else [])]
    return {p.name: provenance.sha256(p) for glob in patterns for p in sorted(folder.glob(glob))}


def load_tokenizer(folder: Path) -> Tokenizer:
    import transformers  # Late: the import takes a second.

    if not any((folder / name).exists() for name in ("tokenizer.json", "vocab.txt")):
        raise UserError(f"{folder} has neither tokenizer.json nor vocab.txt.")
    files = (folder / name for name in ("tokenizer_config.json", "config.json"))
    configs = [_read_json(path) for path in files if path.exists()]
    kinds = [config.get("tokenizer_class") for config in configs]
    # AutoTokenizer imports PyTorch if it is installed, which takes seconds more.
    is_bert = (folder / "vocab.txt").exists() and set(kinds) <= {None, "BertTokenizer"}
    loader = transformers.BertTokenizer if is_bert else transformers.AutoTokenizer
    library = loader.from_pretrained(folder)
    # A model that is trained from scratch borrows any tokenizer, with or without an architecture.
    kind = str(configs[-1].get("model_type") if configs else None)
    architecture = architectures.PACKAGED.get(kind, architectures.Bert)
    return Tokenizer(library, architecture.special_tokens(library))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{path} cannot be read: {error}") from error


def load_architecture(folder: Path, name: str | None = None) -> Architecture:
    """From `config.json`. `name` is what a message calls the model."""
    config, shown = _read_json(folder / "config.json"), name or folder
    if (kind := config.get("model_type")) not in architectures.PACKAGED:
        known = ", ".join(map(repr, architectures.PACKAGED))
        raise UserError(f"{shown} is a {kind!r} model. The supported architectures are: {known}.")
    try:
        return architectures.PACKAGED[kind].from_config(config)
    except KeyError as error:
        raise UserError(f"The config.json of {shown} lacks {error}.") from error
    except ValueError as error:
        raise UserError(f"{shown} has {error}.") from error


def open_weights(folder: Path, architecture: Architecture) -> Read:
    sources = {}
    for path in sorted(folder.glob(_WEIGHT_FILES[0])):
        try:
            file = safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError as error:
            raise UserError(f"{path} is damaged: {error}") from error
        for stored in file.keys():  # noqa: SIM118 (not a dict)
            sources[architecture.tensor_name(stored)] = file, stored
    if not sources:
        raise UserError(f"{folder} has no model.safetensors.")

    def read(name: str) -> np.ndarray:
        if name not in sources:
            raise UserError(f"The weights in {folder} lack {name}.")
        file, stored = sources[name]
        return file.get_tensor(stored).astype(np.float32, copy=False)

    return read
