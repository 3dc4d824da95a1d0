import contextlib
import subprocess
import threading

from fastapi.testclient import TestClient

from cl_jax.learner import serving
from cl_jax.learner.serving.label_studio import Backend
from cl_jax.learner.serving.teacher import Teacher
from cl_jax.runtime.extraction import Extractor, Finding, no_tagger
from cl_jax.runtime.names import NameFinder
from cl_jax.runtime.server.access import Access
from cl_jax.runtime.server.app import application
from cl_jax.runtime.server.service import Service
from cl_jax.runtime.server.watcher import Watcher


@contextlib.contextmanager
def in_process(model, token=None, *, label_studio=False, teach=False, names=None, **access):
    """A client of the routes, with no socket."""
    finding = Finding(NameFinder(names.items()), "beside") if names else Finding(no_tagger)
    with contextlib.ExitStack() as stack:
        source = serving.source_of(model._folder)
        watcher = stack.enter_context(Watcher(source, lambda loaded: Extractor(loaded, finding)))
        service = Service(watcher)
        teacher = stack.enter_context(Teacher(model._folder)) if teach else None
        routes = stack.enter_context(Backend(service, teacher).routes()) if label_studio else {}
        app = application(service, Access.checked("127.0.0.1", 0, token, **access), routes)
        yield stack.enter_context(TestClient(app, "http://127.0.0.1"))


@contextlib.contextmanager
def listening(line, seconds=180):
    """Runs a server's command on a free loopback port, and kills it at the end or the deadline."""
    with subprocess.Popen([*line, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        deadline = threading.Timer(seconds, server.kill)
        deadline.start()
        try:
            said = []
            while "http://127.0.0.1" not in (latest := server.stderr.readline()):
                assert latest, "".join(said)
                said.append(latest)
            yield server, int(latest.split(":")[-1])
        finally:
            deadline.cancel()
            server.kill()
