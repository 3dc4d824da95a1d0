"""An encoder as a function of padded rows, and running it on any number of them."""

import abc
import functools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from . import cores
from .tokens.templates import TokenRow
from .tokens.windows import mean_of_windows, windows

Arrays = dict[str, np.ndarray]
_TOKENS_A_BATCH = 256
_MOST_PADDING = 24
_BATCHES_AT_ONCE = 32


class Network(abc.ABC):
    """Many threads can use it at once.

    Its outputs, each with a first axis of rows, are a row's `features`, its tokens' `states`, and
    for a model of documents their `attention` and `tags`. It has only those that its kind reads.

    Attributes:
      window, lead: the most tokens read at once, and how many come before a plain text.
      built_in_probes: how many last columns of a feature are best tokens' scores already.
    """

    window: int
    lead: int = 1
    built_in_probes: int = 0

    @abc.abstractmethod
    def run(self, rows: Sequence[TokenRow]) -> Iterator[tuple[list[int], Arrays]]:
        """Yields the outputs of batches of rows that each fit a window, with those rows' places."""

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Does now whatever would make a first call slow."""

    def features(self, rows: Sequence[TokenRow], probes: np.ndarray | None = None) -> np.ndarray:
        """Gives `[n, width]` for one row or more. A long row is the mean of its windows.

        Args:
          probes: `[token width, k]`. Each one's highest product with a token ends the feature.
        """
        pieces: list[TokenRow] = []
        firsts = []
        for row in rows:
            firsts.append(len(pieces))
            pieces += [row._replace(tokens=x) for x in windows(row.tokens, self.window, self.lead)]
        probes = None if self.built_in_probes else probes
        found = {}
        for place, outputs in self.each(pieces):
            best = [] if probes is None else [(outputs["states"] @ probes).max(axis=0)]
            found[place] = np.concatenate([outputs["features"], *best])
        features = np.array([found[place] for place in range(len(pieces))], np.float32)
        lengths = np.array([len(piece.tokens) for piece in pieces])
        highest = self.built_in_probes if probes is None else probes.shape[1]
        return mean_of_windows(features, lengths, np.array(firsts), highest)

    def each(self, rows: Sequence[TokenRow]) -> Iterator[tuple[int, Arrays]]:
        """Yields each row's place and its outputs without padding, in any order."""
        for places, outputs in self.run(rows) if rows else ():
            for number, place in enumerate(places):
                real = slice(len(rows[place].tokens))
                parts = {"features": (), "attention": (..., real, real)}
                yield place, {k: x[number][parts.get(k, real)] for k, x in outputs.items()}


class OnnxNetwork(Network):
    """One row is fastest with all cores on it, and many rows with a batch on each core."""

    def __init__(self, path: Path, window: int, threads: int | None = None) -> None:
        self.window, self.path, self._threads = window, path, threads or cores.available()
        self._on_all_cores = session(path, self._threads)
        self._names = [output.name for output in self._on_all_cores.get_outputs()]

    @functools.cached_property
    def _on_one_core(self) -> Any:
        return session(self.path, 1) if self._threads > 1 else self._on_all_cores

    def warm_up(self) -> None:
        assert self._on_one_core

    def run(self, rows: Sequence[TokenRow]) -> Iterator[tuple[list[int], Arrays]]:
        def outputs(places: list[int], runner: Any) -> tuple[list[int], Arrays]:
            some = [rows[place] for place in places]
            found = runner.run(self._names, inputs(some, len(some), len(some[0].tokens)))
            return places, dict(zip(self._names, found, strict=True))

        batches = list(_batches([len(row.tokens) for row in rows]))
        if len(batches) < 4 * self._threads or self._threads == 1:
            yield from (outputs(batch, self._on_all_cores) for batch in batches)
            return
        on_one_core = functools.partial(outputs, runner=self._on_one_core)
        with ThreadPoolExecutor(self._threads) as pool:
            for start in range(0, len(batches), step := _BATCHES_AT_ONCE * self._threads):
                yield from pool.map(on_one_core, batches[start : start + step])


def import_onnxruntime() -> Any:
    """The library reads this variable when it is imported, and otherwise reports on its use."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def session(path: Path, threads: int) -> Any:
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


def inputs(rows: Sequence[TokenRow], count: int, length: int) -> Arrays:
    """Gives the fields of a `Batch` of `count` packs, each with one row. The last row repeats."""
    rows = [*rows, *[rows[-1]] * (count - len(rows))]
    positions = np.arange(length, dtype=np.int32)
    tokens, slots = np.zeros((2, count, length), np.int32)
    for place, row in enumerate(rows):
        tokens[place, : len(row.tokens)] = row.tokens
        slots[place, len(row.tokens) :] = -1
    type_starts = np.array([[row.type_start] for row in rows])
    return {
        "tokens": tokens,
        "positions": positions[None].repeat(count, axis=0),
        "types": ((positions >= type_starts) & (slots == 0)).astype(np.int32),
        "slots": slots,
        "readout": np.array([[row.readout] for row in rows], np.int32),
        "entities": np.array([[row.entities] for row in rows], np.int32),
    }


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Groups rows of about one length, the longest first."""
    batch: list[int] = []
    longest = padding = 0
    for place in sorted(range(len(lengths)), key=lambda place: -lengths[place]):
        padding += longest - lengths[place]
        if batch and (padding > _MOST_PADDING or (len(batch) + 1) * longest > _TOKENS_A_BATCH):
            yield batch
            batch = []
        if not batch:
            longest, padding = lengths[place], 0
        batch.append(place)
    yield batch
