"""One row and many, from a model, its exports and its server, beside two peers, on Banking77.

    python experiments/learner/deploy.py FOLDER --output deploy.json

FOLDER holds train.csv and test.csv. It needs the `benchmark` extra, and Linux.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import huggingface_hub
import load
import numpy as np
import tokenizers
from accuracy import read, shots

from cl_jax import Learner
from cl_jax._util import process, provenance
from cl_jax.learner.loading.presets import DEFAULT_ENCODERS
from cl_jax.runtime import export as exports
from cl_jax.runtime.network import import_onnxruntime

Side = Callable[[list[str]], Any]
_ONNX_PEER, _ROUNDS, _SINGLE_ROWS = "Xenova/all-MiniLM-L6-v2", 5, 60
_ALONE = """
import importlib.util, json, sys
assert not importlib.util.find_spec("jax")
sys.path.insert(0, sys.argv[1])
from predictor import load
print(json.dumps(load(sys.argv[1]).predict(json.load(sys.stdin), top_k=1)))
"""


def bare(file: str) -> Side:
    """The usual ONNX file of the same encoder: tokenizing, the network and a mean, with no head."""
    paths = (huggingface_hub.hf_hub_download(_ONNX_PEER, own) for own in (file, "tokenizer.json"))
    session, tokenizer = (
        import_onnxruntime().InferenceSession(next(paths)),
        tokenizers.Tokenizer.from_file(next(paths)),
    )
    tokenizer.enable_padding()

    def encode(texts: list[str]) -> None:
        ordered = sorted(texts, key=len)
        for start in range(0, len(texts), 32):
            found = tokenizer.encode_batch(ordered[start : start + 32])
            ids, mask = (
                np.array([own.ids for own in found]),
                np.array([own.attention_mask for own in found]),
            )
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            (session.run(None, inputs)[0] * mask[..., None]).sum(axis=1)

    return encode


def timed(side: Side, texts: list[str]) -> float:
    started = time.perf_counter()
    side(texts)
    return time.perf_counter() - started


def side_by_side(sides: dict[str, Side], texts: list[str]) -> dict[str, Any]:
    """In turns, with a fifth of the rows in each round. Figures are medians."""
    singles, rates = ({name: list[float]() for name in sides} for _ in range(2))
    for number in range(_ROUNDS):
        some = texts[number::_ROUNDS]
        for name, side in sides.items():
            time.sleep(0.3)  # Until the last side's threads have stopped spinning.
            side(some[:8])
            singles[name] += [timed(side, [own]) for own in some[:: len(some) // _SINGLE_ROWS]]
            rates[name].append(len(some) / timed(side, some))
    return {
        name: {
            "one_row_ms": round(1e3 * statistics.median(singles[name]), 2),
            "rows_a_second": round(statistics.median(rates[name]), 1),
            "rounds": [round(own) for own in rates[name]],
        }
        for name in sides
    }


def fidelity(model: Learner, scratch: Path, texts: list[str], gold: list[str]) -> dict[str, Any]:
    """Each export runs in a new environment that has only its requirements."""
    python = scratch / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", scratch / "venv"], check=True)
    subprocess.run(
        [python, "-m", "pip", "install", "-qr", scratch / "float32/requirements.txt"], check=True
    )
    found: dict[str, Any] = {"model": model.predict(texts, top_k=1)}
    for name in ("float32", "int8"):
        output = subprocess.check_output(
            [python, "-Ic", _ALONE, scratch / name], input=json.dumps(texts).encode()
        )
        found[name] = json.loads(output)
    found["model_row_by_row"] = [model.predict([own], top_k=1)[0] for own in texts[:500]]

    def compared(answers: list[Any]) -> dict[str, float]:
        both = list(zip(answers, found["model"], gold, strict=False))
        return {
            "rows": len(both),
            "accuracy": round(
                100 * statistics.mean(a["top"][0]["label"] == g for a, _, g in both), 2
            ),
            "same_label": round(
                100 * statistics.mean(a["label"] == b["label"] for a, b, _ in both), 2
            ),
            "score_difference": round(max(abs(a["score"] - b["score"]) for a, b, _ in both), 4),
        }

    return {name: compared(answers) for name, answers in found.items()}


def main() -> None:
    import sentence_transformers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", default=["speed", "fidelity", "server"])
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    train, test = (
        shots(read(arguments.folder / "train.csv"), 0),
        read(arguments.folder / "test.csv"),
    )
    texts, gold = [text for text, _ in test], [label for _, label in test]
    versions = {
        name: metadata.version(name) for name in ("onnxruntime", "sentence-transformers", "torch")
    }
    figures: dict[str, Any] = {"test_rows": len(test), "peer_versions": versions}
    with tempfile.TemporaryDirectory() as name:
        scratch, model = Path(name), Learner(Path(name, "model"))
        model.learn(train)
        model.warm_up()
        figures["exports"] = [
            model.export(scratch / n, int8=n == "int8") for n in ("float32", "int8")
        ]
        if "speed" in arguments.parts:
            sides = {
                "Learner.predict": model.predict,
                "export": exports.load(scratch / "float32").predict,
                "export int8": exports.load(scratch / "int8").predict,
                "sentence-transformers": sentence_transformers.SentenceTransformer(
                    DEFAULT_ENCODERS["text"]
                ).encode,
                "ONNX Runtime": bare("onnx/model.onnx"),
                "ONNX Runtime int8": bare("onnx/model_quantized.onnx"),
            }
            figures["speed"] = side_by_side(sides, texts)
            provenance.publish(figures, arguments.output)
        if "fidelity" in arguments.parts:
            figures["fidelity"] = fidelity(model, scratch, texts, gold)
            provenance.publish(figures, arguments.output)
        if "server" in arguments.parts:
            figures["server"] = load.run(model, scratch / "model", test)
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
