"""The output of frozen lower layers, kept on the devices so that it is computed once."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np

from cl_jax.core.arrays import Params
from cl_jax.core.rows import Batch, Rows
from cl_jax.models.protocol import Lower, Model
from cl_jax.training.devices import Devices


@dataclasses.dataclass
class _Region:
    """A stretch of the table, and where each row that it holds starts."""

    first: int
    size: int
    used: int = 0
    starts: dict[bytes, int] = dataclasses.field(default_factory=dict)

    def clear(self) -> None:
        self.used, self.starts = 0, {}


def with_states(batch: Batch, table: jax.Array | None) -> Batch:
    """Inside a program, looks up a batch whose tokens are places in the table."""
    return batch if table is None else batch._replace(states=table[batch.tokens])


class LowerCache:
    """One vector a token, in a table of fixed size.

    A vector's last bits depend on the rows that were packed with it. So that a resumed run learns
    the same weights, each task learns from a region that starts empty, and evaluation has its own.

    Attributes:
      table: `[tokens, width]`. Filling it consumes the array that was there before.
    """

    def __init__(self, model: Model, lower: Lower, devices: Devices) -> None:
        self._model, self._lower, self._devices = model, lower, devices
        self._learning = _Region(0, model.plan.learning_cache)
        self._evaluation = self._region = _Region(self._learning.size, model.plan.evaluation_cache)
        self._height = self._learning.size + self._evaluation.size
        self.table = devices.replicate(np.zeros((self._height, lower.width), np.float32))
        self._write = devices.batch_program("lower layers", self._written)

    def switch(self, learning: bool) -> None:
        self._learning.clear()
        self._region = self._learning if learning else self._evaluation

    def clear(self) -> None:
        self._region.clear()

    def fits(self, rows: Rows) -> bool:
        return bool(rows.lengths.sum() <= self._region.size)

    def groups(self, params: Params, rows: Rows) -> Iterator[tuple[np.ndarray, Rows]]:
        """Yields the indices of some rows, and those rows with places in the table as their tokens.

        A group is in the table until the next is asked for. Rows that `fit` come as one group.
        """
        region, keys = self._region, rows.identities()
        known = np.array([key in region.starts for key in keys], bool)
        waiting = np.arange(len(rows))
        if rows.lengths[~known].sum() > region.size - region.used:
            if known.any() and not self.fits(rows):
                yield waiting[known], self._looked_up(params, rows[known])
                waiting = waiting[~known]
            region.clear()
            while not self.fits(rows[waiting]):
                count = np.searchsorted(rows.lengths[waiting].cumsum(), region.size, "right")
                yield waiting[:count], self._looked_up(params, rows[waiting[:count]])
                waiting = waiting[count:]
                region.clear()
        yield waiting, self._looked_up(params, rows[waiting])

    def prepare(self, params: Params, batch: Batch) -> None:
        self._write.prepare(self.table, params, self._devices.split((batch, batch.tokens)))

    def _looked_up(self, params: Params, rows: Rows) -> Rows:
        region, keys = self._region, rows.identities()
        missing = {key: row for row, key in enumerate(keys) if key not in region.starts}
        if missing:
            new = rows[list(missing.values())]
            starts = region.first + region.used + new.lengths.cumsum() - new.lengths
            for batch in self._model.inference_batches(new, self._devices.count):
                owners = np.take_along_axis(batch.rows, np.asarray(batch.slots), axis=1)
                places = np.where(batch.slots < 0, self._height, starts[owners] + batch.positions)
                self.table = self._write(
                    self.table, params, self._devices.split((batch, places.astype(np.int32)))
                )
            region.starts.update(zip(missing, starts.tolist(), strict=True))
            region.used += int(new.lengths.sum())
        firsts = np.array([region.starts[key] for key in keys], np.int32)
        places = firsts[:, None] + np.arange(rows.tokens.shape[1], dtype=np.int32)
        return dataclasses.replace(rows, tokens=places)

    def _written(
        self, table: jax.Array, params: Params, split: tuple[Batch, jax.Array]
    ) -> jax.Array:
        batch, places = split
        states, places = self._devices.gather((self._lower.states(params, batch), places))
        return table.at[places].set(states.astype(table.dtype), mode="drop")
