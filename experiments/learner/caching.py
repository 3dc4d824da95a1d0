"""Lets a benchmark that teaches and asks the same texts many times encode each one once."""

from collections.abc import Iterator, Sequence

import numpy as np

from cl_jax.runtime.network import Arrays, Network, OnnxNetwork
from cl_jax.runtime.tokens.templates import TokenRow

known: dict[tuple[str, bytes], np.ndarray] = {}
outputs: dict[tuple[str, tuple[int, ...]], Arrays] = {}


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


def encode_each_sentence_once() -> None:
    """Does the same for a model of documents, whose sentences keep all their outputs."""

    def each(network: OnnxNetwork, rows: Sequence[TokenRow]) -> Iterator[tuple[int, Arrays]]:
        keys = [(network.path.parent.name, tuple(row.tokens)) for row in rows]
        new = list({k: row for k, row in zip(keys, rows, strict=True) if k not in outputs}.items())
        for place, found in Network.each(network, [row for _, row in new]):
            outputs[new[place][0]] = {name: array.copy() for name, array in found.items()}
        return ((place, outputs[key]) for place, key in enumerate(keys))

    OnnxNetwork.each = each  # type: ignore[method-assign, assignment]
