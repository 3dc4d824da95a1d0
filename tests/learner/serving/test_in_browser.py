"""A real Label Studio on loopback, driven in a browser.

It needs `label-studio` and `chromium` on the PATH. LABEL_STUDIO_SCREENSHOT names a file to save.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from cl_jax import Learner
from tests.helpers import wait_until
from tests.learner.serving.helpers import listening

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[3] / "examples"
USER, PASSWORD = "labeller@example.org", "a password"
OUR_TOKEN = "b" * 32
TASKS = 500
OFFLINE = {
    "COLLECT_ANALYTICS": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "LATEST_VERSION_CHECK": "false",
    "FEATURE_FLAGS_OFFLINE": "true",
}
# By default it calls no backend on its own machine.
LOCAL_BACKEND = {"ML_BLOCK_LOCAL_IP": "false", "SSRF_PROTECTION_ENABLED": "false"}


@contextlib.contextmanager
def label_studio(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    line = ["label-studio", "start", "--no-browser", "--internal-host", "127.0.0.1"]
    line += ["--port", str(port), "--username", USER, "--password", PASSWORD]
    settings = {"BASE_DATA_DIR": str(folder)}
    settings = {f"LABEL_STUDIO_{k}": v for k, v in (OFFLINE | LOCAL_BACKEND | settings).items()}
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        timeout=60,
        trust_env=False,
    )

    def is_up():
        with contextlib.suppress(httpx.TransportError):
            return client.get("/health").is_success

    with subprocess.Popen(line, env=os.environ | settings) as server, client:
        try:
            wait_until(is_up, seconds=300)
            client.get("/user/login/")
            form = {"email": USER, "password": PASSWORD}
            client.post(
                "/user/login/", data=form | {"csrfmiddlewaretoken": client.cookies["csrftoken"]}
            )
            client.headers["X-CSRFToken"] = client.cookies["csrftoken"]
            yield client
        finally:
            server.kill()


def project(client, labels, texts, backend_port):
    choices = "".join(f'<Choice value="{label}"/>' for label in labels)
    config = f"""<View><Text name="text" value="$text"/>
        <Choices name="topic" toName="text">{choices}</Choices></View>"""
    made = client.post("/api/projects", json={"title": "Tickets", "label_config": config})
    number = made.raise_for_status().json()["id"]
    tasks = [{"text": text} for text in texts]
    client.post(f"/api/projects/{number}/import", json=tasks).raise_for_status()
    address = f"http://cl:{OUR_TOKEN}@127.0.0.1:{backend_port}"
    backend = {"project": number, "title": "cl_jax", "url": address}
    client.post("/api/ml", json=backend).raise_for_status()
    return number


def test_a_correction_changes_the_next_suggestion(tmp_path, monkeypatch):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (shutil.which("label-studio") and shutil.which("chromium")):
        pytest.skip("It needs label-studio and chromium.")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setenv("CL_JAX_TOKEN", OUR_TOKEN)
    model = Learner(tmp_path / "model")
    model.learn(EXAMPLES / "tickets_week1.csv")
    labels = [*model.info()["classes"], "lost_parcel"]
    texts = [
        "The courier has lost my parcel",
        "Where is my order?",
        "My parcel was lost in transit",
    ]
    texts += [f"I was charged {n} twice" if n % 2 else f"Parcel {n}?" for n in range(TASKS - 3)]
    serve = [sys.executable, "-m", "cl_jax", "serve", tmp_path / "model", "--label-studio"]
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(label_studio(tmp_path / "studio"))
        token = client.post("/api/token/").raise_for_status().json()["token"]
        monkeypatch.setenv("LABEL_STUDIO_URL", str(client.base_url))
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", token)
        _, port = stack.enter_context(listening([*serve, "--teach"], seconds=1500))
        driver = stack.enter_context(playwright.sync_playwright())
        number, address = project(client, labels, texts, port), str(client.base_url)
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[only_loopback, "--disable-background-networking", "--disable-component-update"],
        )
        page = browser.new_page(viewport={"width": 1100, "height": 520})
        page.route("**/heidi-tips*", lambda route: route.abort())  # The server would fetch these.
        page.goto(f"{address}/user/login")
        page.fill("#email", USER)
        page.fill("#password", PASSWORD)
        page.press("#password", "Enter")
        page.wait_for_url(lambda url: "login" not in url)
        page.goto(f"{address}/projects/{number}/data?labeling=1")

        def choice(label):
            return page.locator(f'input[name="{label}"]')

        playwright.expect(choice("delivery")).to_be_checked(timeout=90_000)
        if path := os.environ.get("LABEL_STUDIO_SCREENSHOT"):
            page.screenshot(path=path)
        choice("lost_parcel").check()
        page.get_by_role("button", name="submit").first.click()
        wait_until(lambda: "lost_parcel" in model.info()["classes"])
        health = f"http://127.0.0.1:{port}/health"
        wait_until(
            lambda: (
                httpx.get(health, auth=("cl", OUR_TOKEN), trust_env=False).json()["version"] == 2
            )
        )

        page.get_by_text(texts[1]).wait_for()
        page.get_by_role("button", name="skip").first.click()
        page.get_by_text(texts[2]).wait_for()
        playwright.expect(choice("lost_parcel")).to_be_checked()

        everything = {"selectedItems": {"all": True, "excluded": []}}
        action = {"id": "retrieve_tasks_predictions", "project": number}
        client.post(
            "/api/dm/actions", params=action, json=everything, timeout=900
        ).raise_for_status()
        ordered = {"project": number, "data": {"ordering": ["tasks:predictions_score"]}}
        view = client.post("/api/dm/views", json=ordered).raise_for_status().json()["id"]
        asked = {
            "project": number,
            "view": view,
            "page_size": TASKS,
            "include": "predictions_score",
        }
        tasks = client.get("/api/tasks", params=asked).json()["tasks"]
        scores = [task["predictions_score"] for task in tasks]
        assert len(scores) == TASKS and scores == sorted(scores) and scores[0] < scores[-1]

        # A bulk change sends no event. The import after it does, and so starts the catching up.
        change = {"project": number, "old_label": ["lost_parcel"], "new_label": ["billing"]}
        assert client.post("/api/labels/bulk", json=change).json()["annotations_updated"] == 1
        result = {"from_name": "topic", "to_name": "text", "type": "choices"}
        annotation = {"result": [result | {"value": {"choices": ["login"]}}]}
        task = {"data": {"text": "I am locked out"}, "annotations": [annotation]}
        before = model.info()["classes"]
        client.post(f"/api/projects/{number}/import", json=[task]).raise_for_status()
        wanted = {name: before[name] + (name in ("billing", "login")) for name in labels[:-1]}
        wait_until(lambda: model.info()["classes"] == wanted, seconds=120)
    assert not list((tmp_path / "studio/export").iterdir())
