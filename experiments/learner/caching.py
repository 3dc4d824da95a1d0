"""Lets a benchmark that teaches and asks the same texts many times encode each one once."""

from collections.abc import Sequence

import numpy as np

from cl_jax.runtime.network import Network, OnnxNetwork
from cl_jax.runtime.tokens.templates import TokenRow

known: dict[tuple[str, bytes], np.ndarray] = {}


def encode_each_text_once() -> None:
    """A feature then changes only in its last bits."""

    def features(
        network: OnnxNetwork, rows: Sequence[TokenRow], probes: np.ndarray | None = None
    ) -> np.ndarray:
        if probes is not None:  # Each model has probes of its own.
            return Network.features(network, rows, probes)
        keys = [(network.path.parent.name, np.array(row.tokens, "i4").tobytes()) for row in rows]
        if new := {key: row for key, row in zip(keys, rows, strict=True) if key not in known}:
            known.update(zip(new, Network.features(network, list(new.values())), strict=True))
        return np.array([known[key] for key in keys])

    OnnxNetwork.features = features  # type: ignore[method-assign, assignment]
