"""A pretrained encoder's files, from the Hugging Face hub or a folder."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub
import numpy as np
import safetensors
import tokenizers

import cl_jax
from cl_jax._util import cache, progress
from cl_jax.models import architectures
from cl_jax.models.architectures.base import Architecture, Read
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.tokens.tokenizer import SpecialTokens, Tokenizer

_VOCABULARIES = "tokenizer.json", "vocab.txt", "vocab.json"
_TOKENIZER_FILES = (
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
)
_MODULE_FILES = "modules.json", "*sentence*.json", "[0-9]*/config.json"
_WEIGHTS, _SHARDS = "model.safetensors", "model-[0-9]*-of-[0-9]*.safetensors"
_Json = TypeVar("_Json", list[Any], dict[str, Any])


def locate(
    name: str, weights: bool = True, revision: str | None = None, files: Iterable[str] = ()
) -> Path:
    """The folder of a model, downloading what the cache lacks if `name` is a hub name.

    A download of weights is preceded by a check of the architecture. No network is needed if the
    cache has all of `files` at `revision`.
    """
    if (folder := Path(os.path.expanduser(name))).is_dir():
        return folder
    with _fetching(name):
        cached = revision and huggingface_hub.try_to_load_from_cache(
            name, "config.json", revision=revision
        )
        if cached and isinstance(cached, str) and (files := list(files)):
            folder = Path(cached).parent
            if all((folder / file).exists() for file in files):
                return folder
        folder = Path(
            huggingface_hub.hf_hub_download(name, "config.json", revision=revision)
        ).parent

    def fetch(*patterns: str) -> None:
        with _fetching(name):  # Every file comes from one commit, even if the branch moves.
            huggingface_hub.snapshot_download(
                name,
                revision=folder.name,
                allow_patterns=list(patterns),
                tqdm_class=progress.download_bar(name),
            )

    fetch(*_TOKENIZER_FILES, *_MODULE_FILES)
    if weights:
        load_architecture(folder, name)
        fetch(_WEIGHTS, _SHARDS, f"[0-9]*/{_WEIGHTS}", *files)
    return folder


@contextlib.contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's errors and its HTTP client's share no base class.
        cause = str(error).strip().partition("\n")[0]
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            cause = (
                "it refused. Check the name; if the model is private or gated, log in with "
                "`hf auth login`, and accept its terms."
            )
        raise UserError(
            f"The encoder {name!r} is not a folder, and could not be fetched from the "
            f"Hugging Face hub: {cause}"
        ) from error


def weight_files(folder: Path) -> list[str]:
    """One file or its shards, and never a stray copy such as `model_old.safetensors`."""
    return [_WEIGHTS] if (folder / _WEIGHTS).exists() else _matching(folder, _SHARDS) or [_WEIGHTS]


def files(folder: Path, weights: bool = True) -> list[str]:
    """Those of a model's folder that any use of it reads."""
    of_model = _matching(folder, "config.json", *_TOKENIZER_FILES)
    return of_model + _matching(folder, *weight_files(folder)) * weights


