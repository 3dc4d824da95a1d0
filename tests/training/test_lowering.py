"""Every program can be built for a GPU and for a TPU. Lowering needs neither."""

import collections
import itertools
import re

import jax
import pytest

from cl_jax import Learner, methods
from cl_jax._util.compiler import Program
from tests.helpers import TOPICS, build, documents, pair_rows, tasks, text_rows

QUICK = {("agckd_plus", "jit", "float32")}
CASES = [
    pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow)
    for case in itertools.product(methods.PACKAGED, ("jit", "pmap"), ("float32", "bfloat16"))
]


@pytest.fixture
def lowered(monkeypatch):
    """Gets the name and the text of each program that is compiled, once for each target."""
    found, compile_here = [], Program._compile

    def compile_and_lower(program, args):
        for target in ("cuda", "tpu"):
            exported = jax.export.export(program._staged, platforms=[target])(*args)
            found.append((program._name, exported.mlir_module()))
        return compile_here(program, args)

    monkeypatch.setenv("CL_JAX_PLAN", "accelerator")
    monkeypatch.setattr(Program, "_compile", compile_and_lower)
    return found


def assert_fit_for_accelerators(lowered):
    for name, text in lowered:
        assert not re.search(r"[x<]f64>", text), f"{name} uses float64"
        assert not re.search(r"custom_call @\w*callback", text), f"{name} calls the host"
        assert "optimization_barrier" not in text, f"{name} takes a branch that is meant for a CPU"


@pytest.mark.parametrize(("method", "mode", "dtype"), CASES)
def test_training(lowered, demo_encoder, method, mode, dtype):
    changes = {"encoder.name": str(demo_encoder), "encoder.max_length": "64", "dtype": dtype}
    built = build("demo.py", changes | {"method.name": method}, mode)
    collections.deque(itertools.islice(tasks(built), 2))
    assert_fit_for_accelerators(lowered)
    assert ("training" in dict(lowered)) == (method not in ("analytic", "frozen"))
    assert ("xbf16>" in dict(lowered)["features"]) == (dtype == "bfloat16")


@pytest.mark.filterwarnings("ignore:.*one edit")
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (text_rows(TOPICS[:3]), {"none": TOPICS[2]}),
        (pair_rows(TOPICS[:3]), {"none": TOPICS[2]}),
        (text_rows(TOPICS[:3]), {"several_labels": True}),
        (documents(10), {}),
    ],
    ids=["text", "pair", "several labels", "documents"],
)
def test_answering(lowered, encoder, tmp_path, rows, options):
    model = Learner(tmp_path / "model", encoder=encoder)
    model.learn(rows, **options)
    lowered.clear()
    model.warm_up()
    assert_fit_for_accelerators(lowered)
    assert lowered
