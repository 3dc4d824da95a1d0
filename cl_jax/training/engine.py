"""Running an encoder over any number of rows, from one upward, without training it."""

import functools
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from cl_jax._util import progress
from cl_jax.core.arrays import Params, PyTree
from cl_jax.core.rows import Batch, Rows
from cl_jax.models.protocol import Model
from cl_jax.runtime.tokens.windows import mean_of_windows
from cl_jax.training.devices import Devices, ahead
from cl_jax.training.lower_cache import LowerCache, with_states

# What every device has: the params, and the table of any `LowerCache`.
_Shared = tuple[Params, jax.Array | None]
# For each slot of a batch: the total that it adds to, and with what weight.
_Shares = tuple[jax.Array, jax.Array]


class Engine:
    """A model's inference programs. Each call takes the whole params, on the devices.

    A row that is read in several windows counts as their mean, weighted by their lengths.

    Attributes:
      lower: where the frozen layers' output is kept, after `reuse_lower_layers`.
    """

    def __init__(self, model: Model, devices: Devices) -> None:
        self.model = model
        self.devices = devices
        self.lower: LowerCache | None = None
        self._features = devices.batch_program("features", self._batch_features)
        self._inputs = devices.batch_program("kernel inputs", self._added_inputs)
        self._rows = devices.program("keeping features", _added)
        self._input_shapes: Params | None = None

    def reuse_lower_layers(self) -> None:
        """Call this only if the lower layers' weights are the same in every later call."""
        if self.lower is None and (lower := self.model.lower):
            self.lower = LowerCache(self.model, lower, self.devices)

    def features(self, params: Params, rows: Rows) -> np.ndarray:
        """Gives `[n, width]` on the host, in the model's usual batches."""
        pieces, firsts = self.model.windows(rows)
        outputs = (
            (placed, self._features(None, shared, batch))
            for placed, shared, batch in self._batches(params, pieces)
        )
        return self._collected(outputs, pieces, firsts)

    def add_features(
        self, table: jax.Array, params: Params, rows: Rows, at: np.ndarray
    ) -> jax.Array:
        """Adds each row's feature to `table[at]`, on the devices. It consumes the table."""
        for shares, *both in self._shared_out(params, rows, at, np.ones(len(rows))):
            table = self._rows(table, self._features(None, *both), shares)
        return table

    def class_inputs(self, params: Params, rows: Rows, classes: int) -> Params:
        """Each class's mean input to each kernel, `[(layers,) classes, d_in]`, on the devices."""
        totals = self.devices.replicate(self._no_inputs(params, rows, classes))
        weights = 1 / np.bincount(rows.labels)[rows.labels]
        for shares, shared, batch in self._shared_out(params, rows, rows.labels, weights):
            totals = self._inputs(totals, (shared, shares), batch)
        return totals

    def prepare(self, params: Params, rows: Rows, table: jax.ShapeDtypeStruct | None) -> None:
        """Starts to compile `features` for params like these, and `add_features` for a table."""
        shared, batch, shares = self._example(params, rows)
        self._features.prepare(None, shared, self.devices.split(batch))
        if self.lower:
            self.lower.prepare(params, batch)
        if table is not None:
            output = jax.ShapeDtypeStruct((*batch.rows.shape, self.model.width), jnp.float32)
            self._rows.prepare(*self.devices.replicate((table, output)), shares)

    def prepare_class_inputs(self, params: Params, rows: Rows, classes: int) -> Params:
        """The same for `class_inputs`. Returns an array like its result."""
        shared, batch, shares = self._example(params, rows)
        totals = self.devices.replicate(self._no_inputs(params, rows, classes))
        self._inputs.prepare(totals, (shared, shares), self.devices.split(batch))
        return totals

    def _collected(
        self, outputs: Iterable[tuple[np.ndarray, jax.Array]], pieces: Rows, firsts: np.ndarray
    ) -> np.ndarray:
        """Takes each batch's output, with the piece that is in each of its slots, or -1."""
        features = np.zeros((len(pieces), self.model.width), np.float32)
        with progress.bar("encoding", len(pieces), "row", quiet=30) as bar:
            for placed, output in ahead(outputs):
                real = placed >= 0
                features[placed[real]] = np.asarray(output)[real]
                bar.update(int(real.sum()))
        return mean_of_windows(features, pieces.lengths, firsts)

    def _example(self, params: Params, rows: Rows) -> tuple[_Shared, Batch, _Shares]:
        batch = next(
            self.model.inference_batches(self.model.windows(rows[:0])[0], self.devices.count)
        )
        shares = self.devices.replicate((batch.rows, batch.rows.astype(np.float32)))
        return (params, self.lower.table if self.lower else None), batch, shares

    def _no_inputs(self, params: Params, rows: Rows, classes: int) -> Params:
        if self._input_shapes is None:
            inputs = functools.partial(self.model.kernel_inputs, axis_name=None)
            self._input_shapes = jax.eval_shape(inputs, params, self._example(params, rows)[1])
        return jax.tree.map(
            lambda x: np.zeros((*x.shape[:-3], classes, x.shape[-1]), np.float32),
            self._input_shapes,
        )

    def _batches(self, params: Params, pieces: Rows) -> Iterator[tuple[np.ndarray, _Shared, Batch]]:
        """Also yields which piece is in each slot, or -1."""
        whole = [(np.arange(len(pieces)), pieces)]
        for members, group in self.lower.groups(params, pieces) if self.lower else whole:
            shared = params, self.lower.table if self.lower else None
            for batch in self.model.inference_batches(group, self.devices.count):
                yield np.append(members, -1)[batch.rows], shared, self.devices.split(batch)

    def _shared_out(
        self, params: Params, rows: Rows, totals: np.ndarray, weights: np.ndarray
    ) -> Iterator[tuple[_Shares, _Shared, Batch]]:
        """Batches in which each row goes to one of the `totals`, with its weight."""
        pieces, firsts = self.model.windows(rows)
        owners = np.repeat(np.arange(len(rows)), np.diff(firsts, append=len(pieces)))
        weights = weights[owners] * pieces.lengths / np.bincount(owners, pieces.lengths)[owners]
        at, weights = np.pad(totals[owners], (0, 1)).astype(np.int32), np.pad(weights, (0, 1))
        for placed, shared, batch in self._batches(params, pieces):
            shares = at[placed], weights[placed].astype(np.float32)
            yield self.devices.replicate(shares), shared, batch

    def _batch_features(self, _: None, shared: _Shared, batch: Batch) -> jax.Array:
        params, table = shared
        features = self.model.features(
            params, with_states(batch, table), None, self.devices.axis_name
        )
        return self.devices.gather(features.astype(jnp.float32))

    def _added_inputs(
        self, totals: Params, shared: tuple[_Shared, _Shares], batch: Batch
    ) -> Params:
        (params, table), shares = shared
        inputs = self.model.kernel_inputs(params, with_states(batch, table), self.devices.axis_name)

        def add(total: jax.Array, values: jax.Array) -> jax.Array:
            values = self.devices.gather(jnp.moveaxis(values, (-3, -2), (0, 1)))
            return jnp.moveaxis(_added(jnp.moveaxis(total, -2, 0), values, shares), 0, -2)

        return jax.tree.map(add, totals, inputs)


def _added(totals: jax.Array, values: PyTree, shares: _Shares) -> jax.Array:
    """Adds `[packs, slots, ...]` values to `[n, ...]` totals."""
    at, weights = shares
    weights = weights.reshape(*weights.shape, *[1] * (values.ndim - 2))
    return totals.at[at].add(jnp.where(weights > 0, values * weights, 0))
