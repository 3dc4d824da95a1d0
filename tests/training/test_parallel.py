"""The same run on one device, four devices, under pmap and in two processes on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import chex
import numpy as np
import pytest

from cl_jax import cli
from cl_jax.runs import results
from cl_jax.training.trainer import Trainer
from tests.helpers import arguments, build, start, to_host, wait_for_checkpoint
from tests.training.parallel import record_losses


@pytest.fixture(scope="module")
def jobs(fewrel, newsgroups):
    return {
        "agckd": ("fewrel.py", fewrel | {"method.learning_rate": "1e-4"}),
        "objective": ("fewrel.py", fewrel | {"method.name": "tests.own_code:Contrastive"}),
        "ibca": (
            "newsgroups.py",
            newsgroups | {"dropout": "0.0", "method.epochs": "1", "method.learning_rate": "1e-3"},
        ),
    }


@pytest.fixture(scope="module")
def same_as_one_device(jobs, tmp_path_factory):
    """Checks a run folder's weights, accuracies and, if it has them, losses."""
    references = {}
    for name, job in jobs.items():
        folder, losses = tmp_path_factory.mktemp(name), []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Trainer, "train", record_losses(losses))
            assert cli.main(arguments(*job, folder)) == 0
        references[name] = build(*job), folder, losses

    def check(name, folder, whole=True):
        built, reference, losses = references[name]
        ours, theirs = (learnt(built, f) for f in (folder, reference))
        chex.assert_trees_all_close(ours, theirs, atol=5e-5)
        assert accuracy(folder) == accuracy(reference)
        if whole:
            measured = json.loads((folder / "losses_0.json").read_text())
            np.testing.assert_allclose(measured, losses, atol=2e-5)

    return check


def learnt(built, folder):
    state = to_host(start(built, folder)[1])
    for layer in state.weights.values():
        if "attention" in layer:
            # The softmax cancels a key bias, so its gradient is rounding, which Adam magnifies.
            del layer["attention"]["key"]["bias"]
    return state.weights, state.prototypes, state.memory, state.auxiliary


def accuracy(folder):
    return results.read(folder)["runs"][0]["matrices"]


@contextlib.contextmanager
def started(words, devices):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "tests.training.parallel", *words]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return output


@contextlib.contextmanager
def two_hosts(job, folder):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    words = [*arguments(*job, folder), f"--coordinator=127.0.0.1:{port}", "--processes=2"]
    words += ["--peer-timeout=15"]
    with started([*words, "--process-id=0"], 1) as a, started([*words, "--process-id=1"], 1) as b:
        yield a, b


@pytest.mark.parametrize("name", ["agckd", "ibca"])
@pytest.mark.parametrize("mode", ["jit", "pmap"])
@pytest.mark.slow
def test_four_devices(jobs, same_as_one_device, tmp_path, name, mode):
    with started([*arguments(*jobs[name], tmp_path), "--parallel", mode], 4) as process:
        finish(process)
    assert results.read(tmp_path)["hardware"]["devices"] == 4
    same_as_one_device(name, tmp_path)


@pytest.mark.parametrize("name", ["agckd", "ibca"])
@pytest.mark.slow
def test_two_processes_of_which_the_first_prints(jobs, same_as_one_device, tmp_path, name):
    with two_hosts(jobs[name], tmp_path) as (first, second):
        assert "all_seen" in finish(first)
        assert "all_seen" not in finish(second)
    assert results.read(tmp_path)["hardware"]["processes"] == 2
    same_as_one_device(name, tmp_path)


@pytest.mark.slow
def test_a_checkpoint_from_four_devices_resumes_on_one(jobs, same_as_one_device, tmp_path):
    words = arguments(*jobs["agckd"], tmp_path)
    with started(words, 4) as process:
        wait_for_checkpoint(process, tmp_path)
    assert not results.read(tmp_path)["runs"][0]["complete"]
    assert cli.main(words) == 0
    same_as_one_device("agckd", tmp_path, whole=False)


@pytest.mark.slow
def test_a_killed_process_ends_its_peer_and_a_restart_finishes(jobs, same_as_one_device, tmp_path):
    with two_hosts(jobs["agckd"], tmp_path) as (first, second):
        wait_for_checkpoint(first, tmp_path)
        second.kill()
        assert first.wait(timeout=90) != 0
    assert not results.read(tmp_path)["runs"][0]["complete"]
    with two_hosts(jobs["agckd"], tmp_path) as processes:
        for process in processes:
            finish(process)
    same_as_one_device("agckd", tmp_path, whole=False)


@pytest.mark.slow
def test_sigterm_ends_a_run_on_several_hosts(jobs, tmp_path):
    with two_hosts(jobs["agckd"], tmp_path) as processes:
        wait_for_checkpoint(processes[0], tmp_path)
        for process in processes:
            process.terminate()
        assert [process.wait(timeout=60) for process in processes] == [-signal.SIGTERM] * 2
    assert not results.read(tmp_path)["runs"][0]["complete"]


@pytest.mark.parametrize("mode", ["jit", "pmap"])
@pytest.mark.slow
def test_an_objective_spans_devices_under_the_accelerators_plan(
    jobs, same_as_one_device, tmp_path, mode, monkeypatch
):
    monkeypatch.setenv("CL_JAX_PLAN", "accelerator")
    with started([*arguments(*jobs["objective"], tmp_path), "--parallel", mode], 4) as process:
        finish(process)
    monkeypatch.undo()
    assert results.read(tmp_path)["hardware"]["plan"] == "accelerator"
    same_as_one_device("objective", tmp_path)


def test_step_transform_and_ibca_in_a_users_own_pmap_and_shard_map():
    with started(["own-map"], 4) as process:
        finish(process)
