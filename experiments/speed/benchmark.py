"""Times this code beside transformers' PyTorch BERT, on real FewRel rows.

    python experiments/speed/benchmark.py --output experiments/results/benchmark.json

Each contender has its own process, so that its peak memory is its own. The tuned peers get this
code's allocator settings; the published style, like the published code, has none. They take turns
on the same rows, round after round, so that a machine whose speed drifts is fair to all. A ratio
is the median of the rounds' ratios. It needs PyTorch.

On a GPU, add the strongest peer and more work:

    python experiments/speed/benchmark.py --graphed --dtype bfloat16 --steps 60 --rows 8000
"""

import argparse
import json
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import peers
from tabulate import tabulate

from cl_jax import configs
from cl_jax._util import process, provenance
from cl_jax.core.rows import Rows
from cl_jax.models import hub
from cl_jax.models.architectures import Bert
from cl_jax.runs import corpus

_contender: Any = None


def _start(kind: Any, *arguments: Any) -> None:
    global _contender
    _contender = kind(*arguments)


def _timed(action: str, *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = getattr(_contender, action)(*arguments)
    return time.perf_counter() - started, result


def _untrained_features() -> np.ndarray:
    return _contender.untrained_features


def _costs() -> dict[str, Any]:
    seconds = round(_contender.compile_seconds, 1)
    return {"compile_seconds": seconds, "peak_host_memory_gb": provenance.peak_memory_gb()}


def _useful_flops(folder: Path, rows: Rows) -> dict[str, float]:
    """The dense products of a full BERT on a mean row's real tokens: no padding, no projection."""
    config = hub.load_architecture(folder)
    assert isinstance(config, Bert)
    square, ffn = config.width**2, config.width * config.ffn_width
    forward, kernel_grads = 4 * square + 2 * ffn, square + 2 * ffn
    scale = 2 * config.layers * float(rows.lengths.mean())
    return {"train": scale * (2 * forward + kernel_grads), "infer": scale * forward}


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    overrides = {"dtype": arguments.dtype, "encoder.name": arguments.encoder}
    data = corpus.load_corpus(configs.load("fewrel.py", overrides))
    rng = np.random.default_rng(0)
    sizes = {"train": arguments.steps * peers.BATCH, "infer": arguments.rows}
    rounds = [
        {
            "train": data.train[rng.choice(len(data.train), sizes["train"], replace=False)],
            "infer": data.test[rng.choice(len(data.test), sizes["infer"], replace=False)],
        }
        for _ in range(arguments.rounds)
    ]
    kinds: dict[str, tuple[Any, ...]] = {
        "cl_jax": (peers.ClJax, overrides),
        "tuned": (peers.Tuned, data.encoder_folder, arguments.dtype),
        "published": (peers.Published, data.encoder_folder, arguments.dtype),
    }
    if arguments.graphed:
        kinds["graphed"] = peers.Graphed, data.encoder_folder, arguments.dtype
    others = [name for name in kinds if name != "cl_jax"]
    spawn = multiprocessing.get_context("spawn")
    pools = {
        name: ProcessPoolExecutor(1, spawn, None if name == "published" else process.configure)
        for name in kinds
    }

    def call(name: str, *work: Any) -> tuple[float, Any]:
        return pools[name].submit(_timed, *work).result()

    for group in (others, ["cl_jax"]):  # Compiling is timed, so it runs alone.
        for started in [pools[name].submit(_start, *kinds[name]) for name in group]:
            started.result()
    features = {name: call(name, "infer", data.test[: peers.COMPARED])[1] for name in kinds}
    features["cl_jax"] = pools["cl_jax"].submit(_untrained_features).result()
    for name in others:
        call(name, "train", data.train[: peers.BATCH], 0)

    rates: dict[str, dict[str, list[float]]] = {name: {"train": [], "infer": []} for name in kinds}
    matmul = []
    for seed, rows in enumerate(rounds):
        for work, extra in (("train", (seed,)), ("infer", ())):
            for name in list(kinds)[:: -1 if seed % 2 else 1]:
                # The published style's time does not depend on the rows, so a few of them do.
                few = {"train": peers.BATCH, "infer": 32}[work]
                timed = rows[work][:few] if name == "published" else rows[work]
                rates[name][work].append(len(timed) / call(name, work, timed, *extra)[0])
        side = arguments.matmul
        matmul.append(2 * side**3 / min(call(name, "matmul_seconds", side)[1] for name in kinds))

    flops, peak = _useful_flops(data.encoder_folder, data.test), statistics.median(matmul)
    contenders = {}
    for name, pool in pools.items():
        contenders[name] = pool.submit(_costs).result()
        pool.shutdown()
        for work, measured in rates[name].items():
            contenders[name][work] = {
                "rows_per_second": round(statistics.median(measured), 2),
                "cl_jax_ratio": round(np.median(np.divide(rates["cl_jax"][work], measured)), 2),
                "share_of_matmul_rate": round(statistics.median(measured) * flops[work] / peak, 2),
                "rounds": np.round(measured, 2).tolist(),
            }
    return {
        "settings": {key: value for key, value in vars(arguments).items() if key != "output"},
        "hardware": provenance.hardware(),
        "versions": provenance.versions() | {"torch": metadata.version("torch")},
        "matmul_gflops": round(peak / 1e9, 1),
        "largest_feature_difference": float(np.abs(features["cl_jax"] - features["tuned"]).max()),
        "contenders": contenders,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=4, help="training steps a round")
    parser.add_argument("--rows", type=int, default=200, help="inference rows a round")
    parser.add_argument("--matmul", type=int, default=2048, help="side of the reference product")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--graphed", action="store_true", help="add the CUDA graph peer")
    parser.add_argument("--encoder", default="google-bert/bert-base-uncased")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.

    figures = measure(arguments)
    if arguments.output:
        arguments.output.write_text(json.dumps(figures, indent=1) + "\n")
    columns = ("rows_per_second", "cl_jax_ratio", "share_of_matmul_rate")
    for work in ("train", "infer"):
        rows = [[name, *map(c[work].get, columns)] for name, c in figures["contenders"].items()]
        print(tabulate(rows, [work, "rows/s", "cl_jax / this", "share of matmul rate"]), end="\n\n")
    for name, c in figures["contenders"].items():
        print(f"{name}: {c['compile_seconds']} s compiling, {c['peak_host_memory_gb']} GB peak")
    print(f"matrix products: {figures['matmul_gflops']} GFLOP/s")


if __name__ == "__main__":
    main()
