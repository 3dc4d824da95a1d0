"""Fine-tunes distilgpt2 on three kinds of text in turn, with and without gradient correction.

    python examples/protect_gpt2.py chat.txt news.txt science.txt

Each file needs 12,000 tokens. It prints each text's loss on held-out tokens after each stage. It
trains the feed-forward kernels themselves, and then LoRA adapters on them.
"""

import argparse
import functools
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
RANK, RATE, LORA_RATE = 8, 2e-4, 2e-3
METHODS = "adamw", "replay", "correction", "lora", "corrected lora"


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


class Experiment:
    """Each `train_` method yields the kernels after each text."""

    def __init__(self, texts, capacity):
        self.texts, self.capacity, self.seconds = texts, capacity, []
        self.graph, self.first_kernels, self.others = pretrained()
        self.loss = jax.jit(self._loss)

    def _loss(self, kernels, others, tokens):
        model = nnx.merge(self.graph, kernels, others)
        logits = model.wte.attend(model(tokens[:, :-1]))
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    def train_kernels(self, replay=False, correct=False):
        tx = optax.adamw(RATE)
        if correct:
            tx = transforms.gradient_correction(tx, True, self.capacity)
        kernels, state = self.first_kernels, tx.init(self.first_kernels)
        step = stepper(tx, self._loss)
        for stage, text in enumerate(self.texts):
            earlier = self.texts[:stage] if replay else []
            buffer = [row for old in earlier for row in old[HELD_OUT:][:REPLAYED]]
            kernels, state = self._learn(step, kernels, state, self.others, text, buffer)
            yield kernels
            if correct:
                state = self._protected(state, kernels, True, lambda kernels: kernels, text)

    def train_lora(self, correct=False):
        """Each text gets a fresh adapter, which is merged into the kernels afterwards."""

        def loss(adapter, weights, tokens):
            return self._loss(merged(weights[0], adapter), weights[1], tokens)

        kernels, mask = self.first_kernels, {"a": True, "b": False}
        adamw, project = optax.adamw(LORA_RATE), transforms.project_updates(mask, self.capacity)
        step = stepper(optax.chain(adamw, project), loss)
        protection = project.init(fresh_adapter(kernels, 0))
        for stage, text in enumerate(self.texts):
            adapter = transforms.projected(protection, fresh_adapter(kernels, stage))
            state = adamw.init(adapter), protection
            adapter, _ = self._learn(step, adapter, state, (kernels, self.others), text)
            merge = functools.partial(merged, kernels)
            yield (kernels := merge(adapter))
            if correct:
                protection = self._protected(protection, adapter, mask, merge, text)

    def _learn(self, step, trained, state, fixed, text, buffer=()):
        for number, batch in enumerate(text[HELD_OUT:].reshape(STEPS, BATCH, LENGTH)):
            if buffer:
                batch = np.stack([*batch, buffer[number % len(buffer)]])
            started = time.perf_counter()
            trained, state = jax.block_until_ready(step(trained, state, fixed, batch))
            self.seconds.append(time.perf_counter() - started)
        return trained, state

    def _protected(self, state, trained, mask, to_kernels, text):
        def apply(trained):
            model = nnx.merge(self.graph, to_kernels(trained), self.others)
            return model(text[HELD_OUT:][:PROTECTED])

        return transforms.protect(state, transforms.kernel_inputs(apply, trained, mask), keep=True)


def stepper(tx, loss):
    @jax.jit
    def step(trained, state, fixed, tokens):
        updates, state = tx.update(jax.grad(loss)(trained, fixed, tokens), state, trained)
        return optax.apply_updates(trained, updates), state

    return step


def fresh_adapter(kernels, seed):
    """A is random and B is zero, so the adapter starts by adding nothing."""
    rng = np.random.default_rng(seed)

    def a(kernel):
        return jnp.asarray(rng.normal(size=(len(kernel), RANK)) / len(kernel) ** 0.5, kernel.dtype)

    def b(kernel):
        return jnp.zeros((RANK, kernel.shape[1]))

    return {"a": jax.tree.map(a, kernels), "b": jax.tree.map(b, kernels)}


def merged(kernels, adapter):
    return jax.tree.map(lambda w, a, b: w + a @ b, kernels, adapter["a"], adapter["b"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs=3, type=Path)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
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
    experiment = Experiment(texts, arguments.capacity)

    print("method", "stage", *(path.stem for path in paths), sep="\t")
    for name in arguments.methods:
        if "lora" in name:
            stages = experiment.train_lora(correct=name == "corrected lora")
        else:
            stages = experiment.train_kernels(replay=name == "replay", correct=name == "correction")
        experiment.seconds.clear()
        for path, kernels in zip(paths, stages, strict=False):
            losses = (experiment.loss(kernels, experiment.others, x[:HELD_OUT]) for x in texts)
            print(name, f"after {path.stem}", *(f"{x:.3f}" for x in losses), sep="\t", flush=True)
        print(name, f"{statistics.median(experiment.seconds):.2f} seconds a step", sep="\t")


if __name__ == "__main__":
    main()
