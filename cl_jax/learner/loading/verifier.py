"""An entailment model of RoBERTa's form, ready to run in JAX."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cl_jax.core.rows import Rows
from cl_jax.data import prompts
from cl_jax.models import hub, pretrained
from cl_jax.runtime.documents.verifier import WINDOW, Verifier
from cl_jax.runtime.tokens.templates import TokenRow
from cl_jax.training.devices import Devices
from cl_jax.training.engine import Engine, Weights


class LoadedVerifier:
    def __init__(self, folder: Path) -> None:
        model = pretrained.load(folder, pairs=True, window=WINDOW)
        self.engine = Engine(model, devices := Devices())
        params = model.init(0, Rows.from_tokens([], 0, model.window), devices.arithmetic)
        self.weights = Weights(devices.replicate(params))
        self.verifier = Verifier(hub.load_tokenizer(folder).backend, self._encode, _head(folder))

    def _encode(self, rows: Sequence[TokenRow]) -> np.ndarray:
        return self.engine.answer_features(self.weights, prompts.as_rows(rows, 0, WINDOW))


def _head(folder: Path) -> dict[str, np.ndarray]:
    names = hub.read_json(folder / "config.json", dict)["id2label"]
    order = sorted(range(len(names)), key=lambda n: names[str(n)].lower() != "entailment")
    read = hub.open_weights(folder, hub.weight_files(folder))
    return {
        "hidden": read("classifier.dense.weight").T,
        "hidden_bias": read("classifier.dense.bias"),
        "output": read("classifier.out_proj.weight")[order].T,
        "output_bias": read("classifier.out_proj.bias")[order],
    }
