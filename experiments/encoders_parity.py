"""How far each architecture's real weights are from transformers, in outputs and gradients.

    python experiments/encoders_parity.py --output encoders_parity.json

It needs PyTorch. The tests make the same comparison on tiny random weights.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import torch
import transformers

from cl_jax._util import process, provenance
from cl_jax._util.compiler import Arithmetic
from cl_jax.data import prompts
from cl_jax.data.example import Example
from cl_jax.models import hub, pretrained
from cl_jax.runtime.tokens.templates import Prompt, Template

ENCODERS = (
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "distilbert/distilbert-base-uncased",
    "answerdotai/ModernBERT-base",
)
# Model-written. The last is longer than ModernBERT's local attention reaches.
TEXTS = "Where is my card?", "Zoë paid 12,50 € twice.", " ".join(["The parcel never came."] * 15)


def gaps(name: str) -> dict[str, float | bool]:
    """Each gap is the largest difference, as a share of the largest value."""
    folder = hub.locate(name)
    template = Template(Prompt(), hub.load_tokenizer(folder))
    rows = prompts.tokenize([Example(text, 0) for text in TEXTS], template, 128)
    model = pretrained.load(folder, pairs=False, window=128)
    params, batch = model.init(0, rows, Arithmetic()), model.training_batch(rows, range(3), 3, 1)
    weights = np.random.default_rng(0).normal(size=model.width).astype(np.float32)

    def loss(norm: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
        features = model.features(params | {"embedding_norm": norm}, batch, None, None)[0]
        return (features @ weights).sum(), features[np.argsort(batch.rows[0])]

    params = jax.device_put(params)
    gradient, ours = jax.grad(loss, has_aux=True)(params["embedding_norm"])

    peer = transformers.AutoModel.from_pretrained(folder).eval().requires_grad_(False)
    norm = next(m for m in peer.embeddings.modules() if isinstance(m, torch.nn.LayerNorm))
    norm.requires_grad_(True)  # Its gradient passes through every layer.
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(list(TEXTS))["input_ids"]
    theirs = torch.stack([peer(torch.tensor([ids])).last_hidden_state[0].mean(0) for ids in tokens])
    (theirs @ torch.tensor(weights)).sum().backward()

    def gap(own: jax.Array, other: torch.Tensor) -> float:
        return float(f"{np.abs(own - other.numpy()).max() / other.abs().max().item():.1e}")

    return {
        "same_tokens": tokens
        == [r[:n].tolist() for r, n in zip(rows.tokens, rows.lengths, strict=True)],
        "outputs": gap(ours, theirs.detach()),
        "gradients": gap(gradient["scale"], norm.weight.grad),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    provenance.publish({"encoders": {name: gaps(name) for name in ENCODERS}}, arguments.output)


if __name__ == "__main__":
    main()
