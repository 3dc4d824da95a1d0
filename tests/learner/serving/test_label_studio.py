"""The ML backend protocol, with requests as Label Studio sends them."""

import sys

import httpx
import pytest

from cl_jax.learner.serving import background
from tests.helpers import TOPICS, documents, text_rows, wait_until
from tests.learner.serving.helpers import in_process, listening
from tests.learner.serving.test_server import files

OPTIONS = "".join(f'<Choice value="{label}"/>' for label in TOPICS[:5])
CHOICES = f"""<View><Text name="t" value="$body"/>
<Choices name="urgent" toName="t"><Choice value="yes"/></Choices>
<Choices name="topic" toName="t">{OPTIONS}</Choices></View>"""
SPANS = """<View><Relations><Relation value="owns"/><Relation value="sees"/></Relations>
<Labels name="kind" toName="t"><Label value="Peop"/><Label value="Thing"/></Labels>
<Text name="t" value="$body"/></View>"""
TAUGHT = text_rows(["topica"])[0][0]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(background, "_GATHERING_SECONDS", 0.05)
    monkeypatch.setattr(background, "_RETRY_SECONDS", 0.05)


def predictions(client, config, *texts):
    tasks = [{"id": number, "data": {"body": text}} for number, text in enumerate(texts)]
    return client.post("/predict", json={"tasks": tasks, "label_config": config}).json()["results"]


def submit(client, number, text, result, config=CHOICES):
    if isinstance(result, str):
        result = [{"from_name": "topic", "type": "choices", "value": {"choices": [result]}}]
    event = {
        "action": "ANNOTATION_UPDATED",
        "annotation": {"id": number, "result": result},
        "task": {"id": number, "data": {"body": text}},
        "project": {"label_config": config},
    }
    assert client.post("/webhook", json=event).status_code == 200


def delete(client, *numbers):
    event = {"action": "ANNOTATIONS_DELETED", "annotations": [{"id": n} for n in numbers]}
    assert client.post("/webhook", json=event).status_code == 200


def wait_for_rows(model, **counts):
    wait_until(lambda: model.info()["classes"] == dict.fromkeys(TOPICS[:4], 5) | counts)


def test_it_suggests_choices_and_changes_nothing(model):
    before = files(model)
    with in_process(model, label_studio=True) as client:
        assert client.post("/setup", json={"schema": CHOICES}).json()["model_version"]
        sure, close, empty = predictions(client, CHOICES, TAUGHT, "topicp wordt", None)
        submit(client, 1, TAUGHT, "topicb")
        assert client.post("/predict", json={"rows": [TAUGHT]}).json()["answers"]
        assert (
            "<Choices>" in client.post("/predict", json={"tasks": [], "label_config": SPANS}).text
        )
    (result,) = sure["result"]
    assert (result["from_name"], result["value"]) == ("topic", {"choices": ["topica"]})
    assert close["score"] < sure["score"] and empty["result"] == []
    assert sure["model_version"] == "cl_jax" and files(model) == before


def test_submitted_changed_and_deleted_annotations_become_versions(model):
    with in_process(model, label_studio=True, teach=True) as client:
        with model._folder.store.writing():  # Another writer only delays them.
            submit(client, 1, "topice worda", "topice")
            submit(client, 2, TAUGHT, "topicb")
            submit(client, 3, None, "topicb")  # It is refused, alone.
        wait_for_rows(model, topica=4, topicb=6, topice=1)
        submit(client, 1, "topice worda", "topicc")
        submit(client, 4, TAUGHT, "topicd")  # It disputes the second, so the file's label stands.
        wait_for_rows(model, topicc=6)
        delete(client, 4)
        wait_for_rows(model, topica=4, topicb=6, topicc=6)
        delete(client, 1, 2)
        wait_for_rows(model)


def test_an_acknowledged_annotation_survives_a_kill(model, tmp_path):
    line = [
        sys.executable,
        "-m",
        "cl_jax",
        "serve",
        tmp_path / "model",
        "--label-studio",
        "--teach",
    ]
    with (
        listening(line) as (server, port),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        submit(client, 1, "topice worda", "topice")
        server.kill()
    assert model.info()["version"] == 1
    with in_process(model, label_studio=True, teach=True):
        wait_for_rows(model, topice=1)


def test_it_suggests_and_learns_entities_and_relations(extractor, new):
    model = new()
    model._folder.encoders = list(extractor._folder.encoders)
    model.learn(documents(40))
    text = " ".join(documents(2, seed=1)[1]["tokens"])
    with in_process(model, label_studio=True, teach=True) as client:
        ((*spans, link),) = [found["result"] for found in predictions(client, SPANS, text)]
        by_id = {span["id"]: span["value"]["text"] for span in spans}
        assert [span["value"]["labels"] for span in spans] == [["Peop"], ["Thing"], ["Thing"]]
        assert (by_id[link["from_id"]], link["labels"]) == ("topica", ["owns"])
        for result, counts, things in [
            ([*spans, link], {"owns": 21, "sees": 20}, 82),
            ([*spans[:2], link | {"labels": ["sees"]}], {"owns": 20, "sees": 21}, 81),
            ([], {"owns": 20, "sees": 20}, 80),
        ]:
            submit(client, 1, text, result, SPANS)
            wait_until(lambda counts=counts: model.info()["classes"] == counts)
            assert model.info()["entity_types"]["Thing"] == things


@pytest.mark.filterwarnings("ignore:.*(one edit|not yet calibrated)")
def test_an_unticked_choice_counts_as_absent_with_several_labels(new):
    model = new("several")
    model.describe(TOPICS[:3], several_labels=True)
    with in_process(model, label_studio=True, teach=True) as client:
        submit(client, 1, TAUGHT, "topica")
        wait_until(lambda: model.info()["rows"] == 1)
        submit(client, 2, "worda wordb", [])
        wait_until(lambda: model.info()["rows"] == 2)
        assert predictions(client, CHOICES, TAUGHT)[0]["result"][0]["value"]["choices"] == [
            "topica"
        ]
    rows = model._folder.version().table.values()
    assert [row.verdict.checked for row in rows] == [set(TOPICS[:5])] * 2
