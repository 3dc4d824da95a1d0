import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from cl_jax import UserError
from cl_jax.learner.versions import Versions
from cl_jax.serving import schema
from cl_jax.serving.app import application
from cl_jax.serving.watcher import Watcher
from tests.helpers import TOPICS, assert_close, documents, text_rows

TEXTS = [text for text, _ in text_rows(TOPICS[:5], 2, seed=1)]
FINDING = {"tagger": None, "names": None, "types": None}


@pytest.fixture
def served(request):
    def served(versions, token=None, **finding):
        watcher = Watcher(versions, FINDING | finding).__enter__()
        client = TestClient(application(watcher, token)).__enter__()
        request.addfinalizer(lambda: (client.__exit__(None, None, None), watcher.__exit__()))
        return client

    return served


def wait_for(client, **health):
    for _ in range(2000):
        if health.items() <= client.get("/health").json().items():
            return
        time.sleep(0.05)
    raise AssertionError(health)


def files(model):
    return {path: path.stat().st_mtime_ns for path in model._store.folder.rglob("*")}


def test_it_moves_between_versions_and_outlives_a_damaged_one(model, served):
    client = served(model._versions)

    def check(version):
        wait_for(client, version=version)
        before, body = (
            files(model),
            client.post("/predict", json={"rows": TEXTS, "top_k": 2}).json(),
        )
        assert_close(
            body, {"version": version, "answers": model.predict(TEXTS, top_k=2, version=version)}
        )
        assert files(model) == before

    check(1)
    model.learn(text_rows(TOPICS[4:5]))
    check(2)
    model.rollback()
    check(1)
    index = model._store.folder / "model.json"
    (model._store.folder / "versions/2.json").write_text("damaged")
    index.write_text(json.dumps(json.loads(index.read_text()) | {"current": 2}))
    wait_for(client, stale=True)
    check(1)
    assert 'cl_jax_requests_total{route="/predict",status="200"} 4' in client.get("/metrics").text


def test_waiting_requests_share_a_batch_and_a_bad_one_fails_alone(base, served, monkeypatch):
    client, predictor, sizes, free = served(base._versions), base._open(None), [], threading.Event()
    expected, judge = base.predict(TEXTS), predictor.judge

    def slow(records, abstain):
        sizes.append(len(records))
        assert free.wait(60)
        return judge(records, abstain)

    monkeypatch.setattr(predictor, "judge", slow)
    monkeypatch.setattr(schema, "ROWS", schema.QUEUED_ROWS)
    rows = [*TEXTS, "<e1>worda</e1> <e2>wordb</e2>"]
    with ThreadPoolExecutor(len(rows)) as pool:
        replies = [pool.submit(client.post, "/predict", json={"rows": [row]}) for row in rows]
        while "cl_jax_queued_rows 11" not in client.get("/metrics").text:
            time.sleep(0.01)
        busy = client.post("/predict", json={"rows": ["a"] * schema.QUEUED_ROWS})
        free.set()
    assert (busy.status_code, busy.headers["retry-after"]) == (503, "1") and max(sizes) > 5
    assert_close([own.result().json()["answers"][0] for own in replies[:-1]], expected)
    assert replies[-1].result().status_code == 422


def test_refusals(base, served):
    client = served(base._versions, token="secret")
    statuses = [client.get(path).status_code for path in ("/health", "/info", "/metrics")]
    assert statuses == [200, 401, 401] and client.post("/predict", json={}).status_code == 401
    client.headers["Authorization"] = "Bearer secret"
    assert client.get("/info").json()["classes"] == TOPICS[:4]
    assert client.post("/predict", json={"rows": []}).json()["answers"] == []
    for body, status, message in [
        (b'{"rows": ["worda", {"text": {}}]}', 422, "row 2: the text must be one text"),
        (b'{"rows": ["\\ud800"]}', 422, "row 1: .*half of a character"),
        (b'{"rows": "worda"}', 422, "rows: .*list"),
        (b'{"rows": [], "top_k": 0}', 422, "top_k"),
        (b"[" * 100_000, 422, "not valid JSON"),
        (json.dumps({"rows": ["a"] * (schema.ROWS + 1)}), 413, "1,001 rows"),
        (iter([b" " * schema.BODY_BYTES, b" "]), 413, "bytes"),
    ]:
        reply = client.post("/predict", content=body)
        assert reply.status_code == status and re.search(message, reply.json()["detail"])
    described = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    assert "rows" in described["requestBody"]["content"]["application/json"]["schema"]["properties"]
    with pytest.raises(UserError, match="CL_JAX_TOKEN"):
        base.serve(host="0.0.0.0")


def test_an_export_extracts(extractor, served, tmp_path):
    extractor.export(tmp_path / "export")
    names = {"topica": "PER", "topicb": "PER", "topicc": "Thing"}
    client, (first, second) = (
        served(Versions(tmp_path / "export", None, None), names=names),
        documents(2, 1),
    )
    given = [first, " ".join(second["tokens"])]
    body = client.post("/extract", json={"documents": given}).json()
    assert_close(body, {"version": 1, "documents": extractor.extract(given, names=names)})
    assert all(own["triples"] for own in body["documents"])
    assert "document 2" in client.post("/extract", json={"documents": ["a", {}]}).json()["detail"]


def test_sigterm_finishes_the_request_in_hand(base):
    line = [sys.executable, "-m", "cl_jax", "serve", base._store.folder, "--port", "0"]
    body = json.dumps({"rows": TEXTS}).encode()
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(
                next(own for own in server.stderr if "http://127.0.0.1" in own).split(":")[-1]
            )
            with socket.create_connection(("127.0.0.1", port)) as client:
                head = f"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n"
                client.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
                assert b" 100 " in client.recv(100)
                server.send_signal(signal.SIGTERM)
                time.sleep(0.5)
                client.sendall(body)
                reply = b"".join(iter(lambda: client.recv(4096), b""))
            assert server.wait(60) == 0
        finally:
            server.kill()
    assert_close(json.loads(reply.partition(b"\r\n\r\n")[2])["answers"], base.predict(TEXTS))
