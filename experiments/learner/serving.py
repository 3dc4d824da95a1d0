"""The server under heavy requests, an export's server, Spark, and commands' start-up times.

    python experiments/learner/serving.py FOLDER --checkout OTHER --output serving.json

FOLDER holds Banking77. OTHER is another copy of this project, whose commands are timed too. It
needs Linux, Java, and the `serve`, `export` and `spark` extras.
"""

import argparse
import asyncio
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mail_wrappers
import numpy as np
from accuracy import read, shots, write

from cl_jax import Learner
from cl_jax._util import process, provenance
from cl_jax.runtime import export

ROOT = Path(__file__).parents[2]
_CLIENTS = 32
_SPARK_ROWS = 20_000
Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@contextlib.contextmanager
def listening(*line: Any) -> Iterator[tuple[int, int]]:
    """Gives a server's process id and port."""
    with subprocess.Popen([*line, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = next(said for said in server.stderr or () if "http://" in said)
            yield server.pid, int(ready.split(":")[-1])
        finally:
            server.terminate()


async def ask(stream: Stream, path: str, body: Any = None) -> int:
    """Gives the reply's status. A light client leaves the cores to the server."""
    reader, writer = stream
    content = b"" if body is None else json.dumps(body).encode()
    start = f"{'POST' if content else 'GET'} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
    writer.write(f"{start}Content-Length: {len(content)}\r\n\r\n".encode() + content)
    head = await reader.readuntil(b"\r\n\r\n")
    await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
    return int(head[9:12])


async def ask_once(port: int, path: str, body: Any = None) -> tuple[int, float]:
    started = time.perf_counter()
    stream = await asyncio.open_connection("127.0.0.1", port)
    status = await ask(stream, path, body)
    stream[1].close()
    return status, round(1e3 * (time.perf_counter() - started))


def memory_mb(pid: int) -> int:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) // 1024


async def under_load(pid: int, port: int, short: Any, heavy: list[tuple[str, Any]]) -> Any:
    """Asks for health and for one row, again and again, while the heavy requests are in hand."""
    await ask_once(port, "/predict", {"rows": [short]})
    before = memory_mb(pid)
    half_sent = [await asyncio.open_connection("127.0.0.1", port) for _ in range(20)]
    for _, writer in half_sent:
        writer.write(b"POST /predict HTTP/1.1\r\n")
    replies = asyncio.gather(*(ask_once(port, *request) for request in heavy))
    health = []
    one_row = []
    while not replies.done():
        health.append((await ask_once(port, "/health"))[1])
        one_row.append((await ask_once(port, "/predict", {"rows": [short]}))[1])
    await asyncio.sleep(6)
    return {
        "heavy_status_and_ms": await replies,
        "slowest_health_ms": max(health),
        "slowest_one_row_ms": max(one_row),
        "memory_added_mb": memory_mb(pid) - before,
        "half_sent_dropped": all(reader.at_eof() for reader, _ in half_sent),
    }


def stalls(scratch: Path, texts: list[str]) -> dict[str, Any]:
    Learner(scratch / "pairs").learn(ROOT / "examples/companies.jsonl")
    name = {"text": "a " * 40_000, "head": "a " * 20_000 + "b", "tail": "a"}
    entities = [{"start": 2 * n, "end": 2 * n + 1} for n in range(3000)]
    crowded = {"text": "a " * 3000, "entities": [*entities, {"start": 0, "end": 5999}]}
    dots = "." * 999_000
    cases: dict[str, tuple[Any, list[dict[str, Any]]]] = {
        "model": (texts[0], [{"rows": [dots]}, {"rows": ["." * 4096] * 30}]),
        "pairs": (
            "<e1>Ada</e1> founded <e2>Acme</e2>",
            [
                {"rows": [name]},
                {"rows": [f"<e1>a</e1> <e2>b</e2> {dots}"]},
                {"documents": [crowded]},
            ],
        ),
    }
    figures = {}
    for model, (short, bodies) in cases.items():
        heavy = [("/predict" if "rows" in body else "/extract", body) for body in bodies]
        with listening(sys.executable, "-m", "cl_jax", "serve", scratch / model) as (pid, port):
            figures[model] = asyncio.run(under_load(pid, port, short, heavy))
    return figures


def export_server(scratch: Path, texts: list[str]) -> dict[str, Any]:
    """Follows the Dockerfile's steps in a new virtual environment."""
    folder = scratch / "export"
    python = scratch / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", scratch / "venv"], check=True)
    install: list[Any] = [python, "-m", "pip", "install", "-qr", folder / "requirements-serve.txt"]
    subprocess.run(install, check=True)
    files = (path for path in (scratch / "venv").rglob("*") if not path.is_symlink())
    size = sum(path.stat().st_size for path in files if path.is_file())

    async def clients(port: int) -> None:
        async def client(rows: list[str]) -> None:
            stream = await asyncio.open_connection("127.0.0.1", port)
            for row in rows:
                assert await ask(stream, "/predict", {"rows": [row]}) == 200
            stream[1].close()

        await asyncio.gather(*(client(texts[n::_CLIENTS]) for n in range(_CLIENTS)))

    model = export.load(folder)
    with listening(python, "-I", folder / "serve.py") as (_, port):
        sides = {"bulk": lambda: model.predict(texts), "served": lambda: asyncio.run(clients(port))}
        seconds = in_turns(sides)
    rates = {f"{name}_rows_a_second": round(len(texts) / s) for name, s in seconds.items()}
    return {"environment_mb": round(size / 1e6), **rates}


def spark(scratch: Path, texts: list[str]) -> dict[str, Any]:
    from pyspark.sql import SparkSession

    from cl_jax.spark import predict_udf

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    rows = (texts * 20)[:_SPARK_ROWS]
    started = time.perf_counter()
    expected = export.load(scratch / "export").predict(rows)
    alone = time.perf_counter() - started
    builder = SparkSession.builder.master("local-cluster[2,1,1024]")
    builder = builder.config("spark.ui.enabled", "false").config("spark.driver.host", "127.0.0.1")
    with builder.getOrCreate() as session:
        frame = session.createDataFrame(list(enumerate(rows)), "id long, text string")
        answer = predict_udf(scratch / "export")("text")
        frame.where("id < 200").repartition(4).select(answer).collect()  # The executors load it.
        started = time.perf_counter()
        found = sorted(frame.repartition(2).select("id", answer).collect())
        seconds = time.perf_counter() - started
    both = [(row[1], answer) for row, answer in zip(found, expected, strict=True)]
    return {
        "rows": len(rows),
        "other_labels": sum(ours.label != theirs["label"] for ours, theirs in both),
        "score_difference": round(max(abs(a.score - b["score"]) for a, b in both), 4),
        "export_rows_a_second": round(len(rows) / alone),
        "spark_rows_a_second": round(len(rows) / seconds),
    }


def commands(scratch: Path, other: Path) -> dict[str, Any]:
    """Each copy teaches its own model, and has warm caches."""

    def run(checkout: Path, command: str, *words: Any) -> None:
        line: list[Any] = [
            sys.executable,
            "-m",
            "cl_jax",
            command,
            scratch / checkout.name / "m",
            *words,
        ]
        subprocess.run(line, cwd=checkout, check=True, capture_output=True, input=b"Lost my card")

    figures = {}
    for checkout in (ROOT, other):
        run(checkout, "learn", scratch / "train.csv")
    for words in (["info"], ["predict", "-"]):
        sides = {"this": ROOT, "other": other}
        timed = {name: lambda c=c, words=words: run(c, *words) for name, c in sides.items()}
        figures[f"{words[0]}_seconds"] = in_turns(timed)
    return figures


def email_cost(scratch: Path, texts: list[str]) -> dict[str, float]:
    """Each e-mail is asked alone, so that none shares a signature's encoding with another."""
    rng = np.random.default_rng(0)
    mails = [mail_wrappers.wrapped(text, texts[0], mail_wrappers.TEST, rng) for text in texts[::30]]
    models = {"whole": Learner(scratch / "model"), "by_passage": Learner(scratch / "mail")}
    models["by_passage"].learn(scratch / "train.csv", email=True)
    seconds = in_turns(
        {name: lambda m=m: [m.predict([mail]) for mail in mails] for name, m in models.items()}
    )
    return {f"{name}_ms": round(1e3 * s / len(mails), 1) for name, s in seconds.items()}


def in_turns(sides: dict[str, Any]) -> dict[str, float]:
    """Gives each side's median seconds in three rounds."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(3):
        for name, work in sides.items():
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
    return {name: round(statistics.median(found), 2) for name, found in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkout", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", help="runs only these, and keeps the output's others")
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    process.configure()
    texts = [text for text, _ in read(arguments.folder / "test.csv")]
    figures = json.loads(arguments.output.read_text()) if arguments.output.exists() else {}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write(scratch / "train.csv", shots(read(arguments.folder / "train.csv"), 0))
        model = Learner(scratch / "model")
        model.learn(scratch / "train.csv")
        model.export(scratch / "export")
        parts: dict[str, Callable[[], Any]] = {
            "commands": lambda: commands(scratch, arguments.checkout),
            "stalls": lambda: stalls(scratch, texts),
            "export_server": lambda: export_server(scratch, texts),
            "email_cost": lambda: email_cost(scratch, texts),
            "spark": lambda: spark(scratch, texts),
        }
        for part in arguments.parts or parts:
            figures[part] = parts[part]()
            provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
