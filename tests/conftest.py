"""Tiny encoders and data sets, made on the spot."""

import functools
import http.server
import os
import re
import shutil
import threading

import hypothesis
import pytest

from cl_jax import Learner
from cl_jax._util import process
from cl_jax.data.benchmarks import demo
from cl_jax.learner.loading import presets
from tests.helpers import (
    FILLER,
    TOPICS,
    documents,
    stop,
    text_rows,
    write_encoder,
    write_newsgroups,
    write_relations,
)

# Tiny models spend their time compiling, mostly in LLVM's optimizer. XLA's own passes still run.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Some tests import it themselves.
hypothesis.settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_environment(request):
    """All workers and their subprocesses share one compile cache, which later runs find too."""
    shared_cache = request.config.cache.mkdir("cl_jax")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CL_JAX_CACHE", os.fspath(shared_cache))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.delenv("CL_JAX_DATA", raising=False)
        process.configure()
        yield


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Serves a folder on loopback, to a download cache that starts empty."""
    monkeypatch.setenv("CL_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def serve(folder):
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
        servers.append(http.server.HTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
        return servers[-1]

    yield serve
    for server in servers:
        stop(server)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"), [*TOPICS, *FILLER], layers=3)


@pytest.fixture(scope="session")
def demo_encoder(tmp_path_factory):
    """It knows the demo's words, and is deep enough for `agckd_plus` to freeze a layer."""
    texts = " ".join(row.text for row in demo.load(5).train).lower()
    known = sorted(set(re.findall(r"\w+", texts)))
    return write_encoder(tmp_path_factory.mktemp("demo_encoder"), known, layers=4)


@pytest.fixture(scope="session")
def relations(tmp_path_factory):
    return write_relations(tmp_path_factory.mktemp("relations"))


@pytest.fixture(scope="session")
def messages(tmp_path_factory):
    return write_newsgroups(tmp_path_factory.mktemp("newsgroups"))


@pytest.fixture(scope="session")
def fewrel(encoder, relations):
    """Overrides that shrink `fewrel.py` to seconds."""
    return {
        "encoder.name": str(encoder),
        "encoder.max_length": "32",
        "data.dir": str(relations),
        "method.learning_rate": "1e-3",
    }


@pytest.fixture(scope="session")
def newsgroups(encoder, messages):
    """Overrides that shrink `newsgroups.py` to seconds."""
    return {
        "encoder.name": str(encoder),
        "encoder.max_length": "12",
        "data.dir": str(messages),
        "model.width": "16",
        "model.ffn_width": "16",
        "model.word_dropout": "0.1",
        "method.batch_size": "6",
        "method.learning_rate": "3e-3",
        "method.epochs": "8",
        "method.buffer": "24",
    }


@pytest.fixture(scope="session")
def base(encoder, tmp_path_factory):
    """A model of four classes, whose encoder the other learners borrow so as to compile once."""
    learner = Learner(tmp_path_factory.mktemp("base") / "model", encoder=encoder)
    learner.learn(text_rows(TOPICS[:4]))
    return learner


@pytest.fixture
def new(base, encoder, tmp_path):
    def new(name="new", *files):
        learner = Learner(tmp_path / name, encoder=encoder)
        learner._folder.encoders = list(base._folder.encoders)
        for rows in files:
            learner.learn(rows)
        return learner

    return new


@pytest.fixture
def model(base, new, tmp_path):
    shutil.copytree(base._folder.store.folder, tmp_path / "model")
    return new("model")


@pytest.fixture(scope="session")
def extractor(encoder, tmp_path_factory):
    """A model of two relations, taught from annotated documents."""
    learner = Learner(tmp_path_factory.mktemp("extractor") / "model", encoder=encoder)
    learner.learn(documents(40))
    return learner


@pytest.fixture(scope="session")
def verifier_folder(tmp_path_factory):
    """A random entailment model that accepts nearly all claims."""
    import torch
    import transformers

    from tests import encoders

    base = encoders.write(tmp_path_factory.mktemp("base") / "encoder", "roberta")
    labels = dict(enumerate(["contradiction", "entailment", "neutral"]))
    torch.manual_seed(0)
    model = transformers.RobertaForSequenceClassification.from_pretrained(base, id2label=labels)
    torch.nn.init.normal_(model.classifier.out_proj.weight, std=0.5)
    model.classifier.out_proj.bias.data[1] = 3
    folder = shutil.copytree(base, base.with_name("verifier"))
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def verifier(verifier_folder, monkeypatch):
    monkeypatch.setattr(presets, "VERIFIER", str(verifier_folder))
