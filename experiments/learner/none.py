"""Rows of no class: relations in CoNLL04's documents, and out-of-scope rows on Banking77.

    python experiments/learner/none.py conll04 FOLDER --output conll04.json
    python experiments/learner/none.py raw FOLDER --output conll04_raw.json
    python experiments/learner/none.py banking77 FOLDER --output banking77_none.json

CoNLL04's folder holds conll04_train.json and conll04_dev.json; Banking77's, train.csv and test.csv.
`raw` needs PyTorch, to compare the tagger with transformers'.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import read, shots

from cl_jax import Learner
from cl_jax._util import process, provenance
from cl_jax.learner.extraction import DEFAULT_TAGGER
from cl_jax.models.tagger import Tagger
from cl_jax.runtime.records.entities import join

Documents = list[dict[str, Any]]
_SENTENCES, _DRAWS = 100, 3


def _conll04(folder: Path) -> tuple[Documents, Documents]:
    train, dev = (json.loads((folder / f"conll04_{n}.json").read_text()) for n in ("train", "dev"))
    return train, dev


def _drawn(documents: Documents, draw: int) -> Documents:
    return [
        documents[n] for n in np.random.default_rng(draw).permutation(len(documents))[:_SENTENCES]
    ]


def conll04(folder: Path, scratch: Path) -> dict[str, Any]:
    train, dev = _conll04(folder)

    def scored(*files: Documents) -> dict[str, float]:
        model = Learner(tempfile.mkdtemp(dir=scratch))
        for file in files:
            model.learn(file)
        found = model.evaluate(dev)
        return {"precision": found["precision"], "recall": found["recall"], "f1": found["f1"]}

    def apart(documents: Documents) -> list[Documents]:
        """The same sentences in each file, with one relation annotated."""
        names = sorted({own["type"] for document in documents for own in document["relations"]})
        return [
            [d | {"relations": [r for r in d["relations"] if r["type"] == name]} for d in documents]
            for name in names
        ]

    draws = [_drawn(train, draw) for draw in range(_DRAWS)]
    return {
        "test_sentences": len(dev),
        "test_relations": sum(len(own["relations"]) for own in dev),
        "from_100": [scored(own) for own in draws],
        "from_100_one_relation_at_a_time": [scored(*apart(own)) for own in draws],
        "from_all": scored(train),
    }


def raw(folder: Path, scratch: Path) -> dict[str, Any]:
    """A triple is right if its relation and both entities' exact characters are."""
    import transformers

    (train, dev), model, gold = _conll04(folder), Learner(scratch / "model"), set()
    model.learn(_drawn(train, 0))
    texts = [join(own["tokens"])[0] for own in dev]
    for number, own in enumerate(dev):
        places = join(own["tokens"])[1]
        spans = [(places[e["start"]][0], places[e["end"] - 1][1]) for e in own["entities"]]
        gold |= {
            (number, *spans[r["head"]], r["type"], *spans[r["tail"]]) for r in own["relations"]
        }
    model.warm_up()
    model.extract(texts[:30])
    started, found = time.perf_counter(), model.extract(texts)
    seconds = time.perf_counter() - started
    ours = {
        (
            n,
            t["head"]["start"],
            t["head"]["end"],
            t["relation"],
            t["tail"]["start"],
            t["tail"]["end"],
        )
        for n, own in enumerate(found)
        for t in own["triples"]
    }
    some = [
        *texts[:60],
        "\U0001f600 Zo\u00eb M\u00fcller left S\u00e3o Paulo \U0001f44b for Nestl\u00e9.",
    ]
    peer = transformers.pipeline("ner", DEFAULT_TAGGER, aggregation_strategy="first")
    theirs = [[(e["start"], e["end"], e["entity_group"]) for e in own] for own in peer(some)]
    same = sum(a == b for a, b in zip(Tagger(DEFAULT_TAGGER)(some), theirs, strict=True))
    return {
        "taught_sentences": _SENTENCES,
        "test_sentences": len(dev),
        "precision": round(100 * len(ours & gold) / len(ours), 2),
        "recall": round(100 * len(ours & gold) / len(gold), 2),
        "f1": round(200 * len(ours & gold) / (len(ours) + len(gold)), 2),
        "sentences_a_second": round(len(dev) / seconds, 2),
        "entities_as_in_transformers": {"sentences": len(some), "same": same},
    }


def banking77(folder: Path, scratch: Path) -> dict[str, Any]:
    """The percentage of untaught classes' rows that is accepted, at the plain model's recall."""
    train, test, draws = read(folder / "train.csv"), read(folder / "test.csv"), []
    gold = np.array([label for _, label in test])
    for draw in range(5):
        seen, unseen, taught = np.split(
            np.random.default_rng(draw).permutation(np.unique(gold)), [10, 20]
        )
        rows, model = shots(train, draw), Learner(scratch / str(draw))
        model.learn([row for row in rows if row[1] in taught])
        model.learn([(text, "oos") for text, label in rows if label in seen], none="oos")
        figures: dict[str, Any] = {}
        for version, name in enumerate(("without", "with"), 1):
            answers = model.predict(test, version=version, top_k=1)
            scores = np.array([own["score"] for own in answers])
            right = np.array([own["top"][0]["label"] for own in answers]) == gold
            hits = int((np.array([own["label"] for own in answers]) == gold).sum())
            wanted = figures.setdefault("hits", hits)
            accepted = scores >= np.sort(scores[right])[-wanted]
            figures[name] = {
                "none_classes": round(100 * accepted[np.isin(gold, seen)].mean(), 2),
                "other_classes": round(100 * accepted[np.isin(gold, unseen)].mean(), 2),
                "recall_at_its_own_threshold": round(100 * hits / np.isin(gold, taught).sum(), 2),
            }
        draws.append(figures)
    return {"test_rows": len(test), "draws": draws}


def main() -> None:
    benchmarks = {function.__name__: function for function in (conll04, raw, banking77)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    with tempfile.TemporaryDirectory() as scratch:
        figures = benchmarks[arguments.name](arguments.folder, Path(scratch))
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