def hashes(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """The SHA-256 of each of these files that the folder has."""
    return {name: cache.sha256(folder / name) for name in names if (folder / name).exists()}


def _matching(folder: Path, *patterns: str) -> list[str]:
    return [path.name for pattern in patterns for path in sorted(folder.glob(pattern))]


def load_tokenizer(folder: Path, lower_case: bool = False) -> Tokenizer:
    """Keeps a copy in the cache, since importing transformers takes over a second."""

    def serialized() -> bytes:
        backend, special = _from_transformers(folder)
        return json.dumps([backend.to_str(), special]).encode()

    sources = hashes(folder, files(folder, weights=False)), metadata.version("transformers")
    text, (*ids, markers) = json.loads(
        cache.kept("tokenizers", (sources, cl_jax.__version__), serialized)
    )
    backend = tokenizers.Tokenizer.from_str(text)
    special = SpecialTokens(*ids)._replace(markers=tuple(markers))
    if lower_case:
        steps = [tokenizers.normalizers.Lowercase(), *filter(None, [backend.normalizer])]
        backend.normalizer = tokenizers.normalizers.Sequence(steps)
    return Tokenizer(backend, special)


def _from_transformers(folder: Path) -> tuple[tokenizers.Tokenizer, SpecialTokens]:
    import transformers

    paths = (folder / name for name in ("tokenizer_config.json", "config.json"))
    of_tokenizer, config = (read_json(path, dict) if path.exists() else {} for path in paths)
    # A model that is trained from scratch borrows any tokenizer, with or without an architecture.
    architecture = architectures.PACKAGED.get(str(config.get("model_type")))
    usual = (
        "AutoTokenizer" if config and not architecture else (architecture or Architecture).tokenizer
    )
    kind = str(of_tokenizer.get("tokenizer_class") or config.get("tokenizer_class") or usual)
    refusal = f"The tokenizer of {folder}, a {kind}, cannot be used"
    if not _matching(folder, *_VOCABULARIES):
        raise UserError(f"{refusal}: the folder has none of {', '.join(_VOCABULARIES)}.")
    try:
        # AutoTokenizer imports PyTorch if it is installed, which takes seconds more.
        name = kind.removesuffix("Fast").replace("PreTrainedTokenizer", "TokenizersBackend")
        loader = getattr(transformers, name, None) or transformers.AutoTokenizer
        if loader.__name__ != "AutoTokenizer" and not issubclass(
            loader, transformers.TokenizersBackend
        ):
            raise TypeError("it does not run on the tokenizers library")
        library = loader.from_pretrained(folder)
        special = (architecture or architectures.Bert).special_tokens(library)
    except Exception as error:  # The library raises bare `Exception`s too.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(f"{refusal}: {cause}. Choose another encoder.") from error
    if None in special[:2]:
        raise UserError(f"{refusal}: it has no token to start or to end a row with.")
    return library.backend_tokenizer, special


def read_json(path: Path, kind: type[_Json]) -> _Json:
    try:
        return kind(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{path} cannot be read: {error}") from error


def load_architecture(folder: Path, name: str | None = None) -> Architecture:
    """From `config.json`. `name` is what a message calls the model."""
    config, shown = read_json(folder / "config.json", dict), name or folder
    if (kind := config.get("model_type")) not in architectures.PACKAGED:
        known = ", ".join(map(repr, architectures.PACKAGED))
        raise UserError(f"{shown} is a {kind!r} model. The supported architectures are: {known}.")
    try:
        return architectures.PACKAGED[kind].from_config(config)
    except KeyError as error:
        raise UserError(f"The config.json of {shown} lacks {error}.") from error
    except ValueError as error:
        raise UserError(f"{shown} has {error}.") from error


def tag_names(folder: Path) -> tuple[str, ...]:
    """Lists the tags of a model that classifies tokens with one linear layer, or else none."""
    config = read_json(folder / "config.json", dict)
    kind, names = (config.get("architectures") or [""])[0], config.get("id2label", {})
    if not kind.endswith("ForTokenClassification") or kind.startswith("ModernBert"):
        return ()
    return tuple(str(names.get(str(number), number)) for number in range(len(names)))


def open_weights(
    folder: Path, names: Sequence[str], tensor_name: Callable[[str], str] = str
) -> Read:
    sources = {}
    for path in (folder / name for name in names):
        if not path.exists():
            raise UserError(f"{folder} has no {path.name}.")
        try:
            file = safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError as error:
            raise UserError(f"{path} is damaged: {error}") from error
        for stored in file.keys():  # noqa: SIM118 (not a dict)
            sources[tensor_name(stored)] = file, stored

    def read(name: str) -> np.ndarray:
        if name not in sources:
            raise UserError(f"The weights in {folder} lack {name}.")
        file, stored = sources[name]
        return file.get_tensor(stored).astype(np.float32, copy=False)

    return read
