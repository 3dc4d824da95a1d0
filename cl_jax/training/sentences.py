"""The engine of a model of documents, which runs once for each sentence and not for each pair."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from cl_jax._util import compiler, progress
from cl_jax.core.arrays import Params
from cl_jax.core.rows import Batch, Rows
from cl_jax.data import packing
from cl_jax.models.sentences import SentenceModel
from cl_jax.runtime.documents.passes import Insides, Passes, Tokens
from cl_jax.runtime.documents.reading import Reading
from cl_jax.training.devices import Devices, ahead
from cl_jax.training.engine import Engine, Weights

_LENGTHS = 64, 128, 256, 512
_PACKED_LENGTH = 128
_TOKENS_A_BATCH = 512
_SLOTS = 16


class SentenceEngine(Engine):
    model: SentenceModel

    def __init__(self, model: SentenceModel, devices: Devices, reading: Reading) -> None:
        super().__init__(model, devices)
        self._negation = reading.negation
        self._insides = compiler.Program(
            "sentences", model.kept(model.insides), options=self.options
        )
        self._lengths = sorted({min(length, model.window) for length in _LENGTHS})
        self._packed_length = min(_PACKED_LENGTH, model.window)

    def passes(self, params: Params, *, packed: bool) -> Passes:
        """Packed sentences take less time, but their last bits depend on each other."""
        return Passes(functools.partial(self._run, params, packed), self._negation)

    def features(self, params: Params, rows: Rows) -> np.ndarray:
        passes = self.passes(params, packed=False)
        lengths = rows.lengths.tolist()
        sentences = [tuple(row[:n].tolist()) for row, n in zip(rows.tokens, lengths, strict=True)]
        return passes.pair_features(sentences, rows.entities.tolist())

    def warm_up(self, weights: Weights) -> None:
        shapes = [(_packs(length), length) for length in self._lengths if length >= _PACKED_LENGTH]
        shapes += [(packs, self._packed_length) for packs in (1, _packs(self._packed_length))]
        for packs, length in shapes:
            batch = packing.lay_out(Rows.from_tokens([], 0, 0), [[]] * packs, length, _SLOTS)
            self._insides.prepare(weights.params, batch)
        self._insides.wait()

    def _run(
        self, params: Params, packed: bool, sentences: Sequence[Tokens]
    ) -> Iterator[tuple[Tokens, Insides]]:
        rows = Rows.from_tokens(sentences, 0, self.model.window)
        outputs = (
            ((members, batch), self._insides(params, batch))
            for members, batch in self._sentence_batches(rows, packed)
        )
        with progress.bar("encoding", len(rows), "sentence", quiet=30) as bar:
            for (members, batch), output in ahead(outputs):
                states, attention, tags = map(np.asarray, output)
                for row, pack, start in packing.places(batch):
                    tokens = sentences[members[row]]
                    span = slice(start, start + len(tokens))
                    parts = states[pack, span], attention[pack, :, span, span], tags[pack, span]
                    yield tokens, Insides(*(part.copy() for part in parts))
                    bar.update(1)

    def _sentence_batches(self, rows: Rows, packed: bool) -> Iterator[tuple[np.ndarray, Batch]]:
        """Also yields the rows that a batch's own row numbers count."""
        shorter = 0
        if packed:
            shorter = self._packed_length
            members = np.flatnonzero(rows.lengths <= shorter)
            for batch in packing.pack_to_fit(rows[members], shorter, _SLOTS, (1, _packs(shorter))):
                yield members, batch
        for length in (length for length in self._lengths if length > shorter):
            members = np.flatnonzero((shorter < rows.lengths) & (rows.lengths <= length))
            for start in range(0, len(members), size := _packs(length)):
                packs = [[row] for row in members[start : start + size].tolist()]
                packs += [[]] * (size - len(packs))
                yield np.arange(len(rows)), packing.lay_out(rows, packs, length, _SLOTS)
            shorter = length


def _packs(length: int) -> int:
    return max(_TOKENS_A_BATCH // length, 1)
