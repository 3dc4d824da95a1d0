"""An entailment model of RoBERTa's form, ready to run."""

import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cl_jax.learner.loading import presets, programs
from cl_jax.learner.storage.version import EncoderRecord
from cl_jax.runtime import export
from cl_jax.runtime.documents.verifier import WINDOW, Verifier

if TYPE_CHECKING:
    from cl_jax.training.jit_network import JitNetwork


def load(stored: dict[str, Any]) -> Verifier:
    """Takes what a model's settings say of its verifier."""
    return _loaded(json.dumps(stored, sort_keys=True))


@functools.lru_cache(1)
def _loaded(settings: str) -> Verifier:
    stored = json.loads(settings)
    if folder := programs.kept(sorted(stored["sha256"].items()), functools.partial(write, stored)):
        return export.verifier_in(folder)
    return _in_jax(stored)[0]


def write(stored: dict[str, Any], folder: Path, *, int8: bool = False) -> None:
    from cl_jax.learner.translation import networks

    verifier, network = _in_jax(stored)
    networks.write(network, folder / export.VERIFIER, int8=int8)
    np.savez(folder / "verifier.npz", allow_pickle=False, **verifier.head)
    verifier.tokenizer.save(str(folder / "verifier_tokenizer.json"), pretty=False)


def _in_jax(stored: dict[str, Any]) -> tuple[Verifier, "JitNetwork"]:
    import jax

    from cl_jax._util.compiler import Arithmetic
    from cl_jax.core.rows import Rows
    from cl_jax.models import hub, pretrained
    from cl_jax.training.jit_network import JitNetwork

    folder = presets.find(EncoderRecord(**stored), pairs=True, copy=None)
    model = pretrained.load(folder, pairs=True, window=WINDOW)
    params = model.init(0, Rows.from_tokens([], 0, model.window), Arithmetic())
    network = JitNetwork(model, jax.device_put(params))
    names = hub.read_json(folder / "config.json", dict)["id2label"]
    order = sorted(range(len(names)), key=lambda n: names[str(n)].lower() != "entailment")
    read = hub.open_weights(folder, hub.weight_files(folder))
    head = {
        "hidden": read("classifier.dense.weight").T,
        "hidden_bias": read("classifier.dense.bias"),
        "output": read("classifier.out_proj.weight")[order].T,
        "output_bias": read("classifier.out_proj.bias")[order],
    }
    return Verifier(hub.load_tokenizer(folder).backend, network, head), network
