"""How much traffic a model takes over from an LLM, starting from its classes' names.

    python experiments/learner/asking.py DATA --output asking.json --plot asking.svg

A stand-in on loopback replays the labels that a GPT model gave Banking77's test rows. With
--tuning, the rows are training rows, and the stand-in gives their true labels.
"""

import argparse
import contextlib
import csv
import http.server
import json
import os
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from caching import encode_each_text_once
from matplotlib.figure import Figure

from cl_jax import Learner
from cl_jax._util import provenance

_ROWS, _LAST, _WINDOW, _LATE_CLASSES = 3080, 1000, 300, 10


class Row(NamedTuple):
    text: str
    gold: str
    llm: str


@contextlib.contextmanager
def stand_in(labels: Mapping[str, str], asked: list[str]) -> Iterator[str]:
    """It gives null where its label is not among the classes on offer."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            asked.append(text := request["messages"][-1]["content"])
            schema = request["response_format"]["json_schema"]["schema"]
            label = labels[text.strip()]
            content = {"label": label if label in schema["properties"]["label"]["enum"] else None}
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            reply = {"choices": [{"message": {"content": json.dumps(content)}}]}
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_: Any) -> None:
            pass

    http.server.ThreadingHTTPServer.request_queue_size = 64
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


class Replay:
    def __init__(self, rows: Sequence[Row], classes: set[str], folder: str) -> None:
        self.model, self._labels = Learner(folder), {row.text.strip(): row.llm for row in rows}
        self.model.describe(sorted(classes))

    def run(self, rows: Sequence[Row], **options: Any) -> tuple[dict[str, Any], np.ndarray]:
        """Also says of each row whether the model answered it."""
        self.asked: list[str] = []
        with stand_in(self._labels, self.asked) as url:
            texts = [row.text for row in rows]
            answers = self.model.predict(texts, ask=url, ask_model="gpt", teach=True, **options)
        by_model = np.array([answer["by"] == "model" for answer in answers])
        return {
            "rows": len(rows),
            "calls": _percent(len(self.asked) / len(rows)),
            "last_1000_by_model": _percent(by_model[-_LAST:]),
            "accuracy": _percent(
                [a["label"] == x.gold for a, x in zip(answers, rows, strict=True)]
            ),
            "llm_alone": _percent([row.llm == row.gold for row in rows]),
            "agreement_on_checked": self.model.info()["llms"]["llm:gpt"]["agreement"],
        }, by_model


def late_classes(rows: Sequence[Row], folder: str) -> dict[str, Any]:
    """Ten classes are listed halfway, and their rows start then. A fifth of all rows test."""
    classes = sorted({row.gold for row in rows})
    late = set(np.random.default_rng(0).choice(classes, _LATE_CLASSES, replace=False).tolist())
    test, stream = rows[: len(rows) // 5], rows[len(rows) // 5 :]
    early = [row for row in stream if row.gold not in late][: len(stream) // 2]
    rest = [row for row in stream if row not in early]
    rest = [rest[place] for place in np.random.default_rng(0).permutation(len(rest))]
    replay = Replay(rows, set(classes) - late, folder)

    def tested() -> dict[str, Any]:
        parts = {
            "old": [x for x in test if x.gold not in late],
            "new": [x for x in test if x.gold in late],
        }
        return {
            name: replay.model.evaluate([row[:2] for row in part], abstain=False)["accuracy"]
            for name, part in parts.items()
        }

    replay.run(early)
    found: dict[str, Any] = {"test_rows": len(test), "before": tested()}
    replay.model.describe(sorted(late))
    found["after"], calls = [{"calls_on_new_classes": 0, **tested()}], 0
    late_texts = {row.text.strip() for row in rows if row.gold in late}
    for start in range(0, len(rest), 250):
        replay.run(rest[start : start + 250])
        calls += sum(text.strip() in late_texts for text in replay.asked)
        found["after"].append({"calls_on_new_classes": calls, **tested()})
    return found


def plot(shares: Sequence[np.ndarray], path: Path) -> None:
    axes = (figure := Figure(figsize=(6, 3), layout="constrained")).subplots()
    for by_model in shares:
        recent = [100 * by_model[max(n - _WINDOW, 0) : n].mean() for n in range(20, _ROWS, 20)]
        axes.plot(range(20, _ROWS, 20), recent)
    axes.set(xlabel="Rows answered", ylabel=f"% of the last {_WINDOW} by the model", ylim=(0, 100))
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _percent(flags: Any) -> float:
    return round(100 * float(np.mean(flags)), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--shuffles", type=int, default=3)
    parser.add_argument("--thresholds", type=float, nargs="*", default=[0.5])
    parser.add_argument("--output", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    warnings.simplefilter("ignore")
    encode_each_text_once()
    path = arguments.data / "banking77" / ("train.csv" if arguments.tuning else "test_llm.csv")
    with path.open(encoding="utf-8", newline="") as file:
        rows = [Row(cells[0], cells[1], cells[-1]) for cells in list(csv.reader(file))[1:]]
    orders = (np.random.default_rng(n).permutation(len(rows)) for n in range(arguments.shuffles))
    streams = [[rows[place] for place in order[:_ROWS]] for order in orders]
    classes, figures = {row.gold for row in rows}, dict[str, Any]()
    with tempfile.TemporaryDirectory() as scratch:
        for threshold in (None, *arguments.thresholds):
            replays = (Replay(rows, classes, tempfile.mkdtemp(dir=scratch)) for _ in streams)
            runs = [r.run(x, threshold=threshold) for r, x in zip(replays, streams, strict=True)]
            figures[f"threshold {threshold or 'by default'}"] = [run[0] for run in runs]
            if arguments.plot and threshold is None:
                plot([run[1] for run in runs], arguments.plot)
        if not arguments.tuning:
            figures["ten late classes"] = late_classes(streams[0], tempfile.mkdtemp(dir=scratch))
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
