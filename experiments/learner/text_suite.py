"""The default model on all the real text data, beside two scikit-learn baselines.

    python experiments/learner/text_suite.py DATA --output text_suite.json

DATA holds banking77/, hint3/, issues/, complaints/, nlupp_banking/ and 20newsgroups/. With
--tuning, no test file and no test wording is scored.
"""

import argparse
import functools
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import text_changes
import text_data
from accuracy import shots
from caching import encode_each_text_once
from sklearn import feature_extraction, linear_model, metrics, multiclass, preprocessing
from text_data import OUT_OF_SCOPE, Rows

from cl_jax import Learner
from cl_jax._util import process, provenance
from cl_jax.learner.loading.presets import DEFAULT_ENCODERS

# Few and many rows a class, or for NLU++ in all.
SIZES = {
    "banking77": (5, 40),
    "hint3": (5, 100),
    "react": (20, 100),
    "tensorflow": (20, 100),
    "newsgroups": (5, 40),
    "complaints": (10, 500),
    "nlupp": (100, 1000),
}
PROJECTS = "react", "tensorflow"
_CHANGED_ROWS = 200
OFF_TOPIC = "rec.autos", "sci.med"


class Suite:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self._data = text_data.load(arguments.data, arguments.tuning)
        self._scratch = scratch
        self._wording = text_changes.TUNING if arguments.tuning else text_changes.TEST
        self._baselines, self._method = arguments.baselines, arguments.method
        self._sets = arguments.sets
        self._encoders: list[Any] = []

    def accuracy(self) -> dict[str, Any]:
        found = {}
        for name in self._sets:
            train, test = self._data[name]
            for size in SIZES[name]:
                rows = _first(name, train, size)
                score = self._several_labels if name == "nlupp" else self._one_label
                found[f"{name}, {size}"] = own = {"rows": len(rows), **score(rows, test)}
                print(name, size, own, flush=True)
        return found

    def off_topic(self) -> dict[str, Any]:
        """Gives the share of posts on cars and medicine that get a label, and that of issues."""
        posts = [row for row in self._data["newsgroups"].test if row[1] in OFF_TOPIC]
        found = {}
        for names in (PROJECTS[:1], PROJECTS[1:], PROJECTS):
            model = self._taught(
                [r for name in names for r in shots(self._data[name].train, 0, 20)]
            )
            issues = [row for name in names for row in self._data[name].test]
            found[" and ".join(names)] = {
                key: _percent([answer["label"] is not None for answer in _answers(model, rows)])
                for key, rows in (("posts_labelled", posts), ("issues_labelled", issues))
            }
        return found | {"posts": len(posts)}

    def small_class(self) -> dict[str, Any]:
        """Each class of each project in turn has five rows, beside all of the others'."""
        recalls, f1s = [], []
        for train, test in (self._data[name] for name in PROJECTS):
            gold = [label for _, label in test]
            for small in sorted(set(gold)):
                rows = [row for row in shots(train, 0, 5) if row[1] == small]
                model = self._taught(rows + [row for row in train if row[1] != small])
                given = [answer["label"] for answer in _answers(model, test)]
                recalls += [a == small for a, b in zip(given, gold, strict=True) if b == small]
                f1s.append(_macro_f1(gold, given))
        return {"recall": _percent(recalls), "macro_f1": round(float(np.mean(f1s)), 2)}

    def untaught(self) -> dict[str, Any]:
        """Every fourth class is not taught. Gives the share of its rows that get no label."""
        found = {}
        for name in ("banking77", "hint3", "newsgroups", "complaints"):
            train, test = self._data[name]
            hidden = {OUT_OF_SCOPE, *sorted({label for _, label in train})[1::4]}
            rows = _first(name, train, SIZES[name][0])
            model = self._taught([row for row in rows if row[1] not in hidden])
            answers = _answers(model, [row for row in test if row[1] in hidden])
            refused = _percent([answer["label"] is None for answer in answers])
            found[name] = {"rows": len(answers), "refused": refused}
        return found

    def changes(self) -> dict[str, Any]:
        """Gives what each change costs, when it is only asked, only taught, and both.

        The measure is accuracy on rows in scope, or micro F1. An abstention counts as wrong.
        """
        return {name: self._costs(name) for name in self._sets}

    def _costs(self, name: str) -> dict[str, Any]:
        train, test = self._data[name]
        train, several = _first(name, train, SIZES[name][0]), name == "nlupp"
        test = [row for row in test if row[1] != OUT_OF_SCOPE]
        test = [test[n] for n in np.random.default_rng(0).permutation(len(test))[:_CHANGED_ROWS]]

        def score(model: Learner, rows: Rows) -> float:
            if several:
                return float(model.evaluate(rows)["micro_f1"])
            given = (answer["label"] for answer in _answers(model, rows))
            return _percent([label == row[1] for label, row in zip(given, rows, strict=True)])

        plain = self._taught(train, several_labels=several)
        bare, changes = score(plain, test), text_changes.changes(self._wording)
        found: dict[str, Any] = {"test_rows": len(test), "bare": bare}
        for key, change in changes.items():
            model = self._taught(_changed(train, change, 0), several_labels=several)
            asked = _changed(test, change, 1)
            sides = {"asked": (plain, asked), "taught": (model, test), "both": (model, asked)}
            found[key] = {side: round(bare - score(*x), 1) for side, x in sides.items()}
        copies = [row for seed in range(3) for row in _changed(train, changes["reference"], seed)]
        model = self._taught(copies, several_labels=several)
        found["three copies"] = {"taught": round(bare - score(model, test), 1)}
        print(name, found, flush=True)
        return found

    def _one_label(self, train: Rows, test: Rows) -> dict[str, Any]:
        """F1 is of the best labels of rows in scope. AUROC is of the scores, for being right."""
        model = self._taught(train)
        answers, gold = _answers(model, test, top_k=1), np.array([label for _, label in test])
        best = np.array([answer["top"][0]["label"] if answer["top"] else "" for answer in answers])
        given = np.array([answer["label"] or OUT_OF_SCOPE for answer in answers])
        known, scores = gold != OUT_OF_SCOPE, [answer["score"] for answer in answers]
        found = {
            "test_rows": len(test),
            "macro_f1": _macro_f1(gold[known], best[known]),
            "accuracy_with_abstaining": _percent(given == gold),
            "auroc": round(float(metrics.roc_auc_score(best == gold, scores)), 3),
        }
        for name, (taught, asked) in self._vectors(train, test).items():
            peer = _regression().fit(taught, [label for _, label in train])
            found[name] = _macro_f1(gold[known], peer.predict(asked)[known])
        return found

    def _several_labels(self, train: Rows, test: Rows) -> dict[str, Any]:
        found: dict[str, Any] = {"test_rows": len(test)}
        found["micro_f1"] = self._taught(train, several_labels=True).evaluate(test)["micro_f1"]
        table = preprocessing.MultiLabelBinarizer().fit_transform([r[1] for r in (*train, *test)])
        for name, (taught, asked) in self._vectors(train, test).items():
            peer = multiclass.OneVsRestClassifier(_regression()).fit(taught, table[: len(train)])
            f1 = metrics.f1_score(table[len(train) :], peer.predict(asked), average="micro")
            found[name] = round(100 * f1, 2)
        return found

    def _vectors(self, *both: Rows) -> dict[str, Any]:
        if not self._baselines:
            return {}
        train, test = (tuple(text for text, _ in rows) for rows in both)
        words = feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        return {
            "tf_idf": (words.fit_transform(train), words.transform(test)),
            "embedding": (_embedded(train), _embedded(test)),
        }

    def _taught(self, rows: Rows, **options: Any) -> Learner:
        model = Learner(tempfile.mkdtemp(dir=self._scratch))
        model._folder.encoders = self._encoders  # So the encoder loads once.
        model.learn(rows, method=self._method, **options)
        return model


