"""Gets the figures that need a GPU, in about ten minutes and without a network.

    python experiments/speed/gpu_figures.py --bert FOLDER --sentences FOLDER --output gpu.json

The folders hold bert-base-uncased and all-MiniLM-L6-v2, and $CL_JAX_DATA holds FewRel. Each step
runs in a process of its own. Its figures, or why it failed, are saved as soon as it ends. It needs
the `benchmark` extra, with a PyTorch that sees the GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
_WORDS = "my card has not arrived and I was charged twice for the transfer last week".split()  # noqa: SIM905
_COMPARED_ROWS = 200


def run_script(words: list[Any], seconds: float, **environment: str) -> Any:
    """Runs a script that takes --output, and gives what it wrote there."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "figures.json")
        command = [sys.executable, *map(str, words), "--output", str(output)]
        variables = os.environ | {"HF_HUB_OFFLINE": "1"} | environment
        subprocess.run(command, env=variables, check=True, timeout=seconds, stdout=sys.stderr)
        return json.loads(output.read_text())


def an_order(arguments: argparse.Namespace) -> Any:
    config = ["--config", "fewrel.py", f"--config.encoder.name={arguments.bert}", *arguments.run]
    return run_script([HERE / "whole_command.py", "--warm", *config], 2 * arguments.seconds)


def training(arguments: argparse.Namespace) -> Any:
    sizes = "--rounds 3 --steps 60 --rows 4000 --dtype bfloat16 --graphed"
    if arguments.small:
        sizes = "--rounds 1 --steps 1 --rows 8 --matmul 64"
    words = [HERE / "benchmark.py", "--encoder", arguments.bert, *sizes.split()]
    return run_script(words, arguments.seconds)


def predicting(arguments: argparse.Namespace) -> Any:
    """Gives the rates, and how far the scores are from the CPU's."""
    words = [__file__, "--bert", arguments.bert, "--sentences", arguments.sentences, "--rates"]
    here = run_script([*words, 50 if arguments.small else 20_000], arguments.seconds)
    on_cpu = run_script([*words, 0], arguments.seconds, JAX_PLATFORMS="cpu")
    pairs = list(zip(here.pop("answers"), on_cpu["answers"], strict=True))
    here["same_label_as_cpu"] = 100 * float(np.mean([a["label"] == b["label"] for a, b in pairs]))
    here["largest_score_difference"] = max(abs(a["score"] - b["score"]) for a, b in pairs)
    return here


def rates(encoder: str, rows: int) -> dict[str, Any]:
    """Times `predict` and sentence-transformers on made-up rows, each after a first pass."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
    from cl_jax import Learner
    from cl_jax._util import provenance

    rng = np.random.default_rng(0)
    count = max(rows, _COMPARED_ROWS)
    texts = [" ".join(rng.choice(_WORDS, rng.integers(6, 20))) for _ in range(count)]
    with tempfile.TemporaryDirectory() as scratch:
        model = Learner(Path(scratch, "model"), encoder=encoder)
        model.learn([(f"{word} {text}", word) for word in _WORDS for text in texts[:5]])
        figures: dict[str, Any] = {"answers": model.predict(texts[:_COMPARED_ROWS], abstain=False)}
        if rows:
            from sentence_transformers import SentenceTransformer

            peer = SentenceTransformer(encoder)
            figures["rows_per_second"] = {
                "cl_jax": _rate(lambda: model.predict(texts), count),
                "sentence_transformers": _rate(lambda: peer.encode(texts, batch_size=256), count),
            }
    return figures | {"hardware": provenance.hardware()}


def _rate(work: Callable[[], object], rows: int) -> float:
    work()
    started = time.perf_counter()
    work()
    return round(rows / (time.perf_counter() - started), 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bert", required=True)
    parser.add_argument("--sentences", required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=150, help="the limit of each process")
    parser.add_argument("--small", action="store_true", help="do little work, to try it on a CPU")
    parser.add_argument("--rates", type=int, help=argparse.SUPPRESS)
    arguments, for_the_run = parser.parse_known_args()
    arguments.run = for_the_run
    if arguments.rates is not None:
        arguments.output.write_text(json.dumps(rates(arguments.sentences, arguments.rates)))
        return 0
    figures: dict[str, Any] = {}
    for step in (an_order, predicting, training):
        try:
            figures[step.__name__] = step(arguments)
        except subprocess.SubprocessError as error:
            figures[step.__name__] = {"failed": str(error)}
        arguments.output.write_text(json.dumps(figures, indent=1) + "\n")
    return int(any("failed" in found for found in figures.values()))


if __name__ == "__main__":
    sys.exit(main())
