"""Writers of tiny data sets, and short ways to run on them."""

import json
import sys
import time

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from cl_jax import configs
from cl_jax.core.rows import Rows
from cl_jax.runs import experiment, order, runner

TOPICS = [f"topic{letter}" for letter in "abcdefghijklmnop"]
FILLER = [f"word{letter}" for letter in "abcdefghijklmnopqrst"]
SPLIT = "CFRLdata_10_100_10_5"


def write_encoder(folder, known, layers, positions=64):
    """A BERT with random weights, saved under the original checkpoint's names."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[", "]", "mask", *known]
    words += [f"[unused{number}]" for number in range(4)]
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")
    width, ffn = 32, 48
    config = {
        "model_type": "bert",
        "vocab_size": len(words),
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "intermediate_size": ffn,
        "max_position_embeddings": positions,
    }
    (folder / "config.json").write_text(json.dumps(config))

    shapes = {"embeddings.LayerNorm.gamma": (width,), "embeddings.LayerNorm.beta": (width,)}
    for name, size in (("word", len(words)), ("position", positions), ("token_type", 2)):
        shapes[f"embeddings.{name}_embeddings.weight"] = size, width
    dense = {f"attention.self.{name}": (width, width) for name in ("query", "key", "value")}
    dense["attention.output.dense"] = width, width
    dense |= {"intermediate.dense": (ffn, width), "output.dense": (width, ffn)}
    for layer in (f"encoder.layer.{index}" for index in range(layers)):
        for name, shape in dense.items():
            shapes |= {f"{layer}.{name}.weight": shape, f"{layer}.{name}.bias": shape[:1]}
        for norm in (f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"):
            shapes |= {f"{norm}.gamma": (width,), f"{norm}.beta": (width,)}
    rng = np.random.default_rng(0)
    tensors = {
        f"bert.{name}": rng.normal(name.endswith("gamma"), 0.15, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def write_relations(folder):
    """Sixteen relations in eight tasks. A row's head names its relation. Rows have 12 tokens."""
    rng = np.random.default_rng(0)
    (folder / SPLIT).mkdir()
    (folder / "relation_name.txt").write_text("\n".join(TOPICS) + "\n")
    labels = rng.permutation(16) + 1
    np.save(folder / "rel_index.npy", labels)
    np.save(folder / SPLIT / "rel_cluster_label_0.npy", (labels - 1) // 2)

    def line(label):
        words = [*rng.choice(FILLER, 2), TOPICS[label - 1], *rng.choice(FILLER, 3)]
        candidates = " ".join(map(str, [*rng.integers(1, 17, 3), label]))
        fields = label, candidates, " ".join(words), words[2], 2, words[4], 4, "H", "T"
        return "\t".join(map(str, fields)) + "\n"

    train = [line(label) for label in labels for _ in range(8 if label > 14 else 5)]
    (folder / SPLIT / "train_0.txt").write_text("".join(train))
    (folder / SPLIT / "test_0.txt").write_text("".join(map(line, np.tile(labels, 4))))
    return folder


def write_newsgroups(folder):
    """Six groups, whose messages hold their group's topic word among fillers."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 14), ("test", 8)):
        for topic in TOPICS[:6]:
            group = folder / f"20news-bydate-{split}" / topic
            group.mkdir(parents=True)
            for number in range(count):
                words = rng.permutation([topic] * 3 + list(rng.choice(FILLER, rng.integers(1, 7))))
                (group / str(number)).write_text(f"From: x\n\n{' '.join(words)}\n\n--\nsigned\n")
    return folder


def stop(server):
    server.shutdown()
    server.server_close()


def random_rows(lengths, max_length=32, vocabulary=40):
    rng = np.random.default_rng(0)
    tokens = [rng.integers(1, vocabulary, length) for length in lengths]
    readout = [rng.integers(length) for length in lengths]
    return Rows.from_tokens(tokens, 0, max_length, readout, [n // 2 for n in lengths])


def build(config, overrides, mode="jit"):
    return experiment.build(configs.load(config, overrides), mode)


def start(built, folder):
    """The stream of order 0, and its state at the latest checkpoint under `folder`."""
    stream = built.stream(0)
    return stream, order.restore(built.trainer, stream, runner.checkpoints(folder, 0))[0]


def tasks(built):
    """Yields the state and the records after each task of order 0. Nothing is saved."""
    stream = built.stream(0)
    built.trainer.prepare(first := stream.task(0))
    state = built.trainer.start(int(first.rng(0, 0, 0).integers(2**31)), first.rows)
    return order.run(built.trainer, stream, built.test, state, [])


def kernel_inputs(trainer, state, rows):
    """Each row's input to each corrected kernel, `[(layers,) rows, d_in]`."""
    apart, params = rows.replace(labels=np.arange(len(rows))), trainer.encoder.params(state)
    return to_host(trainer.encoder.engine.class_inputs(params, apart, len(rows)))


def arguments(config, overrides, workdir):
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    return ["run", "--config", config, "--workdir", str(workdir), *flags]


def command(config, overrides, workdir):
    return [sys.executable, "-m", "cl_jax", *arguments(config, overrides, workdir)]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"It did not come true in {seconds} seconds."
        time.sleep(0.01)


def wait_for_checkpoint(process, workdir):
    """Returns once the process has saved its second task."""

    def has_saved():
        assert process.poll() is None
        return list(workdir.glob("checkpoints/order_0/[2-8]"))

    wait_until(has_saved, seconds=600)


def to_host(tree):
    """A copy that survives the donation of the original."""
    return jax.tree.map(np.array, tree)


def text_rows(topics, count=5, seed=0):
    """`(text, label)` pairs. A topic's rows do not depend on the other topics asked for."""

    def rows(topic):
        rng = np.random.default_rng([seed, TOPICS.index(topic)])
        for _ in range(count):
            words = rng.permutation([topic] * 5 + list(rng.choice(FILLER, rng.integers(2, 4))))
            yield " ".join(words), topic

    return [row for topic in topics for row in rows(topic)]


def pair_rows(topics, seed=0):
    rows = text_rows(topics, seed=seed)
    return [{"text": f"<e1>{c}</e1> <e2>worda</e2> {text}", "relation": c} for text, c in rows]


def documents(count, seed=0):
    """Sentences with three entities. `topica` owns the thing beside it, and `topicb` sees it."""
    rng = np.random.default_rng(seed)

    def document(number):
        person, relation = ("topica", "owns") if number % 2 else ("topicb", "sees")
        tokens = [person, "topicc", *rng.choice(FILLER, 6).tolist(), "topicd"]
        ends = (0, "Peop"), (1, "Thing"), (8, "Thing")
        return {
            "tokens": tokens,
            "entities": [{"start": at, "end": at + 1, "type": kind} for at, kind in ends],
            "relations": [{"head": 0, "tail": 1, "type": relation}],
        }

    return [document(number) for number in range(count)]


def assert_close(ours, theirs, bound=2e-4):
    """Answers, or any JSON, that differ only in the last digit of their scores."""
    flat, shape = jax.tree.flatten(ours)
    expected, other = jax.tree.flatten(theirs)
    assert shape == other and flat == pytest.approx(expected, abs=bound)


def quick_first(first, *others):
    """Cases of a whole run, of which all but the first are slow."""
    return [first, *(pytest.param(case, marks=pytest.mark.slow) for case in others)]
