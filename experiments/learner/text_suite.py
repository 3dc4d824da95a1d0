"""The default model on all the real text data, beside two scikit-learn baselines.

    python experiments/learner/text_suite.py DATA --output text_suite.json

DATA holds banking77/, hint3/, issues/, nlupp_banking/ and 20newsgroups/. With --tuning, no test
file is scored. `--parts accuracy --no-baselines` also runs from an older checkout.
"""

import argparse
import functools
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mail_wrappers
import numpy as np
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
    "nlupp": (100, 1000),
}
PROJECTS = "react", "tensorflow"
OFF_TOPIC = "rec.autos", "sci.med"
# Model-written classes that many lists of intents have.
COURTESIES = {
    "greeting": ("hi", "good evening", "hello, is someone there?", "hey there", "howdy"),
    "thanks": ("thank you!", "thanks for your time", "much appreciated", "great, thanks", "thx"),
}


class Suite:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self._data = text_data.load(arguments.data, arguments.tuning)
        self._scratch = scratch
        self._wording = mail_wrappers.TUNING if arguments.tuning else mail_wrappers.TEST
        self._baselines, self._method = arguments.baselines, arguments.method
        self._sets = arguments.sets
        self._encoders: list[Any] = []

    def accuracy(self) -> dict[str, Any]:
        found = {}
        for name in self._sets:
            train, test = self._data[name]
            for size in SIZES[name]:
                rows = train[:size] if name == "nlupp" else shots(train, 0, size)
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

    def emails(self) -> dict[str, Any]:
        """What an e-mail quotes is another row, nearly always of another class."""
        found = {}
        courtesies = [(text, label) for label, texts in COURTESIES.items() for text in texts]
        for name, size in (("banking77", 5), ("hint3", 100)):
            model = self._taught([*shots(self._data[name].train, 0, size), *courtesies])
            test = [row for row in shots(self._data[name].test, 0, 10) if row[1] != OUT_OF_SCOPE]
            rng = np.random.default_rng(1)
            mails = [
                (mail_wrappers.wrapped(text, earlier, self._wording, rng), label)
                for (text, label), earlier in zip(test, rng.permutation(test)[:, 0], strict=True)
            ]
            found[name] = {"test_rows": len(test)} | {
                key: model.evaluate(rows, abstain=False)["accuracy"]
                for key, rows in (("bare", test), ("in_emails", mails))
            }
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
    parts = ["accuracy", "off_topic", "small_class", "emails"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--no-baselines", dest="baselines", action="store_false")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", choices=SIZES, default=SIZES, help="for accuracy")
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
