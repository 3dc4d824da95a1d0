"""Lets a benchmark that teaches and asks the same texts many times encode each one once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cl_jax.core.rows import Rows
from cl_jax.training.engine import Engine

Encode = Callable[[Engine, Any, Rows], np.ndarray]


def encode_each_text_once() -> None:
    """Use it with one frozen encoder. A feature then changes only in its last bits."""
    known: dict[tuple[int, bytes], np.ndarray] = {}

    def cached(encode: Encode) -> Encode:
        def features(engine: Engine, params: Any, rows: Rows) -> np.ndarray:
            if engine.probes:  # Each model has probes of its own.
                return encode(engine, params, rows)
            width = engine.model.width
            both = zip(rows.tokens, rows.lengths, strict=True)
            keys = [(width, tokens[:length].tobytes()) for tokens, length in both]
            if new := {key: row for row, key in enumerate(keys) if key not in known}:
                known.update(
                    zip(new, encode(engine, params, rows[list(new.values())]), strict=True)
                )
            return np.array([known[key] for key in keys], np.float32).reshape(len(keys), width)

        return features

    for name in ("features", "answer_features"):
        setattr(Engine, name, cached(getattr(Engine, name)))