@functools.cache
def _embedded(texts: Sequence[str]) -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(DEFAULT_ENCODERS["text"]).encode(list(texts))


def _first(name: str, rows: Rows, size: int) -> Rows:
    return rows[:size] if name == "nlupp" else shots(rows, 0, size)


def _changed(rows: Rows, change: text_changes.Change, seed: int) -> Rows:
    rng = np.random.default_rng(seed)
    others = (rows[place][0] for place in rng.permutation(len(rows)))
    both = zip(rows, others, strict=True)
    return [(change(text, other, rng), label) for (text, label), other in both]


def _regression() -> Any:
    return linear_model.LogisticRegression(C=10, class_weight="balanced", max_iter=200)


def _answers(model: Learner, rows: Rows, **options: Any) -> list[Any]:
    return model.predict([text for text, _ in rows], **options)


def _macro_f1(gold: Any, given: Any) -> float:
    given = [label or "" for label in given]
    return round(100 * metrics.f1_score(gold, given, labels=np.unique(gold), average="macro"), 2)


def _percent(flags: Any) -> float:
    return round(100 * float(np.mean(flags)), 2)


def main() -> None:
    parts = ["accuracy", "off_topic", "small_class", "untaught", "changes"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--no-baselines", dest="baselines", action="store_false")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--sets", nargs="+", choices=SIZES, default=SIZES, help="for accuracy and changes"
    )
    parser.add_argument("--method", help="in place of the default")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    warnings.simplefilter("ignore")
    if not arguments.method:
        encode_each_text_once()
    with tempfile.TemporaryDirectory() as scratch:
        suite = Suite(arguments, Path(scratch))
        figures = {part: getattr(suite, part)() for part in arguments.parts}
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
