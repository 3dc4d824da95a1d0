"""Predicting with an export. It needs only onnxruntime, tokenizers and numpy."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tokenizers

from cl_jax._util.errors import UserError
from cl_jax.data import templates
from cl_jax.data.readers.records import of_objects
from cl_jax.data.templates import Prompt, Template, TokenRow
from cl_jax.data.tokenizer import OffsetlessTokenizer, SpecialTokens, Tokenizer
from cl_jax.learner.joins import Joins
from cl_jax.learner.judging import Asked, Judge
from cl_jax.learner.results import Answer

FORMAT = 1
_ROWS_AT_ONCE, _TOKENS_AT_ONCE, _MOST_PADDING = 2048, 256, 24


def load(folder: str | os.PathLike[str], threads: int | None = None) -> "Export":
    """`threads` is how many cores it may use; by default all."""
    return Export(Path(folder), threads)


class Export(Judge):
    """Many threads can use it at once.

    Attributes:
      settings: all of `export.json`.
    """

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        try:
            self.settings = own = json.loads((folder / "export.json").read_bytes())
            if own["format"] > FORMAT:
                raise UserError(f"{folder} has format {own['format']}; upgrade cl_jax to open it.")
            self.labels, self.threshold, self.width = own["labels"], own["threshold"], own["width"]
            self.pairs, self.knows_none = own["kind"] == "relation", own["knows_none"]
            self.joins, self.most_tokens = Joins(own["joins"], own["types"]), own["most_tokens"]
            backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
            kind = Tokenizer if tokenizers.__version__.startswith("0.") else OffsetlessTokenizer
            tokenizer = kind(backend, SpecialTokens(**own["special_tokens"]))
            self.template = Template(Prompt(**own["prompt"]), tokenizer)
            threads = threads or _cores()
            # One row is fastest with all cores on it, and many rows with a batch on each core.
            self._together = _session(folder / "encoder.onnx", threads)
            self._apart = _session(folder / "encoder.onnx", 1) if threads > 1 else self._together
            self._head = _session(folder / "head.onnx", 1)
        except UserError:
            raise
        except Exception as error:  # Both libraries raise errors of no common class.
            raise UserError(f"{folder} is not an export, or is damaged: {error}") from error
        self._threads = threads

    def predict(
        self,
        rows: Iterable[Any],
        *,
        top_k: int | None = None,
        abstain: bool = True,
        threshold: float | None = None,
    ) -> list[Answer]:
        """As `Learner.predict`, for a list of texts or of dicts."""
        if isinstance(rows, str | bytes | os.PathLike | Mapping):
            raise UserError("An export takes a list of rows. Put a single row in a list.")
        asked, records = Asked(top_k, abstain, threshold).check(), of_objects(rows, "record")
        parts = (records[at : at + _ROWS_AT_ONCE] for at in range(0, len(records), _ROWS_AT_ONCE))
        return [answer for part in parts for answer in self.answers(part, asked)]

    def encode(self, rows: Sequence[TokenRow]) -> np.ndarray:
        window, lead = self.settings["window"], self.template.lead
        parts = [templates.windows(row.tokens, window, lead) for row in rows]
        pieces = [
            row._replace(tokens=own) for row, all_ in zip(rows, parts, strict=True) for own in all_
        ]
        lengths = np.array([len(piece.tokens) for piece in pieces])
        batches, found = list(_batches(lengths)), np.zeros((len(pieces), self.width), np.float32)
        session = self._together if len(batches) < max(self._threads, 2) else self._apart

        def run(batch: list[int]) -> None:
            found[batch] = session.run(None, _inputs([pieces[number] for number in batch]))[0]

        if session is self._together:
            for batch in batches:
                run(batch)
        else:
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(run, batches))
        firsts = np.cumsum([0, *map(len, parts[:-1])])
        return templates.mean_of_windows(found, lengths, firsts)

    def score(
        self, features: np.ndarray, gaps: np.ndarray, fits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        inputs = {"features": features, "gaps": gaps, "fits": fits}
        scores, chances = self._head.run(["scores", "chances"], inputs)
        return scores, chances

    def warm_up(self) -> None:
        row = {"text": "<e1>a</e1> <e2>b</e2>" if self.pairs else "a"}
        self.predict([row], abstain=False)


def _cores() -> int:
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return len(own) or os.cpu_count() or 1


def _session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle cores stay free.
    slow = ["SkipLayerNormFusion"]  # On a CPU it takes three times as long as its two parts.
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(str(path), options, providers, disabled_optimizers=slow)


def _batches(lengths: np.ndarray) -> Iterator[list[int]]:
    """Rows of about one length, the longest first."""
    batch: list[int] = []
    longest = padding = 0
    for number in np.argsort(-lengths, kind="stable").tolist():
        padding += longest - lengths[number]
        if not batch or padding > _MOST_PADDING or (len(batch) + 1) * longest > _TOKENS_AT_ONCE:
            yield from filter(None, [batch])
            batch, longest, padding = [], lengths[number], 0
        batch.append(number)
    yield batch


def _inputs(rows: Sequence[TokenRow]) -> dict[str, np.ndarray]:
    """The fields of a `Batch` with one row in each pack. The first row is the longest."""
    places = np.arange(len(rows[0].tokens), dtype=np.int32)
    tokens, slots = np.zeros((2, len(rows), len(places)), np.int32)
    for number, row in enumerate(rows):
        tokens[number, : len(row.tokens)], slots[number, len(row.tokens) :] = row.tokens, -1
    second = np.array([[row.type_start] for row in rows])
    return {
        "tokens": tokens,
        "positions": np.zeros_like(tokens) + places,
        "types": (places >= second).astype(np.int32),
        "slots": slots,
        "readout": np.array([[row.readout] for row in rows], np.int32),
        "entities": np.array([[row.entities] for row in rows], np.int32),
    }
