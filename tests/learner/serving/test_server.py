import contextlib
import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from cl_jax import Learner, UserError
from cl_jax.runtime import cores
from cl_jax.runtime.server import metrics, schema
from tests.helpers import TOPICS, assert_close, documents, text_rows, wait_until
from tests.learner.serving.helpers import in_process, listening

TEXTS = [text for text, _ in text_rows(TOPICS[:5], 2, seed=1)]


def health(client):
    return client.get("/health").json()


def files(model):
    return {path: path.stat().st_mtime_ns for path in model._folder.store.folder.rglob("*")}


def test_it_moves_between_versions_and_outlives_a_damaged_one(model):
    def check(version):
        wait_until(lambda: health(client)["version"] == version)
        before = files(model)
        body = client.post("/predict", json={"rows": TEXTS, "top_k": 2}).json()
        expected = model.predict(TEXTS, top_k=2, version=version)
        assert_close(body, {"version": version, "answers": expected})
        assert files(model) == before

    with in_process(model) as client:
        check(1)
        model.learn(text_rows(TOPICS[4:5]))
        check(2)
        model.rollback()
        check(1)
        index = model._folder.store.folder / "model.json"
        (model._folder.store.folder / "versions/2.json").write_text("damaged")
        index.write_text(json.dumps(json.loads(index.read_text()) | {"current": 2}))
        wait_until(lambda: health(client)["stale"])
        check(1)
        counted = client.get("/metrics").text
    assert 'cl_jax_requests_total{route="/predict",status="200"} 4' in counted


@contextlib.contextmanager
def held(model, monkeypatch, holds):
    """Makes the pipeline wait, on the batches that it `holds`, until the block ends."""
    pipeline, batches, free = model._folder.pipeline(), [], threading.Event()
    assess = pipeline.assess

    def slow(records, abstain):
        batches.append([record.text for record in records])
        assert not holds(records) or free.wait(60)
        return assess(records, abstain)

    monkeypatch.setattr(pipeline, "assess", slow)
    try:
        yield batches
    finally:
        free.set()


def test_waiting_requests_share_a_batch_and_a_bad_one_fails_alone(base, monkeypatch):
    expected, rows = base.predict(TEXTS), [*TEXTS, "<e1>worda</e1> <e2>wordb</e2>"]
    monkeypatch.setattr(schema, "ROWS", schema.QUEUED_ROWS)
    with in_process(base) as client, ThreadPoolExecutor(len(rows)) as pool:
        with held(base, monkeypatch, lambda records: True) as batches:
            replies = [pool.submit(client.post, "/predict", json={"rows": [row]}) for row in rows]
            wait_until(lambda: "cl_jax_queued_rows 11" in client.get("/metrics").text)
            busy = client.post("/predict", json={"rows": ["a"] * schema.QUEUED_ROWS})
        replies = [reply.result(60) for reply in replies]
    assert (busy.status_code, busy.headers["retry-after"]) == (503, "1")
    assert max(map(len, batches)) > 3 and replies[-1].status_code == 422
    assert_close([reply.json()["answers"][0] for reply in replies[:-1]], expected)


def test_long_requests_take_turns_and_hold_up_no_short_one(base, monkeypatch):
    def post_long(word):
        return client.post("/predict", json={"rows": [f"{word} " * 1100] * 3})

    with in_process(base) as client, ThreadPoolExecutor(2) as pool:
        with held(base, monkeypatch, lambda records: len(records[0].text) > 1000) as batches:
            replies = [pool.submit(post_long, word) for word in ("worda", "wordb")]
            wait_until(lambda: "cl_jax_queued_rows 6" in client.get("/metrics").text and batches)
            assert client.post("/predict", json={"rows": ["topica"]}).status_code == 200
            time.sleep(0.2)  # For the second thread to get in line.
        assert [len(reply.result(60).json()["answers"]) for reply in replies] == [3, 3]
    turns = [batch[0][:5] for batch in batches if len(batch[0]) > 1000]
    assert turns == turns[:2] * 3 and turns[0] != turns[1]


def test_refusals(base):
    with in_process(base, token="secret") as client:
        statuses = [client.get(path).status_code for path in ("/health", "/info", "/metrics")]
        assert statuses == [200, 401, 401] and client.post("/predict", json={}).status_code == 401
        assert client.get("/info", auth=("anyone", "secret")).status_code == 200
        client.headers.update({"Authorization": "Bearer secret", "Host": "models.example"})
        assert client.get("/info").json()["classes"] == TOPICS[:4]
        assert client.post("/predict", json={"rows": []}).json()["answers"] == []
        repetitive = {"text": "a " * 40_000, "head": "a " * 20_000 + "b", "tail": "a"}
        for body, status, message in [
            (b'{"rows": ["worda", {"text": {}}]}', 422, "row 2: the text must be one text"),
            (b'{"rows": "worda"}', 422, "rows: .*list"),
            (b'{"rows": [], "top_k": 0}', 422, "top_k"),
            (b"[" * 100_000, 422, "not valid JSON"),
            (json.dumps({"rows": [repetitive]}), 422, "is not in the text"),
            (json.dumps({"rows": ["a"] * (schema.ROWS + 1)}), 413, "1,001 rows"),
            (iter([b" " * schema.BODY_BYTES, b" "]), 413, "bytes"),
        ]:
            reply = client.post("/predict", content=body)
            assert reply.status_code == status and re.search(message, reply.json()["detail"])
        described = client.get("/openapi.json").json()
    request = described["paths"]["/predict"]["post"]["requestBody"]["content"]
    assert "rows" in request["application/json"]["schema"]["properties"]
    assert described["components"]["schemas"]["Answer"]["required"] == ["label", "score"]
    with pytest.raises(UserError, match="CL_JAX_TOKEN"):
        base.serve(host="0.0.0.0")


