"""The server's part of `deploy.py`: clients on loopback, while versions come and go."""

import asyncio
import collections
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import Rows

from cl_jax import Learner

_CLIENTS, _SECONDS, _CHANGES, _TEXTS = 32, 60, 6, 770
# A request's seconds, its status, its row's number, and its body.
Reply = tuple[float, int, int, Any]


def run(model: Learner, folder: Path, test: Rows) -> dict[str, Any]:
    """Each request has one row. The clients and the teaching share the server's cores."""
    texts = [text for text, _ in test[:: len(test) // _TEXTS]]
    line = [sys.executable, "-m", "cl_jax", "serve", str(folder), "--port", "0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(next(own for own in server.stderr or () if "http://" in own).split(":")[-1])
            replies, memory = asyncio.run(_load(model, port, server.pid, texts))
        finally:
            server.terminate()
    good = [(row, body) for _, status, row, body in replies if status == 200]
    versions = collections.Counter(body["version"] for _, body in good)
    model.predict(texts)
    started = time.perf_counter()
    model.predict(texts)
    bulk = len(texts) / (time.perf_counter() - started)
    expected = {version: model.predict(texts, version=version) for version in versions}
    both = [(body["answers"][0], expected[body["version"]][row]) for row, body in good]
    median, slowest = np.percentile([seconds for seconds, *_ in replies], [50, 99])
    return {
        "requests": len(replies),
        "failed": len(replies) - len(good),
        "wrong": sum(
            a["label"] != b["label"] or abs(a["score"] - b["score"]) > 2e-4 for a, b in both
        ),
        "by_version": versions,
        "rows_a_second": round(len(replies) / _SECONDS, 1),
        "bulk_rows_a_second": round(bulk, 1),
        "median_ms": round(1e3 * median),
        "p99_ms": round(1e3 * slowest),
        "memory_mb": memory,
    }


async def _load(
    model: Learner, port: int, pid: int, texts: list[str]
) -> tuple[list[Reply], list[int]]:
    end, replies, memory = time.perf_counter() + _SECONDS, list[Reply](), list[int]()

    async def client(number: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        rng = np.random.default_rng(number)
        while (started := time.perf_counter()) < end:
            body = json.dumps({"rows": [texts[row := int(rng.integers(len(texts)))]]}).encode()
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%s"
                % (len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            content = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
            replies.append(
                (time.perf_counter() - started, int(head[9:12]), row, json.loads(content))
            )
        writer.close()

    def change() -> None:
        for number in range(_CHANGES):
            time.sleep(
                max(end - _SECONDS * (1 - (number + 1) / (_CHANGES + 1)) - time.perf_counter(), 0)
            )
            if number % 2:
                model.rollback()
            else:  # Rows that are being asked about, so that each version's answers differ.
                model.learn([(text, f"new {number}") for text in texts[10 * number :][:5]])

    async def watch() -> None:
        while time.perf_counter() < end:
            await asyncio.sleep(_SECONDS / 10)
            status = Path(f"/proc/{pid}/status").read_text()
            memory.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) // 1024)

    await asyncio.gather(*map(client, range(_CLIENTS)), asyncio.to_thread(change), watch())
    return replies, memory
