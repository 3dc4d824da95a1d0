"""The commands on a saved model."""

import csv
import json
import os
import signal
import subprocess
import sys

import pytest

from cl_jax import cli
from cl_jax.learner.teaching.draft import Draft
from tests.helpers import TOPICS, text_rows


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert cli.main([str(word) for word in words]) == status
        return capsys.readouterr()

    return run


def write(name, rows):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return name


def test_a_week_of_work(run, encoder):
    test = write("test.csv", text_rows(TOPICS[:3], 4, seed=1))
    out, _ = run("learn", "m", write("a.csv", text_rows(TOPICS[:3])), "--encoder", encoder)
    assert "version 1" in out and "3 classes from 15 rows" in out
    assert "warning: 15 rows were already taught" in run("learn", "m", "a.csv").err

    lines = run("predict", "m", test, "--no-abstain", "--top-k", 2).out.splitlines()
    answers = [json.loads(line) for line in lines]
    assert [answer["label"] for answer in answers] == sorted(TOPICS[:3] * 4)
    assert all(answer["top"][0]["score"] == answer["score"] for answer in answers)
    assert json.loads(run("evaluate", "m", test, "--json", "--no-abstain").out)["accuracy"] == 100

    run("relabel", "m", "topica", "red\x1b[31m")
    assert "\x1b" not in run("info", "m").out + run("evaluate", "m", test).out
    assert "topica as red" in run("diff", "m", test, "--no-abstain", "--max-drop", 5).out
    run("rollback", "m")
    run("forget", "m", "topica")
    out, err = run("diff", "m", test, "--no-abstain", "--max-drop", 5, status=1)
    assert "test.csv, line 2:" in out and "'topica' lost 100 points" in err
    run("rollback", "m")
    run("forget", "m", "topicb")
    assert run("prune", "m", "--keep", 1).out == "Deleted versions: 1, 2, 3\n"
    assert json.loads(run("info", "m", "--json").out)["classes"] == {"topica": 5, "topicc": 5}


def test_bad_input_is_one_message_and_status_2(run):
    out, err = run("learn", "m", write("a.csv", [("x", "")]), status=2)
    assert (out, err) == ("", "error: a.csv, line 2: the label is empty.\n")
    assert "no model at m" in run("predict", "m", "a.csv", status=2).err


@pytest.mark.parametrize("plain", [True, False])
def test_predict_answers_a_pipe_row_by_row(run, encoder, plain):
    run("learn", "m", write("a.csv", text_rows(TOPICS[:2])), "--encoder", encoder)
    command = [sys.executable, "-m", "cl_jax", "predict", "m", "-", "--no-abstain"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        for text, label in text_rows(TOPICS[:2], 1, seed=1):
            line = text if plain else json.dumps({"id": label, "text": text})
            print(line, file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            assert answer.get("id", label) == answer["label"] == label
        _, err = process.communicate("{broken\n")
    assert process.returncode == (0 if plain else 2)
    assert ("standard input, line 3: invalid JSON" in err) != plain
    assert not [own for own in err.splitlines() if "warning" in own and "unknown to" not in own]


@pytest.fixture
def heeds_ctrl_c():
    """A shell starts a background job with SIGINT ignored, and a command leaves that as it is."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("heeds_ctrl_c")
def test_ctrl_c_in_a_callback_still_stops_the_command(run, encoder, monkeypatch):
    """Python drops an error that is raised in `__del__`, as in the collector's callbacks."""

    class Interrupted:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def finished_after_interrupt(draft):
        Interrupted()
        return finished(draft)

    finished = Draft.finished
    monkeypatch.setattr(Draft, "finished", finished_after_interrupt)
    run("learn", "m", write("a.csv", text_rows(TOPICS[:2])), "--encoder", encoder, status=130)
    assert not os.path.exists("m")
