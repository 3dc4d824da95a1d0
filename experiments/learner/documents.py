"""Entities and relations from annotated sentences, on CoNLL04 and SciERC.

    python experiments/learner/documents.py conll04 FOLDER --output conll04.json
    python experiments/learner/documents.py scierc FOLDER --parts from_100 --output scierc.json

The folder holds NAME_train.json and NAME_dev.json. `--parts speed` times `extract` alone; run it
from an older checkout too, to compare.
"""

import argparse
import dataclasses
import json
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cl_jax import Learner
from cl_jax._util import process, provenance
from cl_jax.learner.storage.index import Change

Documents = list[dict[str, Any]]
_SENTENCES = 100
_DRAWS = 3


class Benchmark:
    def __init__(self, name: str, folder: Path, scratch: Path) -> None:
        self.train: Documents = json.loads((folder / f"{name}_train.json").read_text())
        self.dev: Documents = json.loads((folder / f"{name}_dev.json").read_text())
        self._scratch = scratch
        self._encoders: list[Any] = []

    def from_100(self) -> list[dict[str, float]]:
        return [self._scored(self._drawn(draw)) for draw in range(_DRAWS)]

    def lower_case(self) -> dict[str, float]:
        """The first draw's model, on the development sentences in small letters."""
        small = [d | {"tokens": [token.lower() for token in d["tokens"]]} for d in self.dev]
        found = self._taught(self._drawn(0)).evaluate(small, raw=True)
        return {"entity_f1": found["entity_f1"], "raw_f1": found["f1"]}

    def one_at_a_time(self) -> list[dict[str, float]]:
        """The same sentences in a file for each entity type, and then in one for each relation."""
        return [self._scored(*_apart(self._drawn(draw))) for draw in range(_DRAWS)]

    def from_all(self) -> dict[str, float]:
        return self._scored(self.train)

    def trained_from_all(self) -> dict[str, float]:
        started = time.perf_counter()
        model = self._taught(self.train, method="agckd_plus")
        return {"seconds": round(time.perf_counter() - started)} | self._figures(model)

    def trained_from_400(self) -> dict[str, dict[str, float]]:
        """One draw of as many sentences as `learn` suggests training from."""
        drawn = self._drawn(0, 400)
        methods = "analytic", "agckd_plus"
        return {name: self._figures(self._taught(drawn, method=name)) for name in methods}

    def trained_in_halves(self) -> dict[str, dict[str, float]]:
        """Half the relations, and then the others. The first half is trained once for both."""
        first, second = _halves(self.train)
        model = self._taught(first, method="agckd_plus")
        folder, figures = model._folder, {}
        after_first = folder.version()
        for name, correction in (("corrected", True), ("uncorrected", False)):
            method = after_first.settings.method | {"correction": correction}
            settings = dataclasses.replace(after_first.settings, method=method)
            with folder.writing():
                folder.save(
                    after_first.replace(settings=settings), Change(kind="learn", summary=name)
                )
            model.learn(second)
            figures[name] = self._figures(model)
        return figures

    def speed(self) -> dict[str, Any]:
        return self._speed(self._taught(self._drawn(0)))

    def speed_without_verifier(self) -> dict[str, Any]:
        return self._speed(self._taught(self._drawn(0), verify=False))

    def speed_with_accurate_verifier(self) -> dict[str, Any]:
        return self._speed(self._taught(self._drawn(0), verify="accurate"))

    def _speed(self, model: Learner) -> dict[str, Any]:
        texts = [" ".join(document["tokens"]) for document in self.dev[:40]]
        model.warm_up()
        model.extract(texts[:5])
        lists = {
            count: "Ann Lee of Acme met "
            + ", ".join(["Bob Smith", "Rome"] * (count // 2 - 1))
            + "."
            for count in (8, 16, 32)
        }
        model.extract([lists[8]])
        return {
            "peak_memory_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2),
            "sentences_a_second": round(len(texts) / _seconds(model.extract, texts), 2),
            "seconds_by_sentences_of_a_document": {
                count: _seconds(model.extract, ["\n\n".join(texts[:count])]) for count in (5, 20)
            },
            "seconds_by_entities_of_a_sentence": {
                count: _seconds(model.extract, [text]) for count, text in lists.items()
            },
        }

    def _drawn(self, draw: int, count: int = _SENTENCES) -> Documents:
        places = np.random.default_rng(draw).permutation(len(self.train))[:count]
        return [self.train[place] for place in places]

    def _taught(self, *files: Documents, **options: Any) -> Learner:
        model = Learner(tempfile.mkdtemp(dir=self._scratch))
        model._folder.encoders = self._encoders  # So the encoder loads once.
        for file in files:
            model.learn(file, **options)
        return model

    def _scored(self, *files: Documents) -> dict[str, float]:
        return self._figures(self._taught(*files))

    def _figures(self, model: Learner) -> dict[str, float]:
        raw = model.evaluate(self.dev, raw=True)
        figures = {
            "entity_f1": raw["entity_f1"],
            "raw_f1": raw["f1"],
            "given_f1": model.evaluate(self.dev)["f1"],
        }
        print(figures, flush=True)
        return figures


def _apart(documents: Documents) -> list[Documents]:
    def files(key: str) -> list[Documents]:
        names = sorted({item["type"] for document in documents for item in document[key]})
        return [
            [d | {key: [item for item in d[key] if item["type"] == name]} for d in documents]
            for name in names
        ]

    of_types: list[Documents] = [
        [d | {"relations": []} for d in file] for file in files("entities")
    ]
    return of_types + files("relations")


def _halves(documents: Documents) -> list[Documents]:
    """Each has the sentences with one of its relations, and lists no other relation."""
    names = sorted({item["type"] for document in documents for item in document["relations"]})
    middle = (len(names) + 1) // 2

    def half(own: list[str]) -> Documents:
        kept = (
            d | {"relations": [r for r in d["relations"] if r["type"] in own]} for d in documents
        )
        return [document for document in kept if document["relations"]]

    return [half(names[:middle]), half(names[middle:])]


def _seconds(function: Callable[[list[str]], object], texts: list[str]) -> float:
    started = time.perf_counter()
    function(texts)
    return round(time.perf_counter() - started, 2)


def main() -> None:
    parts = [
        "from_100",
        "lower_case",
        "from_all",
        "one_at_a_time",
        "trained_from_all",
        "trained_from_400",
        "trained_in_halves",
        "speed",
        "speed_without_verifier",
        "speed_with_accurate_verifier",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["conll04", "scierc"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts[:3])
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(arguments.name, arguments.folder, Path(scratch))
        figures = {part: getattr(benchmark, part)() for part in arguments.parts}
    figures["test_sentences"] = len(benchmark.dev)
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
