import csv
import errno
import json
import os
import shutil
import subprocess
import threading
import time

import chex
import filelock
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cl_jax import UserError, cli
from cl_jax.runs import results
from cl_jax.training import checkpoint
from tests.helpers import SPLIT, arguments, build, command, start, to_host, wait_for_checkpoint


@pytest.fixture(scope="module")
def noisy(fewrel):
    return fewrel | {
        "dropout": "0.1",
        "method.batch_size": "2",
        "eval.per_class": "2",
        "eval.predictions": "True",
    }


@pytest.fixture(scope="module")
def finished(noisy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert cli.main(arguments("fewrel.py", noisy, folder)) == 0
    return folder


def scores(folder):
    return [
        (run["order"], run["accuracy"], run["matrices"]) for run in results.read(folder)["runs"]
    ]


def error_of(capsys, words):
    assert cli.main(words) == 2
    return capsys.readouterr().err


def test_results_and_report(finished, capsys):
    stored = results.read(finished)
    (run,) = stored["runs"]
    assert stored["format"] == 1
    assert stored["config"]["method"]["threshold"] == 0.2
    assert f"{SPLIT}/test_0.txt" in stored["data"]["sha256"]
    assert run["test_rows_by_task"] == [4, 8, 12, 16, 20, 24, 28, run["test_rows"]]
    assert [len(row) for row in run["matrices"]["candidates"]] == list(range(1, 9))
    all_seen, candidates = (run["accuracy"][rule][-1] for rule in ("all_seen", "candidates"))
    assert candidates > all_seen > 2 * 100 / 16
    assert run["offsets"]["aod"][0] is None and min(run["offsets"]["aod"][1:]) > 1e-3
    assert cli.main(["report", str(finished)]) == 0
    table = capsys.readouterr().out
    assert f"{all_seen:.2f}" in table and f"{candidates:.2f}" in table


def test_losses_and_predictions_are_saved(finished):
    (run,) = results.read(finished)["runs"]
    events = EventAccumulator(str(finished / "tensorboard/order_0")).Reload()
    accuracies = [event.value for event in events.Scalars("accuracy/all_seen")]
    assert accuracies == pytest.approx(run["accuracy"]["all_seen"])
    tags = [tag for tag in events.Tags()["scalars"] if tag.startswith("loss/")]
    steps = sorted(event.step for tag in tags for event in events.Scalars(tag))
    assert len(tags) == 3 and steps == list(range(1, len(steps) + 1))
    with open(finished / "predictions_order_0.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    right = [row["label"] == row["prediction"] for row in rows]
    assert right == [row["right_all_seen"] == "1" for row in rows]
    assert 100 * sum(right) / run["test_rows"] == pytest.approx(accuracies[-1], abs=0.01)


def test_a_run_needs_no_folder_to_be_renamed(noisy, finished, tmp_path, monkeypatch):
    """A mounted bucket cannot do that."""

    def for_files_only(move):
        def checked(source, target, **options):
            if os.path.isdir(source):
                raise OSError(errno.ENOTSUP, "Operation not supported")
            return move(source, target, **options)

        return checked

    monkeypatch.setattr(os, "rename", for_files_only(os.rename))
    monkeypatch.setattr(os, "replace", for_files_only(os.replace))
    assert cli.main(arguments("fewrel.py", noisy, tmp_path)) == 0
    assert scores(tmp_path) == scores(finished)


def test_a_killed_and_resumed_run_equals_an_unbroken_one(noisy, finished, tmp_path):
    with subprocess.Popen(command("fewrel.py", noisy, tmp_path)) as process:
        wait_for_checkpoint(process, tmp_path)
        process.kill()
    assert not results.read(tmp_path)["runs"][0]["complete"]
    assert cli.main(arguments("fewrel.py", noisy, tmp_path)) == 0
    assert scores(tmp_path) == scores(finished)
    built = build("fewrel.py", noisy)
    chex.assert_trees_all_equal(*(to_host(start(built, f)[1]) for f in (tmp_path, finished)))


@pytest.mark.slow
def test_orders_run_apart_and_merged_equal_one_sweep(noisy, finished, tmp_path, capsys):
    for name, orders in (("sweep", "(3,0)"), ("alone", "3")):
        assert cli.main(arguments("fewrel.py", noisy | {"orders": orders}, tmp_path / name)) == 0
    merge = ["merge", str(finished), str(tmp_path / "alone"), "--output"]
    assert cli.main([*merge, str(tmp_path / "merged")]) == 0
    assert scores(tmp_path / "merged") == sorted(scores(tmp_path / "sweep"))
    merge[2] = str(tmp_path / "sweep")
    assert "repeats order 0" in error_of(capsys, [*merge, str(tmp_path / "twice")])


def test_a_run_from_before_a_key_existed_resumes(noisy, finished, tmp_path):
    older = results.read(finished)
    del older["config"]["data"]["split_seed"]
    results.write(tmp_path, older)
    assert cli.main(arguments("fewrel.py", noisy, tmp_path)) == 0
    assert cli.main(arguments("fewrel.py", noisy | {"data.split_seed": 1}, tmp_path)) == 2


def test_runs_with_other_settings_are_not_merged(finished, tmp_path, capsys):
    other = results.read(finished)
    other["config"]["seed"] = 1
    results.write(tmp_path, other)
    words = ["merge", str(finished), str(tmp_path), "--output", str(tmp_path / "merged")]
    assert "config.seed=1" in error_of(capsys, words)


def test_a_finished_run_is_left_as_it_is(noisy, finished):
    before = (finished / "results.json").read_bytes()
    assert cli.main(arguments("fewrel.py", noisy, finished)) == 0
    assert (finished / "results.json").read_bytes() == before


def test_a_changed_config_is_refused_by_key(noisy, finished, capsys):
    words = arguments("fewrel.py", noisy | {"method.threshold": "0.3"}, finished)
    assert "config.method.threshold=0.2, but this one has 0.3" in error_of(capsys, words)


def test_changed_data_is_refused(fewrel, relations, tmp_path, capsys):
    data = shutil.copytree(relations, tmp_path / "data")
    changes = {"data.dir": data, "method.name": "frozen"}
    words = arguments("fewrel.py", fewrel | changes, tmp_path / "run")
    assert cli.main(words) == 0
    test = data / SPLIT / "test_0.txt"
    test.write_text(test.read_text().split("\n", 1)[1])
    assert "test_0.txt" in error_of(capsys, words)


def test_a_second_run_in_a_folder_is_refused(noisy, finished, capsys):
    with filelock.FileLock(finished / ".lock"):
        assert "Another run" in error_of(capsys, arguments("fewrel.py", noisy, finished))


def test_a_non_finite_loss_leaves_the_last_checkpoint_whole(fewrel, tmp_path, capsys):
    overrides = fewrel | {"method.name": "tests.own_code:Diverges"}
    message = error_of(capsys, arguments("fewrel.py", overrides, tmp_path))
    assert "The loss is non-finite (nan) at task 3, stage 1, epoch 1/1, step 1" in message
    assert len(results.read(tmp_path)["runs"][0]["accuracy"]["all_seen"]) == 2
    state = start(build("fewrel.py", overrides), tmp_path)[1]
    assert state.prototypes.valid.sum() == 4
    chex.assert_tree_all_finite(state)


def test_a_checkpoint_serves_only_the_run_that_made_it(noisy, finished, tmp_path, capsys):
    shutil.copytree(finished / "checkpoints", tmp_path / "checkpoints")
    message = error_of(capsys, arguments("fewrel.py", noisy | {"data.shots": 4}, tmp_path))
    assert "from a run with config.data.shots=5, but this one has 4" in message
    assert not (tmp_path / "results.json").exists()
    assert cli.main(arguments("fewrel.py", noisy, tmp_path)) == 0
    assert scores(tmp_path) == scores(finished)


@pytest.mark.parametrize("plan", ["cpu", "accelerator"])
@pytest.mark.slow
def test_results_are_never_ahead_of_their_checkpoint(fewrel, tmp_path, monkeypatch, capsys, plan):
    saved, write = [], checkpoint._write

    def tasks_in_results():
        return sum(len(run["test_rows_by_task"]) for run in results.read(tmp_path)["runs"])

    def slow_then_full(folder, arrays, beside):
        time.sleep(0.2)
        assert threading.current_thread() is not threading.main_thread()
        assert tasks_in_results() == max(saved, default=0)
        if len(beside.records) == 8:
            raise UserError("The disk is full.")
        write(folder, arrays, beside)
        saved.append(len(beside.records))

    monkeypatch.setenv("CL_JAX_PLAN", plan)
    monkeypatch.setattr(checkpoint, "_write", slow_then_full)
    words = arguments("fewrel.py", fewrel | {"method.name": "frozen"}, tmp_path)
    assert "The disk is full" in error_of(capsys, words)
    assert tasks_in_results() == saved[-1] < 8


@pytest.mark.slow
def test_runs_that_start_together_on_an_empty_cache(fewrel, tmp_path):
    environment = os.environ | {"CL_JAX_CACHE": str(tmp_path / "cache")}
    lines = [
        command("fewrel.py", fewrel | {"method.name": "frozen"}, tmp_path / name) for name in "abc"
    ]
    processes = [subprocess.Popen(line, env=environment) for line in lines]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert scores(tmp_path / "a") == scores(tmp_path / "b") == scores(tmp_path / "c")


def test_a_bucket_is_not_taken_for_a_local_folder(fewrel, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments("fewrel.py", fewrel, "gs://bucket/run"))
    assert "must be a local folder" in capsys.readouterr().err and not os.listdir()


def test_a_damaged_checkpoint_is_named(noisy, finished, tmp_path, capsys):
    shutil.copytree(finished / "checkpoints", tmp_path / "checkpoints")
    for path in tmp_path.glob("checkpoints/order_0/8/state/**/*"):
        if path.is_file():
            path.write_bytes(b"")
    assert "order_0/8 is damaged" in error_of(capsys, arguments("fewrel.py", noisy, tmp_path))


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "not valid JSON"), ("[]", "no format number"), (json.dumps({"format": 2}), "upgrade")],
)
def test_unreadable_results_are_refused(tmp_path, capsys, content, message):
    (tmp_path / "results.json").write_text(content)
    assert message in error_of(capsys, ["report", str(tmp_path)])