def test_without_a_token_only_this_machines_names_are_answered(base):
    with in_process(base, allow_hosts=["proxy.test"]) as client:
        for headers, status in [
            ({"Host": "rebound.test:8000"}, 403),
            ({"Host": "127.0.0.1.rebound.test"}, 403),
            ({"Origin": "https://page.test"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "[::1]:8000", "Origin": "http://localhost:3000"}, 200),
            ({"Host": "Proxy.test:443"}, 200),
        ]:
            reply = client.get("/info", headers=headers)
            assert reply.status_code == status and (status == 200 or "--allow-host" in reply.text)
    with in_process(base, no_token=True) as client:
        assert client.get("/info", headers={"Host": "any.test"}).status_code == 200


def test_answers_are_explained_and_counted_by_class_within_a_bound(base, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_CLASSES", 2)
    with in_process(base) as client:
        body = {"rows": [*TEXTS[:8], {"text": {}}], "abstain": False, "keep_going": True}
        answers = client.post("/predict", json=body | {"explain": True}).json()["answers"]
        counted = re.findall(r'answers_total\{label="(.*)"} (\d)', client.get("/metrics").text)
    assert answers[0]["evidence"]["passages"][0]["text"] == "topica" and answers[-1]["reason"]
    assert counted == [("topica", "2"), ("topicb", "2"), ("", "4")]


def test_an_export_extracts_and_a_client_cannot_forge_its_log(extractor, tmp_path):
    extractor.export(tmp_path / "export")
    names = {"topica": "PER", "topicb": "PER", "topicc": "Thing"}
    (tmp_path / "names.txt").write_text("".join(f"{a}\t{b}\n" for a, b in names.items()))
    first, second = documents(2, 1)
    given = [first, " ".join(second["tokens"])]
    forged = {"text": "a b", "entities": [{"start": 0, "end": 1, "type": "x\nServing version 9"}]}
    line = [sys.executable, tmp_path / "export/serve.py", "--names", tmp_path / "names.txt"]
    with listening(line) as (server, port), httpx.Client(trust_env=False) as client:
        url = f"http://127.0.0.1:{port}/extract"
        body = client.post(url, json={"documents": given}).json()
        assert "document 2" in client.post(url, json={"documents": ["a", {}]}).json()["detail"]
        client.post(url, json={"documents": [forged]})
        server.terminate()
        (logged,) = server.communicate(timeout=60)[1].splitlines()
    assert logged.startswith("warning: The entity type")
    assert_close(body, {"version": 1, "documents": extractor.extract(given, names=names)})
    assert all(document["triples"] for document in body["documents"])


def request_head(length):
    return f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n".encode()


def test_silent_clients_are_dropped_and_sigterm_finishes_the_request_in_hand(base):
    line = [sys.executable, "-m", "cl_jax", "serve", base._folder.store.folder]
    body = json.dumps({"rows": TEXTS}).encode()
    with listening(line) as (server, port), contextlib.ExitStack() as stack:

        def connect(sent):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port), 30))
            client.sendall(sent)
            return client

        def reply_to(client):
            with contextlib.suppress(ConnectionResetError):
                return b"".join(iter(lambda: client.recv(4096), b""))

        idle, half_head, half_body = map(connect, (b"", b"GET /hea", request_head(9) + b"\r\n{"))
        assert not reply_to(idle) and not reply_to(half_head) and b" 408 " in reply_to(half_body)

        client = connect(request_head(len(body)) + b"Expect: 100-continue\r\n\r\n")
        assert b" 100 " in client.recv(100)
        server.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        client.sendall(body)
        reply = reply_to(client)
        assert server.wait(60) == 0
    assert_close(json.loads(reply.partition(b"\r\n\r\n")[2])["answers"], base.predict(TEXTS))


WITHOUT_JAX = """
import sys
sys.modules.update(dict.fromkeys(["jax", "jaxlib", "flax", "optax", "transformers"]))
from cl_jax import cli
sys.exit(cli.main())
"""


def test_versions_are_managed_and_an_export_is_served_without_jax(model, tmp_path):
    model.learn(text_rows(TOPICS[4:5]))
    model.export(tmp_path / "export")
    expected = model.predict(TEXTS)
    command = [sys.executable, "-c", WITHOUT_JAX]
    for name, *more in (["info"], ["rollback"], ["prune", "--keep", "1"]):
        subprocess.run([*command, name, tmp_path / "model", *more], check=True, timeout=60)
    assert [entry["number"] for entry in Learner(tmp_path / "model").info()["versions"]] == [1]
    with listening([*command, "serve", tmp_path / "export", "--threads", "1"]) as (_, port):
        reply = httpx.post(
            f"http://127.0.0.1:{port}/predict", json={"rows": TEXTS}, trust_env=False
        )
    assert_close(reply.json()["answers"], expected)


@pytest.mark.parametrize(
    ("quota", "expected"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_threads_follow_a_containers_quota(tmp_path, monkeypatch, quota, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, content in quota.items():
        (tmp_path / name).write_text(content)
    assert cores.available(tmp_path) == expected
