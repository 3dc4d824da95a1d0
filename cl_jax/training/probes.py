"""Running an encoder for each token's state, and with probes on those states."""

import dataclasses
import functools

import numpy as np

from cl_jax._util import compiler
from cl_jax.core.arrays import Params
from cl_jax.core.rows import Rows
from cl_jax.data import packing
from cl_jax.models.pretrained import Pretrained
from cl_jax.models.probes import PROBES, Probed
from cl_jax.training.devices import Devices
from cl_jax.training.engine import Engine, Weights

_SHORT_ROW = 32
_TOKENS_A_BATCH = 512
_PROBES_AT_ONCE = 32


class Prober:
    """It keeps its programs for all versions of a model whose encoder is frozen."""

    def __init__(self, model: Pretrained, params: Params, devices: Devices) -> None:
        self._model = model
        self._params = params
        self._devices = devices
        unprobed = Probed.of(model, 0)
        self._states = compiler.Program("token states", unprobed.kept(unprobed.token_states))
        self._engine = functools.cache(lambda count: Engine(Probed.of(model, count), devices))

    def token_states(self, rows: Rows) -> list[np.ndarray]:
        """Gives `[tokens, width]` in float16 for each row's first window.

        A row's batch has a shape that its own length decides, so no other row changes its bits.
        """
        window = self._model.window
        lengths = np.minimum(rows.lengths, window)
        rows = dataclasses.replace(rows, lengths=lengths)
        padded = np.where(lengths <= _SHORT_ROW, min(_SHORT_ROW, window), window)
        found: dict[int, np.ndarray] = {}
        for length in np.unique(padded).tolist():
            places = np.flatnonzero(padded == length).tolist()
            size = max(_TOKENS_A_BATCH // length, 1)
            for start in range(0, len(places), size):
                members = places[start : start + size]
                batch = packing.one_per_pack(rows, members, size, 1, length)
                states = np.asarray(self._states(self._params, batch), np.float16)
                found |= {row: states[pack, : lengths[row]] for pack, row in enumerate(members)}
        return [found[row] for row in range(len(rows))]

    def with_probes(self, probes: np.ndarray) -> tuple[Engine, Weights]:
        """Adds spare probes, so that a few more labels need no new program."""
        padded = np.pad(probes, ((0, 0), (0, -probes.shape[1] % _PROBES_AT_ONCE)))
        params = self._params | {PROBES: self._devices.replicate(padded)}
        return self._engine(padded.shape[1]), Weights(params)
