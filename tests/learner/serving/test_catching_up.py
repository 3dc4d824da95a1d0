"""Asking Label Studio, here a stand-in without a socket, for what no event told of."""

import urllib.parse

import pytest

from cl_jax.learner.serving import catching_up, label_config
from cl_jax.learner.serving.teacher import Teacher
from tests.helpers import TOPICS, text_rows
from tests.learner.serving.test_label_studio import CHOICES

pytestmark = pytest.mark.filterwarnings("ignore::cl_jax.DataWarning")


class Studio:
    """It has one project, made in some year, with an annotation for each row."""

    def __init__(self, year, rows):
        self.made = f"{year}-01-01T00:00:00Z"
        self.tasks = [self.task(number, *row) for number, row in enumerate(rows, 1)]

    def task(self, number, text, label):
        result = [{"from_name": "topic", "type": "choices", "value": {"choices": [label]}}]
        times = dict.fromkeys(("created_at", "updated_at"), self.made)
        annotation = {"id": number, "result": result, **times}
        return {"id": number, "data": {"body": text}, "annotations": [annotation]}

    def get(self, path):
        if path == "/api/projects/1/":
            return {"id": 1, "created_at": self.made, "label_config": CHOICES}
        query = dict(urllib.parse.parse_qsl(path.removeprefix("/api/tasks/?")))
        size, page = int(query["page_size"]), int(query["page"])
        return {"total": len(self.tasks), "tasks": self.tasks[(page - 1) * size : page * size]}


@pytest.fixture
def counts_after(model, monkeypatch):
    monkeypatch.setattr(catching_up, "_TASKS_A_PAGE", 2)
    teacher, pipeline = Teacher(model._folder), model._folder.pipeline()
    asking = catching_up.CatchingUp(teacher, lambda x: label_config.question(x, pipeline))

    def counts_after(studio):
        asking._compare(1, studio)
        teacher.teach_waiting()
        return [model.info()["classes"][topic] - 5 for topic in TOPICS[:2]]

    return counts_after


def test_imports_bulk_changes_and_deletions_are_learnt(counts_after):
    studio = Studio(2024, text_rows(["topica"], 5, seed=7))
    assert counts_after(studio) == [5, 0]
    studio.tasks[0]["annotations"][0]["result"][0]["value"]["choices"] = ["topicb"]
    assert counts_after(studio) == [4, 1]
    studio.tasks.pop()
    assert counts_after(studio) == [3, 1]


@pytest.mark.parametrize("year", [2023, 2025])
def test_another_installations_project_1_takes_nothing_back(counts_after, year):
    assert counts_after(Studio(2024, text_rows(["topica"], 3, seed=7))) == [3, 0]
    assert counts_after(Studio(year, text_rows(["topicb"], 1, seed=7))) == [3, 1]


def test_a_deletion_between_two_pages_takes_no_other_annotation_with_it(counts_after, monkeypatch):
    studio = Studio(2024, text_rows(["topica"], 4, seed=7))
    counts_after(studio)
    get = studio.get

    def while_deleting(path):
        studio.tasks = studio.tasks[1:] if "page=2" in path else studio.tasks
        return get(path)

    with monkeypatch.context() as patch:
        patch.setattr(studio, "get", while_deleting)
        assert counts_after(studio) == [4, 0]
    assert counts_after(studio) == [3, 0]
