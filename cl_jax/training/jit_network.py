"""A pretrained encoder as the runtime's `Network`: for weights that train, and on accelerators."""

import bisect
import collections
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from cl_jax._util import compiler, process
from cl_jax.core.arrays import Params
from cl_jax.models.pretrained import Pretrained
from cl_jax.runtime.network import Arrays, Network, inputs
from cl_jax.runtime.tokens.templates import TokenRow
from cl_jax.training.devices import ahead

_LENGTHS = 16, 32, 64, 128, 256, 512


class JitNetwork(Network):
    """A batch has one of a few lengths, and either one row or as many as the plan allows."""

    def __init__(
        self, model: Pretrained, params: Params, program: compiler.Program | None = None
    ) -> None:
        self.model, self.params = model, params
        self.window, self.lead = model.window, model.blueprint.lead
        self._lengths = sorted({min(length, model.window) for length in _LENGTHS})
        self._program = program or compiler.Program(
            "answers", lambda params, given: model.outputs(params, **given)
        )

    def with_params(self, params: Params) -> "JitNetwork":
        """The copy shares what has been compiled."""
        return JitNetwork(self.model, params, self._program)

    def run(self, rows: Sequence[TokenRow]) -> Iterator[tuple[list[int], Arrays]]:
        process.require_unforked()
        by_length = collections.defaultdict(list)
        for place, row in enumerate(rows):
            by_length[self._lengths[bisect.bisect_left(self._lengths, len(row.tokens))]].append(
                place
            )

        def started() -> Iterator[tuple[list[int], Arrays]]:
            for length, places in by_length.items():
                full = self._full_batch(length)
                size = 1 if len(places) <= full // 4 and not self.model.plan.accelerated else full
                for start in range(0, len(places), size):
                    some = places[start : start + size]
                    given = inputs([rows[place] for place in some], size, length)
                    yield some, self._program(self.params, given)

        return ((places, jax.tree.map(np.asarray, found)) for places, found in ahead(started()))

    def warm_up(self) -> None:
        row = TokenRow([0], 0, 1, ((0, 0), (0, 0)), "good")
        for length in self._lengths:
            for size in {1, self._full_batch(length)}:
                self._program.prepare(self.params, inputs([row], size, length))
        self._program.wait()

    def _full_batch(self, length: int) -> int:
        return max(self.model.plan.inference_tokens // 2 // length, 1)
