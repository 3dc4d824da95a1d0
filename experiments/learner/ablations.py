"""What each of the learner's mechanisms gains: every one is turned off in turn.

    python experiments/learner/ablations.py DATA --output ablations.json

Only training rows are taught and scored, and each is encoded once.
"""

import argparse
import contextlib
import dataclasses
import functools
import json
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

import caching
import numpy as np
import prose
import text_changes
import text_data
from accuracy import shots
from sklearn import metrics

from cl_jax import Learner
from cl_jax._util import process, provenance
from cl_jax.learner.kinds.documents import quadratic, wordings
from cl_jax.learner.kinds.one_label import calibration, kind
from cl_jax.runtime import courtesy
from cl_jax.runtime.documents import grammar
from cl_jax.runtime.records import documents, references, sentences
from cl_jax.runtime.rules import familiarity

Figures = dict[str, float]
_SIZES = {"banking77": 5, "hint3": 100, "react": 100, "newsgroups": 20, "complaints": 500}
_FIT: Any = calibration.fit
OF_TEXTS = {
    "multiplies": patch.object(
        calibration, "fit", lambda *a, **k: _FIT(*a, **k | {"multiplies": False})
    ),
    "the row's length": patch.object(familiarity, "_ROW_LENGTH_WEIGHT", 0.0),
    "courtesy weights": patch.object(
        courtesy.Courtesies, "substance", lambda _, x: np.ones(len(x))
    ),
}
OF_PAIRS = {
    "gate margins": patch.object(
        kind.Pairs, "gating", kind.Pairs.gating._replace(has_margins=False)
    )
}
OF_MANY_SENTENCES = {"second stage": patch.object(quadratic, "with_second_stage", lambda x, _: x)}
OF_PROSE = {
    "pronouns": patch.object(references.References, "next", lambda *_: None),
    "lists and possessors": patch.object(
        grammar, "statements", lambda pairs: (([n], pair) for n, pair in enumerate(pairs))
    ),
    "plain wordings": patch.object(wordings, "_PAIRS_STATED", 0),
}


def gains(mechanisms: Mapping[str, Any], measure: Callable[[], Figures]) -> dict[str, Figures]:
    """Gives the figures with everything on, and how far each falls without each mechanism."""
    found = {"all on": (usual := measure())}
    for name, turned_off in mechanisms.items():
        with turned_off:
            found[name] = {key: round(usual[key] - x, 2) for key, x in measure().items()}
    print(found, flush=True)
    return found


@contextlib.contextmanager
def taught(rows: Any, **options: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (model := Learner(folder)).learn(rows, **options)
        yield model


def of_text_set(split: text_data.Split, size: int) -> Figures:
    """Where there are many classes, every fourth is not taught, and its rows should be refused."""
    classes = sorted({label for _, label in split.train})
    hidden = set(classes[3::4])
    test = [split.test[n] for n in np.random.default_rng(0).permutation(len(split.test))[:600]]
    with taught([row for row in shots(split.train, 0, size) if row[1] not in hidden]) as model:
        answers = model.predict([text for text, _ in test], top_k=1)
        pairs = list(zip(answers, (label for _, label in test), strict=True))
        is_right = [a["top"][0]["label"] == gold if a["top"] else False for a, gold in pairs]
        found = {
            "accuracy": np.mean([a["label"] == (None if x in hidden else x) for a, x in pairs]),
            "macro F1": metrics.f1_score(
                *zip(*((x, a["label"] or "") for a, x in pairs), strict=True),
                labels=sorted(set(classes) - hidden),
                average="macro",
            ),
            "AUROC": metrics.roc_auc_score(is_right, [answer["score"] for answer in answers]),
            "calibration": 1 - metrics.brier_score_loss(is_right, [a["score"] for a in answers]),
        }
        forward, rng = (
            text_changes.changes(text_changes.TUNING)["forwarded"],
            np.random.default_rng(1),
        )
        known = [row for row in test if row[1] not in hidden][:100]
        answers = model.predict([forward(text, "", rng) for text, _ in known])
        found["forwarded"] = np.mean(
            [a["label"] == x[1] for a, x in zip(answers, known, strict=True)]
        )
    return {key: round(100 * float(value), 2) for key, value in found.items()}


def of_pairs(annotated: list[Any]) -> Figures:
    """Each pair of entities is a row of its own, and the unrelated ones stand for none."""

    def rows(some: list[Any]) -> list[dict[str, Any]]:
        records = (x for item in documents.of_objects(some) for x in sentences.records(item))
        marked = (dataclasses.replace(x, label=x.label or "none") for x in records)
        return [{"text": record.marked(), "label": record.label} for record in marked]

    with taught(rows(annotated[:60]), none="none") as model:
        return {"F1": model.evaluate(rows(annotated[60:120]))["f1"]}


def of_sentences(train: list[Any], test: list[Any], **options: Any) -> Figures:
    with taught(train, **options) as model:
        return {"F1 from raw text": model.evaluate(test, raw=True)["f1"]}


def of_prose(train: list[Any], test: list[Any]) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        found = prose.scored(
            test, prose.taught(folder, train)[0].extract([d["text"] for d in test])
        )
    return {"precision": found["precision"], "F1": found["f1"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    process.configure()
    warnings.simplefilter("ignore")
    caching.encode_each_text_once()
    splits = text_data.load(arguments.data, tuning=True)
    figures = {
        name: gains(OF_TEXTS, functools.partial(of_text_set, splits[name], size))
        for name, size in _SIZES.items()
    }
    conll = json.loads((arguments.data / "conll04/conll04_train.json").read_bytes())
    conll = [conll[place] for place in np.random.default_rng(0).permutation(len(conll))]
    figures["conll04, as pairs"] = gains(OF_PAIRS, lambda: of_pairs(conll))
    caching.encode_each_sentence_once()
    figures["conll04, 700 sentences"] = gains(
        OF_MANY_SENTENCES, lambda: of_sentences(conll[:700], conll[700:], verify=False)
    )
    figures["conll04, 100 sentences"] = gains(
        OF_PROSE, lambda: of_sentences(conll[:100], conll[700:])
    )
    taught, tuning = prose.split(arguments.data / "redocred/dev.json", tuning=True)
    figures["redocred"] = gains(OF_PROSE, lambda: of_prose(taught, tuning[:50]))
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
