"""An export's pipeline. It needs only onnxruntime, tokenizers and numpy."""

import functools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from . import cores, upgrade
from .answers import Answer, AnswerOptions, Extraction
from .chunks import chunks, rows_at_once
from .documents.passes import Insides, Passes, Tokens
from .documents.reading import Reading
from .documents.verifier import Verifier
from .entity_types import TypeRules
from .errors import UserError
from .extraction import Extractor, Finding, no_tagger
from .names import NameFinder
from .pipeline import Pipeline
from .records import documents, parsing
from .rules import RULES
from .tokens.templates import Prompt, Template, TokenRow
from .tokens.tokenizer import OffsetlessTokenizer, SpecialTokens, Tokenizer
from .tokens.windows import mean_of_windows, windows

FORMAT = 4
SETTINGS = "export.json"
RULE = "rule.npz"
# It is there only if the method scores in a way of its own.
HEAD = "head.onnx"
VERIFIER = "verifier.onnx"
_TOKENS_A_BATCH = 256
_MOST_PADDING = 24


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


def import_onnxruntime() -> Any:
    """The library reads this variable when it is imported, and otherwise reports on its use."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


class Export(Pipeline):
    """Many threads can use it at once.

    Attributes:
      settings: all of `export.json`.
    """

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise UserError(f"threads must be at least 1, not {threads}.")
        self._threads = threads or cores.available()
        try:
            self._open(folder)
        except (UserError, ImportError):
            raise
        except Exception as error:  # Both libraries raise errors of no common class.
            raise UserError(f"{folder} is not an export, or is damaged: {error}") from error

    def _contents(self, folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        has_rule = (folder / RULE).exists()
        return _settings(folder), upgrade.rule_arrays(_arrays(folder / RULE)) if has_rule else {}

    def _open(self, folder: Path) -> None:
        settings, arrays = self._contents(folder)
        self.settings = settings = upgrade.export_settings(settings)
        self.labels = settings["labels"]
        self.type_rules = TypeRules(settings["joins"], settings["types"])
        self.pairs = settings["kind"] == "relation"
        self.most_tokens = settings["most_tokens"]
        self.width = settings["width"]
        self.text_columns = settings["text_columns"]
        self.email = settings["email"]
        head: Any = _session(folder / HEAD, 1) if (folder / HEAD).exists() else None
        self._head = head
        if "rule" in settings:
            self.rule = RULES[settings["model_kind"]].restored(settings["rule"], arrays)
        else:
            self._head = None
            finder = _arrays(folder / "finder.npz") if settings.get("finds_entities") else {}
            self.rule = upgrade.exported_rule(settings, head.run, finder)

        backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        kind = Tokenizer if tokenizers.__version__.startswith("0.") else OffsetlessTokenizer
        tokenizer = kind(backend, SpecialTokens(**settings["special_tokens"]))
        if settings["reading"]:
            reading = Reading.of(settings["reading"], tokenizer)
            tokenizer = reading.tokenizer
            self.passes = Passes(self._read_sentences, reading.negation)
        self.template = Template(Prompt(**settings["prompt"]), tokenizer)

        self._verifier = _verifier(folder, self._threads) if settings.get("verifier") else None

        self._encoder = folder / "encoder.onnx"
        self._on_all_cores = _session(self._encoder, self._threads)

    @functools.cached_property
    def _on_one_core(self) -> Any:
        """One row is fastest with all cores on it, and many rows with a batch on each core."""
        return _session(self._encoder, 1) if self._threads > 1 else self._on_all_cores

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

    def encode(self, rows: Sequence[TokenRow]) -> np.ndarray:
        window = self.settings["window"]
        if len(rows) == 1 and len(rows[0].tokens) <= window:
            return np.asarray(self._on_all_cores.run(None, _inputs(rows))[0])
        pieces: list[TokenRow] = []
        firsts = []
        for row in rows:
            firsts.append(len(pieces))
            parts = windows(row.tokens, window, self.template.lead)
            pieces += [row._replace(tokens=part) for part in parts]
        lengths = np.array([len(piece.tokens) for piece in pieces])
        batches = list(_batches(lengths))
        features = np.zeros((len(pieces), self.width), np.float32)

        def run(batch: list[int], session: Any) -> None:
            features[batch] = session.run(None, _inputs([pieces[place] for place in batch]))[0]

        if len(batches) < self._threads or self._threads == 1:
            for batch in batches:
                run(batch, self._on_all_cores)
        else:
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(run, batches, [self._on_one_core] * len(batches)))
        return mean_of_windows(features, lengths, np.array(firsts), self.settings["probes"])

    def method_scores(self, features: np.ndarray) -> np.ndarray | None:
        return self._head and self._head.run(["scores"], {"features": features})[0]

    def verifier(self) -> Verifier | None:
        return self._verifier

    def warm_up(self) -> None:
        assert self._on_one_core
        self.predict(["<e1>a</e1> <e2>b</e2>" if self.pairs else "a"], abstain=False)

    def _read_sentences(self, sentences: Sequence[Tokens]) -> Iterator[tuple[Tokens, Insides]]:
        for tokens in sentences:
            row = TokenRow(list(tokens), 0, len(tokens), ((0, 0), (0, 0)), "good")
            names = [output.name for output in self._on_all_cores.get_outputs()]
            found = dict(zip(names, self._on_all_cores.run(names, _inputs([row])), strict=True))
            tags = found.get("tags", found["states"][..., :0])
            yield tokens, Insides(found["states"][0], found["attention"][0], tags[0])


def _verifier(folder: Path, threads: int) -> Verifier:
    session = _session(folder / VERIFIER, threads)

    def encode(rows: Sequence[TokenRow]) -> np.ndarray:
        states: dict[int, np.ndarray] = {}
        for batch in _batches(np.array([len(row.tokens) for row in rows])):
            (found,) = session.run(None, _inputs([rows[place] for place in batch]))
            states |= dict(zip(batch, found, strict=True))
        return np.array([states[place] for place in range(len(rows))])

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "verifier_tokenizer.json"))
    tokenizer.encode_special_tokens = True
    return Verifier(tokenizer, encode, _arrays(folder / "verifier.npz"))


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


def _require_list(rows: Iterable[Any]) -> None:
    if isinstance(rows, str | bytes | os.PathLike | Mapping):
        raise UserError("An export takes a list of rows. Put a single row in a list.")


def _session(path: Path, threads: int) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle cores stay free.
    return onnxruntime.InferenceSession(
        str(path),
        options,
        ["CPUExecutionProvider"],
        disabled_optimizers=["SkipLayerNormFusion"],  # On a CPU it is slower than its two parts.
    )


def _batches(lengths: np.ndarray) -> Iterator[list[int]]:
    """Groups rows of about one length, the longest first."""
    batch: list[int] = []
    longest = 0
    padding = 0
    for place in np.argsort(-lengths, kind="stable").tolist():
        padding += longest - lengths[place]
        if batch and (padding > _MOST_PADDING or (len(batch) + 1) * longest > _TOKENS_A_BATCH):
            yield batch
            batch = []
        if not batch:
            longest = lengths[place]
            padding = 0
        batch.append(place)
    yield batch


def _inputs(rows: Sequence[TokenRow]) -> dict[str, np.ndarray]:
    """Gives the fields of a `Batch` with one row in each pack. The first row is the longest."""
    positions = np.arange(len(rows[0].tokens), dtype=np.int32)
    tokens, slots = np.zeros((2, len(rows), len(positions)), np.int32)
    for place, row in enumerate(rows):
        tokens[place, : len(row.tokens)] = row.tokens
        slots[place, len(row.tokens) :] = -1
    type_starts = np.array([[row.type_start] for row in rows])
    return {
        "tokens": tokens,
        "positions": positions[None].repeat(len(rows), axis=0),
        "types": (positions >= type_starts).astype(np.int32),
        "slots": slots,
        "readout": np.array([[row.readout] for row in rows], np.int32),
        "entities": np.array([[row.entities] for row in rows], np.int32),
    }
