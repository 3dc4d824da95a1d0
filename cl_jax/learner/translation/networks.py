"""Writing a `JitNetwork` as the program of an `OnnxNetwork`."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from cl_jax.learner.translation import translate
from cl_jax.models import network as layers
from cl_jax.runtime.network import OnnxNetwork
from cl_jax.runtime.tokens.templates import TokenRow
from cl_jax.training.jit_network import JitNetwork


def write(network: JitNetwork, path: Path, *, int8: bool = False) -> None:
    """Raises NotImplementedError if an operation has no translation, or the outputs differ."""
    rows, length = jax.export.symbolic_shape("rows, length")
    shapes: dict[str, Any] = {"readout": (rows, 1), "entities": (rows, 1, 2, 2)}
    shapes |= dict.fromkeys(("tokens", "positions", "types", "slots"), (rows, length))
    inputs = {name: jax.ShapeDtypeStruct(shape, np.int32) for name, shape in shapes.items()}
    outputs = network.model.unrolled().outputs
    translate.save(outputs, layers.unstacked(network.params), inputs, path, int8)
    if not int8:
        _require_same(network, OnnxNetwork(path, network.window))


def _require_same(original: JitNetwork, copy: OnnxNetwork) -> None:
    rows = [TokenRow(list(range(1, n)), 1, 4, ((1, 2), (3, 5)), "good") for n in (7, 9)]
    theirs = dict(original.each(rows))
    for place, outputs in copy.each(rows):
        for name, ours in outputs.items():
            expected = theirs[place][name]
            if not np.abs(ours - expected).max() <= 0.01 * np.abs(expected).max() + 1e-6:
                raise NotImplementedError(f"its {name} differ in ONNX")
