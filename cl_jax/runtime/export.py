"""An export's pipeline. It needs only onnxruntime, tokenizers and numpy."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from . import upgrade
from .answers import Answer, AnswerOptions, Extraction
from .chunks import chunks, rows_at_once
from .documents.reader import DocumentReader
from .documents.reading import Reading
from .documents.verifier import WINDOW, Verifier
from .entity_types import TypeRules
from .errors import UserError
from .extraction import Extractor, Finding, no_tagger
from .names import NameFinder
from .network import OnnxNetwork, session
from .pipeline import Pipeline
from .records import documents, parsing
from .rules import RULES
from .tokens.templates import Prompt, Template
from .tokens.tokenizer import OffsetlessTokenizer, SpecialTokens, Tokenizer

FORMAT = 4
SETTINGS = "export.json"
RULE = "rule.npz"
# It is there only if the method scores in a way of its own.
HEAD = "head.onnx"
VERIFIER = "verifier.onnx"


def load(folder: str | os.PathLike[str], threads: int | None = None) -> "Export":
    """`threads` is how many cores it may use; by default all that the process is allowed."""
    return Export(Path(folder), threads)


def listed_files(folder: Path) -> list[str]:
    """Gives the paths, or for an old export the patterns, of all the files that are its own."""
    return list(upgrade.export_settings(_settings(folder))["files"])


def _settings(folder: Path) -> dict[str, Any]:
    try:
        settings = json.loads((folder / SETTINGS).read_bytes())
        if settings["format"] > FORMAT:
            raise UserError(f"{folder} has format {settings['format']}; upgrade cl_jax to open it.")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder} is not an export, or is damaged: {error}") from error
    return dict(settings)


def template_of(settings: Mapping[str, Any], backend: tokenizers.Tokenizer) -> Template:
    kind = Tokenizer if tokenizers.__version__.startswith("0.") else OffsetlessTokenizer
    tokenizer = kind(backend, SpecialTokens(**settings["special_tokens"]))
    if settings["reading"]:
        tokenizer = Reading.of(settings["reading"], tokenizer).tokenizer
    return Template(Prompt(**settings["prompt"]), tokenizer)


def verifier_in(folder: Path, threads: int | None = None) -> Verifier:
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "verifier_tokenizer.json"))
    tokenizer.encode_special_tokens = True
    network = OnnxNetwork(folder / VERIFIER, WINDOW, threads)
    return Verifier(tokenizer, network, _arrays(folder / "verifier.npz"))


class Export(Pipeline):
    """Many threads can use it at once.

    Attributes:
      settings: all of `export.json`.
    """

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise UserError(f"threads must be at least 1, not {threads}.")
        try:
            self._open(folder, threads)
        except (UserError, ImportError):
            raise
        except Exception as error:  # Both libraries raise errors of no common class.
            raise UserError(f"{folder} is not an export, or is damaged: {error}") from error

    def _open(self, folder: Path, threads: int | None) -> None:
        self.settings = settings = upgrade.export_settings(_settings(folder))
        self.labels = settings["labels"]
        self.type_rules = TypeRules(settings["joins"], settings["types"])
        self.pairs = settings["kind"] == "relation"
        self.most_tokens = settings["most_tokens"]
        self.text_columns = settings["text_columns"]
        self.email = settings["email"]
        self.boilerplate = frozenset(settings["boilerplate"])
        head: Any = session(folder / HEAD, 1) if (folder / HEAD).exists() else None
        self._head = head if "rule" in settings else None
        if "rule" in settings:
            arrays = upgrade.rule_arrays(_arrays(folder / RULE))
            self.rule = RULES[settings["model_kind"]].restored(settings["rule"], arrays)
        else:
            finder = _arrays(folder / "finder.npz") if settings.get("finds_entities") else {}
            self.rule = upgrade.exported_rule(settings, head.run, finder)
        backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.template = template_of(settings, backend)
        self.network = OnnxNetwork(folder / "encoder.onnx", settings["window"], threads)
        self.network.lead, self.network.built_in_probes = self.template.lead, settings["probes"]
        if settings["reading"]:
            verifier = verifier_in(folder, threads) if settings["verifier"] else None
            self.documents = DocumentReader.of(
                self.network,
                self.template.tokenizer,
                settings["reading"],
                self.rule,
                lambda: verifier,
            )

    def predict(
        self,
        rows: Iterable[Any],
        *,
        top_k: int | None = None,
        abstain: bool = True,
        threshold: float | None = None,
        explain: bool = False,
        keep_going: bool = False,
    ) -> list[Answer]:
        """Answers a list of texts or of dicts, as `Learner.predict` does."""
        _require_list(rows)
        options = AnswerOptions(top_k, abstain, threshold, explain).checked()
        records = parsing.of_objects(rows, "record", self.text_columns, keep_going=keep_going)
        if keep_going:
            records = self.with_faults_marked(records)
        parts = chunks(records, rows_at_once(len(self.labels)))
        return [answer for part in parts for answer in self.answers(part, options)]

    def extract(
        self,
        rows: Iterable[Any],
        *,
        threshold: float | None = None,
        names: Mapping[str, str | None] | None = None,
    ) -> list[Extraction]:
        """Gives each document's triples, as `Learner.extract` does. `names` maps to types."""
        _require_list(rows)
        finding = Finding(NameFinder(names.items()), "beside") if names else Finding(no_tagger)
        return list(Extractor(self, finding).stream(documents.of_objects(rows), threshold))

    def method_scores(self, features: np.ndarray) -> np.ndarray | None:
        return self._head and self._head.run(["scores"], {"features": features})[0]


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


def _require_list(rows: Iterable[Any]) -> None:
    if isinstance(rows, str | bytes | os.PathLike | Mapping):
        raise UserError("An export takes a list of rows. Put a single row in a list.")
