"""The few shapes of batch in which any number of rows is answered with little padding."""

from collections.abc import Iterator

import numpy as np

from cl_jax.core.rows import Batch, Rows
from cl_jax.data import packing
from cl_jax.models.pretrained import Pretrained

_FEW_TOKENS = 16, 32, 64
_TEXT_LENGTHS = 64, 128
_SLOTS = 8


class Shapes:
    """A batch is some packs of one length. On one CPU device, a few tokens have shapes apart."""

    def __init__(self, model: Pretrained, devices: int) -> None:
        plan = model.plan
        self._few_tokens = () if plan.accelerated or devices > 1 else _FEW_TOKENS
        lengths = (*_TEXT_LENGTHS, model.window) if model.pooling == "mean" else (model.window,)
        self._packs_by_length: dict[int, list[int]] = {}
        for length in sorted({min(length, model.window) for length in lengths}):
            most = max(plan.inference_tokens // length, 1)
            if plan.accelerated:
                counts = {most, most // 32}
            else:
                counts = {most, most // 4, 1} | ({most // 2} if length == 64 else set())
            self._packs_by_length[length] = [max(count, 1) * devices for count in counts]

    def has_few_tokens(self, batch: Batch) -> bool:
        packs, length = batch.tokens.shape
        return packs == 1 and length in self._few_tokens

    def examples(self) -> Iterator[Batch]:
        """Yields an empty batch of each shape."""
        no_rows = Rows.from_tokens([], 0, 0)
        shapes = [(1, length) for length in self._few_tokens]
        shapes += [(n, length) for length, counts in self._packs_by_length.items() for n in counts]
        for packs, length in shapes:
            yield packing.lay_out(no_rows, [[]] * packs, length, _slots(length))

    def batches(self, rows: Rows) -> Iterator[tuple[np.ndarray, Batch]]:
        """Also yields which row is in each slot, or -1. The rows' order makes no difference."""
        order = np.array(sorted(range(len(rows)), key=rows.identities().__getitem__), int)
        fitting = [length for length in self._few_tokens if rows.lengths.sum() <= length]
        if fitting and len(rows) <= _SLOTS:
            batch = packing.lay_out(rows, [order.tolist()], fitting[0], _SLOTS)
            yield np.asarray(batch.rows), batch
            return
        shorter = 0
        for length, counts in self._packs_by_length.items():
            members = order[(shorter < rows.lengths[order]) & (rows.lengths[order] <= length)]
            for batch in packing.pack_to_fit(rows[members], length, _slots(length), counts):
                yield np.append(members, -1)[batch.rows], batch
            shorter = length


def _slots(length: int) -> int:
    return _SLOTS if length <= 128 else 4
