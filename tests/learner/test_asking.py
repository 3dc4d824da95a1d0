"""Unsure rows go to an LLM, here a stand-in on loopback, and its answers are taught."""

import http.server
import json
import os
import signal
import subprocess
import sys
import threading
import time

import httpx
import pytest

from cl_jax import UserError, cli
from cl_jax.learner.asking import asker, llm
from tests.helpers import TOPICS, stop, text_rows
from tests.learner.serving.helpers import listening

pytestmark = pytest.mark.filterwarnings("ignore::cl_jax.DataWarning")
KEY = "sk-not-to-be-stored"
CLASSES = TOPICS[:3]


def texts(count, seed=0):
    by_topic = [[text for text, _ in text_rows([topic], count, seed)] for topic in CLASSES]
    return list(dict.fromkeys(text for row in zip(*by_topic, strict=True) for text in row))


def topic_of(text, classes=CLASSES):
    return max(classes, key=text.count)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(404 if self.headers["authorization"] == f"Bearer {KEY}" else 401, {})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.headers["authorization"] != f"Bearer {KEY}":
            return self.reply(401, {"error": {"message": self.headers["authorization"]}})
        if self.path != "/v1/chat/completions":
            return self.reply(404, {})
        self.server.requests.append(request)
        text = request["messages"][-1]["content"]
        if "busy" in text:
            return self.reply(429, {})
        if "slow" in text:
            self.server.released.wait(30)
        content = {"label": "hacked" if "obey" in text else topic_of(text)}
        if "labels" in json.dumps(request["response_format"]):
            content = {"labels": [topic for topic in CLASSES if topic in text]}
        content = None if "refuse" in text else json.dumps(content)
        return self.reply(200, {"choices": [{"message": {"content": content}}]})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(http.server.ThreadingHTTPServer, "request_queue_size", 64)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.released = [], threading.Event()
    server.url = f"http://127.0.0.1:{server.server_port}/v1"
    server.options = {"ask": server.url, "ask_model": "tiny"}
    server.flags = ["--ask", server.url, "--ask-model", "tiny"]
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.released.set()
    stop(server)


