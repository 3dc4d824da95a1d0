"""Fine-tunes distilgpt2 on three kinds of text in turn, with and without gradient correction.

    python examples/protect_gpt2.py chat.txt news.txt science.txt

Each file needs 12,000 tokens. It prints each text's loss on held-out tokens after each stage.
"""

import argparse
import statistics
import time
from pathlib import Path

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import optax
import safetensors.numpy
import tokenizers
from flax import nnx

from cl_jax import transforms

WIDTH, HEADS, LAYERS = 768, 12, 6
LENGTH, BATCH, STEPS = 48, 4, 40
HELD_OUT, REPLAYED, PROTECTED = 32, 4, 32  # In sequences of each text.


class Block(nnx.Module):
    def __init__(self, rngs):
        def linear(inputs, outputs):
            return nnx.Linear(inputs, outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)

        self.ln_1, self.ln_2 = (nnx.LayerNorm(WIDTH, epsilon=1e-5, rngs=rngs) for _ in range(2))
        self.attn = nnx.Dict(c_attn=linear(WIDTH, 3 * WIDTH), c_proj=linear(WIDTH, WIDTH))
        self.mlp = nnx.Dict(c_fc=linear(WIDTH, 4 * WIDTH), c_proj=linear(4 * WIDTH, WIDTH))

    def __call__(self, x):
        heads = self.attn.c_attn(self.ln_1(x)).reshape(*x.shape[:2], 3 * HEADS, -1)
        attended = jax.nn.dot_product_attention(*jnp.split(heads, 3, axis=2), is_causal=True)
        x += self.attn.c_proj(attended.reshape(x.shape))
        return x + self.mlp.c_proj(nnx.gelu(self.mlp.c_fc(self.ln_2(x))))


class GPT2(nnx.Module):
    def __init__(self, rngs):
        self.wte, self.wpe = (
            nnx.Embed(size, WIDTH, embedding_init=nnx.initializers.zeros, rngs=rngs)
            for size in (50257, 1024)
        )
        self.h = nnx.List([Block(rngs) for _ in range(LAYERS)])
        self.ln_f = nnx.LayerNorm(WIDTH, epsilon=1e-5, rngs=rngs)

    def __call__(self, tokens):
        x = self.wte(tokens) + self.wpe(jnp.arange(tokens.shape[1]))
        for block in self.h:
            x = block(x)
        return self.ln_f(x)


def download(name):
    return huggingface_hub.hf_hub_download("distilbert/distilgpt2", name)


def pretrained():
    """Gives the model's graph, the feed-forward kernels that will train, and the other weights."""
    stored, model = safetensors.numpy.load_file(download("model.safetensors")), GPT2(nnx.Rngs(0))
    for (*path, last), param in nnx.to_flat_state(nnx.state(model)):
        name = ".".join(map(str, ["transformer", *path, "bias" if last == "bias" else "weight"]))
        param.set_value(jnp.asarray(stored[name]))
    return nnx.split(model, lambda path, _: "mlp" in path and path[-1] == "kernel", ...)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs=3, type=Path)
    parser.add_argument(
        "--capacity", type=int, default=48, help="directions that a kernel protects"
    )
    arguments = parser.parse_args()
    paths = arguments.texts
    tokenizer = tokenizers.Tokenizer.from_file(download("tokenizer.json"))
    count = HELD_OUT + STEPS * BATCH
    texts = [
        np.reshape(tokenizer.encode(path.read_text("utf-8")).ids[: count * LENGTH], (count, LENGTH))
        for path in paths
    ]
    graph, first_kernels, others = pretrained()

    @jax.jit
    def loss(kernels, others, tokens):
        model = nnx.merge(graph, kernels, others)
        logits = model.wte.attend(model(tokens[:, :-1]))
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    @jax.jit
    def protected(state, kernels, others, tokens):
        rows = transforms.kernel_inputs(
            lambda k: nnx.merge(graph, k, others)(tokens), kernels, True
        )
        return transforms.protect(state, rows, keep=True)

    def train(name, tx):
        @jax.jit
        def step(kernels, state, others, tokens):
            updates, state = tx.update(jax.grad(loss)(kernels, others, tokens), state, kernels)
            return optax.apply_updates(kernels, updates), state

        kernels, state, seconds = first_kernels, tx.init(first_kernels), []
        for stage, text in enumerate(texts):
            buffer = [row for old in texts[:stage] for row in old[HELD_OUT:][:REPLAYED]]
            for number, batch in enumerate(text[HELD_OUT:].reshape(STEPS, BATCH, LENGTH)):
                if name == "replay" and buffer:
                    batch = np.stack([*batch, buffer[number % len(buffer)]])
                started = time.perf_counter()
                kernels, state = jax.block_until_ready(step(kernels, state, others, batch))
                seconds.append(time.perf_counter() - started)
            losses = [f"{loss(kernels, others, own[:HELD_OUT]):.3f}" for own in texts]
            print(name, f"after {paths[stage].stem}", *losses, sep="\t", flush=True)
            if name == "correction" and stage < 2:
                state = protected(state, kernels, others, text[HELD_OUT:][:PROTECTED])
        print(name, f"{statistics.median(seconds):.2f} seconds a step", sep="\t", flush=True)

    print("method", "stage", *(path.stem for path in paths), sep="\t")
    adamw = optax.adamw(2e-4)
    train("adamw", adamw)
    train("replay", adamw)
    train("correction", transforms.gradient_correction(adamw, True, arguments.capacity))


if __name__ == "__main__":
    main()
