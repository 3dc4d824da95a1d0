"""A user's own files as a benchmark."""

import collections

import pytest

from cl_jax import UserError, cli, configs
from cl_jax.runs import results
from cl_jax.runs.corpus import load_corpus
from tests.helpers import TOPICS, build, tasks, text_rows

ROWS = sorted(set(text_rows(TOPICS[:6], 10)))
WEEKS = dict(
    zip(TOPICS, ["week 10", "week 10", "week 2", "week 2", "week 9", "week 9"], strict=False)
)


@pytest.fixture
def load(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("train.csv", ROWS)
    write("test.csv", text_rows(TOPICS[:6], 3, seed=1))

    def load(**data):
        own = {f"data.{key}": str(value) for key, value in ({"train": "train.csv"} | data).items()}
        return load_corpus(configs.load("files.py", own | {"encoder.name": str(encoder)})).benchmark

    return load


def write(name, rows):
    with open(name, "w") as file:
        file.writelines(["text,label,week\n", *(f"{t},{c},{WEEKS.get(c, t)}\n" for t, c in rows)])


def texts(examples):
    return [example.text for example in examples]


def test_shots_come_from_the_rows_that_are_not_held_out(load):
    whole, few = load(classes_per_task=4), load(classes_per_task=4, shots=3)
    assert (len(whole.train), len(whole.test)) == (48, 12)
    assert set(collections.Counter(example.label for example in few.train).values()) == {3}
    assert few.test == whole.test and not set(texts(whole.train)) & set(texts(whole.test))
    assert [len(task) for task in few.tasks_in_order(0)] == [4, 2]
    assert texts(load(classes_per_task=4, shots=3, split_seed=1).train) != texts(few.train)


def test_another_seed_draws_other_shots_for_the_same_test(load, encoder, tmp_path):
    data = {"data.train": "train.csv", "data.classes_per_task": "4", "data.shots": "3"}
    settings = configs.load("files.py", data | {"encoder.name": str(encoder), "seed": "1"})
    first, second = load(classes_per_task=4, shots=3), load_corpus(settings).benchmark
    assert set(texts(first.train)) != set(texts(second.train))
    assert (first.test, first.source) == (second.test, second.source)

    released = settings.model_dump(mode="json")
    del released["data"]["shots_seed"]
    assert results.completed({"config": released, "runs": []})["config"]["data"]["shots_seed"] == 0


def test_the_order_of_a_files_rows_changes_nothing(load):
    write("sorted.csv", ROWS[::-1])
    first, second = (
        load(train=name, classes_per_task=1, shots=2) for name in ("train.csv", "sorted.csv")
    )
    assert (texts(first.train), first.orders) == (texts(second.train), second.orders)
    assert first.source == second.source and len(set(map(tuple, first.orders))) == 6


def test_tasks_from_a_column_or_a_list(load):
    assert load(task_column="week", test="test.csv").tasks_in_order(0) == [[2, 3], [4, 5], [0, 1]]
    assert load(tasks=[TOPICS[5:6], TOPICS[:5]]).tasks_in_order(0) == [[5], [0, 1, 2, 3, 4]]


def test_holdout_replaces_the_test_file(load):
    assert len(load(classes_per_task=2, test="test.csv").test) == 18
    assert len(load(classes_per_task=2, test="test.csv", holdout=0.5).test) == 30


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, "exactly one of"),
        ({"classes_per_task": 2, "task_column": "week"}, "exactly one of"),
        ({"tasks": [TOPICS[:5]]}, "must list the class 'topicf' once"),
        ({"tasks": [TOPICS[:7]]}, "'topicg', which is no class"),
        ({"classes_per_task": 2, "test": "other.csv"}, "other.csv, line 2: the class 'topicp'"),
        ({"classes_per_task": 2, "train": "other.csv"}, "too few rows"),
        ({"classes_per_task": 2, "protocol": "base100"}, "data.protocol means nothing to files"),
        ({"name": "demo", "shots": 5}, "data.train means nothing to demo"),
    ],
)
def test_refusals(load, data, message):
    write("other.csv", [("worda", "topicp")])
    with pytest.raises(UserError, match=message):
        load(**data)


def test_the_demo_refuses_a_folder_but_an_old_result_with_one_opens(tmp_path):
    with pytest.raises(UserError, match=r"data\.dir means nothing to demo"):
        configs.load("demo.py", {"data.dir": "mine"})
    config = {"data": {"name": "demo", "dir": "mine"}, "method": {"name": "conpl"}}
    results.write(tmp_path, {"format": 1, "config": config, "data": {}, "encoder": {}, "runs": []})
    stored = results.read(tmp_path)["config"]
    assert stored["method"]["as_released"] is False


def test_a_class_may_span_tasks_and_have_a_description(encoder, tmp_path):
    rows = [
        (text, label, week) for week in (1, 2) for text, label in text_rows(TOPICS[:2], 5, week)
    ]
    lines = [",".join(map(str, row)) for row in [("text", "label", "week"), *rows]]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    (tmp_path / "names.csv").write_text("label,description\ntopica,worda wordb wordc\n")
    own = {"data.train": str(tmp_path / "a.csv"), "data.task_column": "week"}
    own |= {"data.descriptions": str(tmp_path / "names.csv"), "encoder.name": str(encoder)}
    built = build("files.py", own | {"method.name": "analytic", "encoder.max_length": "32"})
    first, second = (built.stream(0).task(index) for index in range(2))
    assert set(first.rows.labels) == set(second.rows.labels) == {0, 1}
    assert first.names.lengths[0] >= first.names.lengths[1] + 3
    *_, (_, records) = tasks(built)
    assert records[-1]["accuracy"]["all_seen"] == 100


@pytest.mark.slow
def test_a_sweep_and_its_report(load, encoder, capsys):
    own = ["data.train=train.csv", "data.classes_per_task=3", f"encoder.name={encoder}"]
    words = [
        "sweep",
        "--config",
        "files.py",
        "--methods",
        "analytic",
        "frozen",
        "--orders",
        "0",
        "1",
    ]
    flags = [f"--config.{flag}" for flag in (*own, "encoder.max_length=16")]
    assert cli.main([*words, "--shots", "10", "2", *flags]) == 0
    capsys.readouterr()
    assert cli.main(["report", "runs", "--html", "report.html"]) == 0
    report = capsys.readouterr().out
    assert 0 < report.index("train.csv, 2-shot") < report.index("train.csv, 10-shot")
    assert report.count("paired differences by all_seen") == 2