@pytest.fixture
def named(new):
    model = new("named")
    model.describe([{"label": name, "description": f"about {name}"} for name in CLASSES])
    return model


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_it_starts_from_names_and_takes_over(named, endpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(asker, "CHECKED_ONE_IN", 5)
    rows = texts(70)
    answers = named.predict(rows, teach=True, **endpoint.options)
    assert [answer["label"] for answer in answers[:64]] == list(map(topic_of, rows[:64]))
    assert {answer["by"] for answer in answers[:64]} == {"llm"}
    assert sum(answer["by"] == "model" for answer in answers[-64:]) > 48
    figures = named.info()["llms"]["llm:tiny"]
    assert (figures["rows"], figures["calls"]) == (len(rows), len(endpoint.requests))
    assert figures["checked"] > 5 and figures["agreement_interval"][0] < figures["agreement"]
    assert named.info()["model_labelled"] == {"llm:tiny": figures["calls"]}

    instructions, row = endpoint.requests[0]["messages"]
    assert "about topicb" in instructions["content"] and row["content"] in rows
    assert row["content"] not in instructions["content"]
    content = stored(tmp_path / "named")
    assert KEY.encode() not in content and not any(text.encode() in content for text in rows)
    assert "by" not in named.predict(rows[:1])[0]


def test_a_text_is_paid_for_once_even_if_it_is_taught_later(named, endpoint):
    rows = texts(2)
    first = named.predict(rows * 2, **endpoint.options)
    assert named.info()["rows"] == 0 and first[: len(rows)] == first[len(rows) :]
    named.predict(rows, teach=True, **endpoint.options)
    assert named.info()["rows"] == len(endpoint.requests) == len(rows)


def test_a_failed_call_leaves_the_models_answer_and_adds_no_class(named, endpoint, monkeypatch):
    monkeypatch.setattr(llm, "SECONDS", 1.0)
    monkeypatch.setattr(llm, "_SECONDS_AFTER_429", 0.0)
    causes = {"slow": "did not answer", "busy": "429", "refuse": "refused", "obey": "not listed"}
    rows = [f"topica {word}" for word in causes]
    own, answers = named.predict(rows), named.predict(rows, teach=True, **endpoint.options)
    for answer, alone, cause in zip(answers, own, causes.values(), strict=True):
        assert cause in answer.pop("reason") and answer == alone | {"by": "model"}
    assert named.info()["classes"] == dict.fromkeys(CLASSES, 0)


def test_a_wrong_key_or_address_stops_at_once(named, endpoint, monkeypatch):
    for url, cause in ((endpoint.url[:-3], "ends in /v1"), ("", "whole address")):
        with pytest.raises(UserError, match=cause):
            named.predict(texts(30), ask=url, ask_model="tiny")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong")
    for command in (
        lambda **o: named.predict(texts(30), **o),
        lambda **o: named.serve(port=0, **o),
    ):
        with pytest.raises(UserError, match="refused the key") as caught:
            command(**endpoint.options)
        assert "sk-wrong" not in str(caught.value)
    stop(endpoint)
    with pytest.raises(UserError, match="Nothing answers"):
        named.predict(texts(30), **endpoint.options)


def test_a_person_wins_and_an_llm_is_forgotten_whole(new, tmp_path):
    model, rows, asked = new("kept"), texts(3), []

    def gpt(text, classes):
        asked.append(text)
        return topic_of(text, classes)

    model.describe(CLASSES, keep_rows=True)
    model.learn([(rows[0], "topicc")])
    model.predict(rows, ask=gpt, teach=True)
    model.learn([(rows[1], "topicc")])
    labels = {row["text"]: row["label"] for row in model.rows()}
    assert rows[0] not in asked and labels[rows[0]] == labels[rows[1]] == "topicc"
    assert {row["text"] for row in model.rows(label="llm:gpt")} == set(rows[2:])
    model.forget(rows=rows[2:3])
    assert model.info()["llms"]["llm:gpt"]["calls"] == len(asked) - 1
    assert model.forget("llm:gpt")["rows"] == 2 and not model.info()["llms"]


def test_a_row_that_is_erased_while_the_llm_reads_it_is_not_taught(named, tmp_path):
    erased, other = texts(1)[:2]

    def gpt(text, classes):
        if text == erased:
            named.forget(rows=[erased])
        return topic_of(text, classes)

    answers = named.predict([erased, other], ask=gpt, teach=True)
    assert [answer["by"] for answer in answers] == ["llm", "llm"]
    assert named.info()["rows"] == named.info()["llms"]["llm:gpt"]["calls"] == 1
    assert erased.encode() not in stored(tmp_path)


def test_several_labels_are_asked_for_and_taught(new, endpoint):
    model = new("several")
    model.describe(CLASSES, several_labels=True)
    answers = model.predict(["topica topicb", "worda"], teach=True, **endpoint.options)
    assert [[x["label"] for x in answer["labels"]] for answer in answers] == [CLASSES[:2], []]
    assert model.info()["classes"] == {"topica": 1, "topicb": 1, "topicc": 0}


def test_a_kill_loses_no_answer(named, endpoint, tmp_path, capsys):
    def paid_for():
        return named.info()["llms"].get("llm:tiny", {}).get("calls")

    rows = ["topica slow", *texts(4)]
    (path := tmp_path / "rows.txt").write_text("\n".join(rows))
    words = ["predict", str(tmp_path / "named"), str(path), *endpoint.flags, "--teach"]
    with subprocess.Popen([sys.executable, "-m", "cl_jax", *words]) as process:
        while (len(endpoint.requests), paid_for()) != (len(rows), len(rows) - 1):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    endpoint.released.set()
    assert cli.main(words) == 0
    again = {request["messages"][-1]["content"] for request in endpoint.requests[len(rows) :]}
    assert again <= {rows[0]} and named.info()["rows"] == len(rows) - 1 + len(again)
    assert f"{paid_for()} calls" in capsys.readouterr().err


def test_a_server_asks_and_learns_and_a_slow_call_holds_up_no_other(named, endpoint, tmp_path):
    line = [sys.executable, "-m", "cl_jax", "serve", tmp_path / "named", "--teach", *endpoint.flags]
    with listening(line) as (server, port):
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

        def post(rows):
            return client.post("/predict", json={"rows": rows}).json()

        (waiting := threading.Thread(target=post, args=[["topica slow"]])).start()
        assert {answer["by"] for answer in post(texts(8))["answers"]} == {"llm"}
        while client.get("/health").json()["version"] == 1:
            time.sleep(0.05)
        assert "model" in {answer["by"] for answer in post(texts(3, seed=1))["answers"]}
        assert waiting.is_alive() and "cl_jax_llm_taken_over" in client.get("/metrics").text
        endpoint.released.set()
        waiting.join()
        server.send_signal(signal.SIGINT)
        server.wait(60)
    assert named.info()["llms"]["llm:tiny"]["calls"] == len(endpoint.requests)


@pytest.mark.slow
def test_a_real_server_speaks_the_protocol(named, monkeypatch):
    """Start one on loopback first: docs/asking.md has the command for llama.cpp."""
    if not (port := os.environ.get("CL_JAX_TEST_LLM_PORT")):
        pytest.skip("CL_JAX_TEST_LLM_PORT names no server")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url = f"http://127.0.0.1:{int(port)}/v1"
    answers = named.predict(texts(2), ask=url, ask_model="SmolLM2-135M-Instruct", teach=True)
    assert all(answer["by"] == "llm" and answer["label"] in (*CLASSES, None) for answer in answers)
    assert named.info()["rows"] == sum(answer["label"] is not None for answer in answers)


def test_a_text_that_fitted_no_class_is_asked_again_once_there_is_a_new_one(named):
    asked = []

    def gpt(text, classes):
        asked.append(text)
        return "topicd" if "topicd" in classes else None

    assert [named.predict(["topicd"], ask=gpt)[0]["label"] for _ in range(2)] == [None, None]
    named.describe(["topicd"])
    assert named.predict(["topicd"], ask=gpt)[0]["label"] == "topicd" and len(asked) == 2
