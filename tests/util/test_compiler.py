"""How the package's own programs compile. A CPU accepts the GPU's options, and ignores them."""

import os
import re
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl  # noqa: F401 (importing it sets a variable, which a test would see)

from cl_jax import Learner, cli
from cl_jax._util import compiler
from cl_jax._util.compiler import Arithmetic, Program
from cl_jax.runs import results
from tests.helpers import arguments, text_rows

MEASURED = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}
X = np.ones((2, 2), np.float32)


@pytest.fixture
def on_a_gpu(monkeypatch):
    """A list that receives the options and the text of each program that is compiled ahead."""
    seen, compile = [], jax.stages.Lowered.compile

    def recording(lowered, options=None):
        seen.append((options or {}, lowered.as_text()))
        return compile(lowered, options)

    monkeypatch.setattr(jax.stages.Lowered, "compile", recording)
    monkeypatch.setattr(compiler, "platform", lambda: "gpu")
    monkeypatch.setattr(compiler, "_unknown_options", set())
    return seen


def test_python_gets_the_options_and_the_process_is_left_alone(on_a_gpu, encoder, tmp_path):
    before = dict(os.environ), dict(jax.config.values)
    Learner(tmp_path / "model", encoder=encoder, method="frozen").learn(
        text_rows(["topica", "topicb"])
    )
    assert on_a_gpu and all(options == MEASURED for options, _ in on_a_gpu)
    assert (dict(os.environ), dict(jax.config.values)) == before


@pytest.mark.parametrize(
    ("precision", "recorded"), [("default", "tensorfloat32"), ("highest", "float32")]
)
def test_a_run_obeys_and_records_its_arithmetic(on_a_gpu, fewrel, tmp_path, precision, recorded):
    changes = {"method.name": "frozen", "precision": precision, "deterministic": True}
    assert cli.main(arguments("fewrel.py", fewrel | changes, tmp_path)) == 0
    assert all(own == MEASURED | {"xla_gpu_deterministic_ops": True} for own, _ in on_a_gpu)
    (features,) = (text for _, text in on_a_gpu if "cl_jax_features" in text)
    products = re.findall(r"stablehlo\.dot_general .*", features)
    # A trace that was kept does not spell out the default.
    named = {(re.findall(r"precision = \[(\w+)", line) or ["DEFAULT"])[0] for line in products}
    assert named == {precision.upper()}
    stored = results.read(tmp_path)
    assert stored["hardware"]["precision"] == recorded and stored["config"]["deterministic"]


def test_a_users_flags_win(on_a_gpu, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4")
    Program("sum", jnp.add)(X, X)
    assert on_a_gpu[0][0] == {"xla_gpu_enable_triton_gemm": False}


def test_an_option_that_xla_has_dropped_is_left_out(on_a_gpu):
    assert Program("sum", jnp.add, options={"xla_gpu_dropped_long_ago": True})(X, X).sum() == 8
    assert on_a_gpu[-1][0] == MEASURED


def test_a_cpu_gets_no_options():
    assert Arithmetic(deterministic=True).options() == {}
    assert Arithmetic().products() == "float32"


def test_only_a_slow_compile_is_announced(monkeypatch, capsys):
    Program("sums", jnp.add)(X, X)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(compiler, "_QUIET_SECONDS", 0)
    said = []

    def slow(x):
        for _ in range(3000):
            if said.append(capsys.readouterr().err) or said[-1]:
                break
            time.sleep(0.01)
        return x

    Program("training", slow)(X)
    assert said[-1] == "Compiling the program for training ...\n"


def test_a_damaged_cache_entry_changes_no_result(tmp_path):
    code = (
        "import jax, numpy; from cl_jax._util.compiler import Program;"
        "print(Program('double', lambda x: 2 * x)(numpy.ones(3)).sum())"
    )
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def run():
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
        assert done.stdout.strip() == b"6.0"

    run()
    (entry,) = tmp_path.glob("*cl_jax_double*-cache")
    entry.write_bytes(b"torn")
    run()


def test_only_the_learners_commands_leave_a_gpu_to_others(fewrel, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    os.environ.pop(name := "XLA_PYTHON_CLIENT_PREALLOCATE", None)
    assert cli.main(arguments("fewrel.py", fewrel | {"seed": -1}, tmp_path)) == 2
    assert name not in os.environ
    assert cli.main(["predict", str(tmp_path / "model"), "-"]) == 2
    assert os.environ[name] == "false"
