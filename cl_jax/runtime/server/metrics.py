"""What `/metrics` counts."""

from collections.abc import Callable, Sequence

import prometheus_client as prometheus

from ..answers import Answer
from .scheduling import Room
from .watcher import Watcher

# Each class is a time series to whoever collects these, so their number is bounded.
MOST_CLASSES = 200


class Metrics:
    def __init__(self, watcher: Watcher, queue: Room) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "cl_jax_requests", "Requests answered", ["route", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "cl_jax_request_seconds", "Time to answer", ["route"], registry=registry
        )
        self.batches = prometheus.Histogram(
            "cl_jax_batch_rows",
            "Rows answered together",
            buckets=(1, 4, 16, 64, 256),
            registry=registry,
        )
        self._rows = prometheus.Counter(
            "cl_jax_rows", "Rows answered", ["outcome"], registry=registry
        )
        self._answers = prometheus.Counter(
            "cl_jax_answers",
            f"Rows by their label; empty for classes past the first {MOST_CLASSES} given",
            ["label"],
            registry=registry,
        )
        self._counted_classes: set[str] = set()
        gauges: dict[str, tuple[str, Callable[[], float]]] = {
            "queued_rows": ("Rows in hand", lambda: queue.used),
            "version": ("The version being served", lambda: watcher.current.version),
            "stale": ("1 while a newer version does not load", lambda: bool(watcher.fault)),
        }
        for name, (meaning, read) in gauges.items():
            prometheus.Gauge(f"cl_jax_{name}", meaning, registry=registry).set_function(read)

    def count(self, answers: Sequence[Answer]) -> None:
        labels = [answer["label"] for answer in answers if answer["label"] is not None]
        self._rows.labels("abstained").inc(len(answers) - len(labels))
        self._rows.labels("labelled").inc(len(labels))
        for label in labels:
            if len(self._counted_classes) < MOST_CLASSES:
                self._counted_classes.add(label)
            self._answers.labels(label if label in self._counted_classes else "").inc()

    def text(self) -> bytes:
        return prometheus.generate_latest(self.registry)
