"""Whatever was done to a model, it equals one that was taught its standing rows directly."""

import random
from contextlib import suppress
from typing import ClassVar
from unittest import mock

import pytest

from cl_jax.learner.kinds.documents import entities, relations
from cl_jax.learner.kinds.multi_label import regression
from cl_jax.learner.kinds.one_label import sampling
from cl_jax.learner.serving.teacher import Teacher
from cl_jax.learner.storage.journal import Annotation, Journal
from cl_jax.runtime import export
from tests.helpers import TOPICS, assert_close, documents, text_rows

pytestmark = pytest.mark.filterwarnings("ignore::cl_jax.DataWarning")
LOW_CAPS = {
    sampling: {"_FEWEST_A_CLASS": 4, "_MOST_A_CLASS": 4},
    regression: {"_MOST_ROWS": 12, "_MOST_ROWS_A_LABEL": 3, "_MOST_TOKENS": 80},
    entities: {"_SAMPLED_WORDS": 60, "_SAMPLED_SENTENCES": 2},
    relations: {"_SAMPLED_PAIRS": 20, "_SAMPLED_A_RELATION": 3},
}
LABELS = TOPICS[:2]
KEPT, NONE, ALL = 8, 26, 32  # The first rows always stay, so that no class is emptied.


class OneLabel:
    """Each of its rows can be given either of two labels, by a file or by an annotation."""

    options: ClassVar = {}

    def __init__(self):
        by_label = (text_rows([label], ALL // 2) for label in LABELS)
        self.texts = [text for pair in zip(*by_label, strict=True) for text, _ in pair]

    def row(self, number, label):
        return {"text": self.texts[number], "label": LABELS[label]}

    def annotation(self, number, label):
        result = [{"type": "choices", "value": {"choices": [LABELS[label]]}}]
        task = {"data": {"text": self.texts[number]}, "annotations": [{"result": result}]}
        return task | {"offered": LABELS}

    def answers(self, model):
        return model.predict(self.texts, top_k=2)


class WithNone(OneLabel):
    """The last rows are of no class, whatever label is drawn for them."""

    options: ClassVar = {"none": "nothing"}

    def row(self, number, label):
        return super().row(number, label) | ({"label": "nothing"} if number >= NONE else {})


class SeveralLabels(OneLabel):
    options: ClassVar = {"several_labels": True}


class Documents(OneLabel):
    names = "sees", "owns"

    def __init__(self):
        self.documents = documents(ALL)
        self.texts = [" ".join(document["tokens"]) for document in self.documents]

    def row(self, number, label):
        relation = {"head": 0, "tail": 1, "type": self.names[label]}
        return self.documents[number] | {"relations": [relation]}

    def annotation(self, number, label):
        text = self.texts[number]
        places = (0, "Peop"), (7, "Thing"), (len(text) - 6, "Thing")
        result = [
            {"id": str(at), "type": "labels", "value": {"start": at, "end": at + 6, "labels": [t]}}
            for at, t in places
        ]
        link = {"type": "relation", "from_id": "0", "to_id": "7", "labels": [self.names[label]]}
        task = {"data": {"text": text}, "annotations": [{"result": [*result, link]}]}
        return task | {"offered": ["Peop", "Thing"], "relations": list(self.names)}

    def answers(self, model):
        return model.extract(self.texts[:12], threshold=0)


class Verified(Documents):
    """The test gives it a verifier."""


class Killed(BaseException):
    pass


class History:
    """Does things to a model, and notes for each row who has said what, the latest last."""

    def __init__(self, kind, model, seed, keep_rows):
        self.kind, self.model, self.random = kind, model, random.Random(seed)
        self.said = {number: [("first", number % 2)] for number in range(KEPT)}
        self.files = []
        self.options = {"keep_rows": keep_rows, **kind.options}
        model.learn(self.standing_rows(), **self.options)
        self.journal = Journal(model._folder.store.folder)
        self.live = set()  # The annotations that Label Studio still has.
        self.versions = {1: dict(self.said)}

    def standing_rows(self):
        return [self.kind.row(number, said[-1][1]) for number, said in self.said.items() if said]

    def learn(self):
        """A file has both labels, so that each of its rows is checked for both."""
        labels = {n: n % 2 for n in (0, 1)}
        labels |= {n: self.random.randrange(2) for n in self.random.sample(range(KEPT, ALL), 8)}
        self.files.append(rows := [self.kind.row(*item) for item in labels.items()])
        self.model.learn(rows, replace=True)
        file = len(self.files) - 1
        self.said |= {n: [*self.said.get(n, []), (file, label)] for n, label in labels.items()}

    def forget_file(self):
        """Files share rows, which then go back to what the others said."""
        files = {source for said in self.said.values() for source, _ in said}
        if files := sorted(files - {"first", "annotation"}):
            file = self.random.choice(files)
            self.model.forget(rows=self.files[file])
            self.said = {n: [x for x in said if x[0] != file] for n, said in self.said.items()}

    def forget(self):
        taught = [number for number, said in self.said.items() if said and number >= KEPT]
        if gone := self.random.sample(taught, len(taught) // 3):
            self.model.forget(rows=[self.kind.texts[number] for number in gone])
            self.said |= {number: [] for number in gone}

    def annotate(self):
        for number in self.random.sample(range(KEPT, NONE), 3):
            label = self.random.randrange(2)
            content = self.kind.annotation(number, label)
            self.journal.submit([Annotation(number, 1, number, content)])
            self.live.add(number)
            self.said[number] = [*self.by_files(number), ("annotation", label)]
        self.teach()

    def delete_annotations(self):
        numbers = self.random.sample(sorted(self.live), (len(self.live) + 1) // 2)
        self.live -= set(numbers)
        self.journal.delete(0, numbers)
        self.said |= {number: self.by_files(number) for number in numbers}
        self.teach()

    def rollback(self):
        number = self.random.choice(list(self.versions))
        if number != self.model.info()["version"]:
            self.model.rollback(number)
            self.said = dict(self.versions[number])
        self.teach()  # As a restarted server would.

    def by_files(self, number):
        return [item for item in self.said.get(number, []) if item[0] != "annotation"]

    def teach(self):
        """The server may be killed just before it saves, or just after. Then it starts again."""
        folder = self.model._folder
        save = folder.save

        def killed_after(*arguments):
            save(*arguments)
            raise Killed

        if ending := self.random.choice([None, Killed, killed_after]):
            teacher = Teacher(folder)
            teacher.journal = mock.Mock(wraps=teacher.journal, settle_saved=mock.Mock())
            with mock.patch.object(folder, "save", side_effect=ending), suppress(Killed):
                teacher.teach_waiting()
        Teacher(folder).teach_waiting()

    def run(self, steps):
        actions = [self.learn, self.annotate, self.forget, self.delete_annotations, self.rollback]
        actions += [self.learn, self.forget_file]
        for action in actions + self.random.choices(actions, k=steps):
            action()
            self.versions[self.model.info()["version"]] = dict(self.said)


@pytest.mark.parametrize("kind", [OneLabel, WithNone, SeveralLabels, Documents, Verified])
def test_any_history_ends_as_its_standing_rows_would(kind, new, monkeypatch, tmp_path, request):
    if kind is Verified:
        request.getfixturevalue("verifier")
    for module, caps in LOW_CAPS.items():
        for name, value in caps.items():
            monkeypatch.setattr(module, name, value)
    kind, encoders = kind(), []
    for seed in range(2):
        model, direct = new(f"model{seed}"), new(f"direct{seed}")
        model._folder.encoders = direct._folder.encoders = encoders
        history = History(kind, model, seed, keep_rows=bool(seed))
        history.run(steps=8)
        direct.learn(history.standing_rows(), **history.options)
        assert model.info()["classes"] == direct.info()["classes"]
        assert_close(kind.answers(model), kind.answers(direct), 0.01)

        model.prune(keep=1)
        files = filter(lambda path: path.is_file(), (tmp_path / f"model{seed}").rglob("*"))
        stored = b"".join(path.read_bytes() for path in files)
        on_disk = {number for number, text in enumerate(kind.texts) if text.encode() in stored}
        assert on_disk == {number for number, said in history.said.items() if said and seed}
    model.export(tmp_path / "export")
    assert_close(kind.answers(export.load(tmp_path / "export")), kind.answers(model), 1e-3)
