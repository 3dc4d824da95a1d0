"""Features for any number of rows, from one upward, in a few programs that waste little."""

import functools
from collections.abc import Iterator

import jax
import numpy as np

from cl_jax._util import progress
from cl_jax._util.compiler import Options, Program
from cl_jax.core.arrays import Params
from cl_jax.core.rows import Batch, Rows
from cl_jax.data import packing
from cl_jax.data.templates import mean_of_windows
from cl_jax.models import network
from cl_jax.models.pretrained import Pretrained
from cl_jax.training.sharding import Devices, ahead

_TINY_LENGTHS, _SLOTS = (16, 32, 64), 8


class Programs:
    """What all of an encoder's weights share.

    Attributes:
      counts: for each length of a pack, how many packs a batch may have.
      tiny_lengths: of a lone pack on one CPU device, which the `tiny` program runs.
    """

    def __init__(self, model: Pretrained, devices: Devices, options: Options) -> None:
        self.model, self.devices, plan = model, devices, model.plan
        unrolled = model.unrolled()
        self.usual = devices.batch_program(
            "answers", lambda _, params, batch: model.features(params, batch, None, None), options
        )
        self.tiny = Program(
            "a few answers",
            lambda params, batch: unrolled.features(network.flipped(params), batch, None, None),
        )
        self.tiny_lengths = () if plan.accelerated or devices.count > 1 else _TINY_LENGTHS
        lengths = (64, 128, model.window) if model.pooling == "mean" else (model.window,)
        self.counts = {}
        for length in sorted({min(length, model.window) for length in lengths}):
            most = max(plan.inference_tokens // length, 1)
            counts = (
                {most, max(most // 32, 1)}
                if plan.accelerated
                else {most, max(most // 4, 1), 1, most // 2 if length == 64 else 1}
            )
            self.counts[length] = [count * devices.count for count in counts]


class Reader:
    """One set of weights. Rows are packed, so a feature's last bits depend on the other rows."""

    def __init__(self, programs: Programs, params: Params) -> None:
        self.params, self._programs, self.model = params, programs, programs.model

    def features(self, rows: Rows) -> np.ndarray:
        """`[n, width]`. The order of the rows makes no difference."""
        pieces, firsts = self.model.windows(rows)
        found = np.zeros((len(pieces), self.model.width), np.float32)
        order = np.array(sorted(range(len(pieces)), key=pieces.identities().__getitem__), int)
        outputs = (
            (order[some][b.rows], b.rows >= 0, self._run(b))
            for some, b in self._batches(pieces[order])
        )
        with progress.bar("encoding", len(pieces), "row", quiet=30) as bar:
            for placed, real, output in ahead(outputs):
                found[placed[real]] = np.asarray(output)[real]
                bar.update(int(real.sum()))
        return mean_of_windows(found, pieces.lengths, firsts)

    def warm_up(self) -> None:
        """Compiles every program, side by side."""
        programs, rows = self._programs, Rows.from_tokens([], 0, 0)
        shapes = [(1, length) for length in programs.tiny_lengths]
        shapes += [(count, length) for length, own in programs.counts.items() for count in own]
        for count, length in shapes:
            program, arguments = self._call(
                packing.lay_out(rows, [[]] * count, length, _slots(length))
            )
            program.prepare(*arguments)
        programs.tiny.wait()
        programs.usual.wait()

    def _batches(self, pieces: Rows) -> Iterator[tuple[np.ndarray, Batch]]:
        """Also yields which of the pieces a batch's row numbers count."""
        total, shorter = pieces.lengths.sum(), 0
        fitting = [length for length in self._programs.tiny_lengths if total <= length]
        if fitting and len(pieces) <= _SLOTS:
            everything = np.arange(len(pieces))
            yield everything, packing.lay_out(pieces, [everything.tolist()], fitting[0], _SLOTS)
            return
        for length, counts in self._programs.counts.items():
            some, shorter = (
                np.flatnonzero((shorter < pieces.lengths) & (pieces.lengths <= length)),
                length,
            )
            for batch in packing.pack_to_fit(pieces[some], length, _slots(length), counts):
                yield some, batch

    def _run(self, batch: Batch) -> jax.Array:
        program, arguments = self._call(batch)
        return program(*arguments)

    def _call(self, batch: Batch) -> tuple[Program, tuple[object, ...]]:
        programs, (count, length) = self._programs, batch.tokens.shape
        if count == 1 and length in programs.tiny_lengths:
            return programs.tiny, (self._unstacked, batch)
        return programs.usual, (None, self.params, programs.devices.split(batch))

    @functools.cached_property
    def _unstacked(self) -> Params:
        """A second copy of the layers' weights."""
        params = network.flipped(network.unstacked(self.params))
        return jax.tree.map(
            lambda x: x if isinstance(x, jax.Array) else jax.device_put(x.copy()), params
        )


def _slots(length: int) -> int:
    return _SLOTS if length <= 128 else 4
