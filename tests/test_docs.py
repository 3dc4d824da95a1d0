import collections
import csv
import dataclasses
import importlib
import itertools
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cl_jax import Learner, UserError, cli, configs, methods
from cl_jax.learner.loading import presets
from cl_jax.learner.loading.presets import DEFAULT_ENCODERS
from cl_jax.models import architectures
from cl_jax.runs import results
from cl_jax.runs.report import comparison
from tests.helpers import TOPICS, arguments, quick_first, text_rows, write_encoder

MODULES = ["cl_jax"]
MODULES += [
    f"cl_jax.{name}" for name in ("method", "models.ibca", "sklearn", "steps", "transforms")
]
DOCS = Path(__file__).parents[1] / "docs"


def example(page):
    return "".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", ["transforms.md", "ibca.md"])
def test_the_example_runs_and_its_assertions_hold(page):
    code = example(page)
    assert "assert " in code
    exec(code, {"__name__": __name__})


def test_the_learner_example_runs_on_the_shipped_files(encoder, tmp_path, monkeypatch):
    """On a random encoder that knows a few of their words, which is enough for its assertion."""
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    vocabulary = (folder / "vocab.txt").read_text()
    for old, new in zip(TOPICS, ("refund", "my", "i", "is", "the", "back"), strict=False):
        vocabulary = vocabulary.replace(old, new)
    (folder / "vocab.txt").write_text(vocabulary)
    shutil.copytree(DOCS.parent / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(DEFAULT_ENCODERS, "text", str(folder))
    code = example("learner.md")
    assert "assert " in code
    exec(code, names := {})
    assert names["model"].learn("examples/tickets_week2.csv")["classes"] == 5
    assert names["model"].diff("examples/tickets_test.csv")["not_checked"] == []


@pytest.mark.parametrize("method", quick_first("analytic", "agckd"))
def test_the_new_architecture_learns(encoder, tmp_path, monkeypatch, method):
    exec(example("architecture.md"), names := {"__name__": __name__})
    monkeypatch.setitem(architectures.PACKAGED, "tiny", names["Tiny"])
    shapes = dict.fromkeys(("query", "key", "value"), (32, 32))
    shapes |= {"ffn_in": (64, 32), "ffn_out": (32, 64), "norm": (32,)}
    rng = np.random.default_rng(0)
    tensors = {"words.weight": rng.normal(size=(48, 32))}
    for layer, (name, shape) in itertools.product(range(2), shapes.items()):
        tensors[f"{layer}.{name}.weight"] = rng.normal(name == "norm", 0.1, shape)
        tensors[f"{layer}.{name}.bias"] = np.zeros(shape[0])
    save_file(tensors, tmp_path / "model.safetensors")
    config = {"model_type": "tiny", "width": 32, "layers": 2, "words": 48}
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.copy(encoder / "vocab.txt", tmp_path)
    model = Learner(tmp_path / "taught", encoder=tmp_path, method=method)
    for topics in (TOPICS[:2], TOPICS[2:4]):
        model.learn(text_rows(topics))
    assert model.evaluate(text_rows(TOPICS[:4], seed=1), abstain=False)["accuracy"] >= 90
    (tmp_path / "config.json").write_text(json.dumps(config | {"words": 50}))
    with pytest.raises(UserError, match=r"do not fit its config.*words.*\(48, 32\)"):
        Learner(tmp_path / "other", encoder=tmp_path).learn(text_rows(TOPICS[:2]))


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A folder with the sample files, in which the default encoders are tiny ones.

    The one for texts knows their words, and takes those of one class for alike.
    """
    examples = shutil.copytree(DOCS.parent / "examples", tmp_path / "examples")
    labels_of = collections.defaultdict(set)
    for path in ("tickets_week1.csv", "tickets_week2.csv", "tickets_test.csv", "checked.csv"):
        for text, label in csv.reader((examples / path).read_text().splitlines()):
            for word in re.findall(r"\w+", text.lower()):
                labels_of[word].add(label)
    (tmp_path / "encoder").mkdir()
    folder = write_encoder(tmp_path / "encoder", sorted(labels_of), layers=3)
    weights = load_file(folder / "model.safetensors")
    (embeddings,) = (array for name, array in weights.items() if "word_embeddings" in name)
    vocabulary = (folder / "vocab.txt").read_text().splitlines()
    for word, labels in labels_of.items():
        seeds = (zlib.crc32(label.encode()) for label in labels)
        directions = [np.random.default_rng(seed).normal(size=32) for seed in seeds]
        embeddings[vocabulary.index(word)] += np.mean(directions, axis=0) * embeddings.std()
    save_file(weights, folder / "model.safetensors")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(DEFAULT_ENCODERS, "text", str(folder))
    monkeypatch.setattr(presets, "ENCODER_OF_DOCUMENTS", str(folder))


def commands(page):
    """Each line's arguments, without a comment."""
    lines = re.findall(r"^cl-jax (.*)", (DOCS / page).read_text("utf-8"), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def fill_in_the_right_labels(path):
    files = ("examples/tickets_week1.csv", "examples/tickets_test.csv")
    right = dict(row for name in files for row in csv.reader(Path(name).read_text().splitlines()))
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"label": right[row["text"]]} for row in rows)


def test_the_weekly_routine_runs(clone):
    for words in commands("weekly.md"):
        if words[0] == "audit":  # Give it a wrong label to find.
            rows = Learner("tickets").rows()
            Learner("tickets").relabel([(rows[0]["text"], rows[-1]["label"])])
        if words[-1] in ("to_label.csv", "doubtful.csv") and "--output" not in words:
            fill_in_the_right_labels(Path(words[-1]))
        assert cli.main(words) == 0, words
    assert Learner("tickets").info()["rows"] == 20 and Path("answered.xlsx").exists()


def test_a_list_of_categories_becomes_a_calibrated_model(clone):
    for words in commands("new-model.md"):
        assert cli.main(words) == 0, words
    assert Learner("helpdesk").info()["promise"]["precision"] == 80
    assert Path("report.html").exists()


def test_the_readmes_commands_run(clone):
    """The slow test below also has those that need a shell or a port."""
    listed = [words for words in commands("../README.md") if words[0] != "serve"]
    assert [cli.main(words) for words in listed] == [0] * 6


@pytest.mark.slow
def test_the_readmes_commands_print_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    shutil.copytree(DOCS.parent / "examples", tmp_path / "examples")
    readme = (DOCS.parent / "README.md").read_text("utf-8")
    lines = re.findall(r"^(?:cl-jax|echo|curl) .*", readme, re.MULTILINE)
    script = "\n".join(["set -e", "trap 'kill %1' EXIT", *lines])
    script = script.replace("curl ", "curl --retry 7 --retry-connrefused --noproxy localhost ")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    printed = subprocess.check_output(
        ["bash", "-c", script], cwd=tmp_path, env=os.environ | {"PATH": path}, timeout=600
    )
    scores = [float(score) for score in re.findall(rb'"score": ?([\d.]+)', printed)]
    shown = [float(score) for score in re.findall(r"(0\.\d{4})(?:}| \|)", readme)]
    assert scores == pytest.approx(shown, abs=1e-3)


def test_the_reference_has_every_public_name():
    page = (DOCS / "api.md").read_text("utf-8")
    names = [name for module in MODULES for name in importlib.import_module(module).__all__]
    names += [name for name in vars(Learner) if not name.startswith("_")]
    assert not [name for name in names if not re.search(rf"[`.]{name}[`(]", page)]


def test_the_outside_method_learns_and_is_reported(fewrel, tmp_path, monkeypatch, capsys):
    code = example("methods.md")
    assert code.count("\n") < 50
    (tmp_path / "ewc.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    changes = {"method.name": "ewc:EWC", "method.strength": 20}
    assert cli.main(arguments("fewrel.py", fewrel | changes, "run")) == 0
    assert "strength=20" in capsys.readouterr().out
    (run,) = results.read(Path("run"))["runs"]
    assert run["accuracy"]["all_seen"][-1] > 100 / 16 and run["offsets"]["aod"][-1] > 0


def test_every_published_result_opens():
    folder = DOCS.parent / "experiments/results"
    reported = [run for own in comparison.load([folder]) for s in own.series for run in s.runs]
    assert len(reported) == sum(len(results.read(p)["runs"]) for p in results.find([folder])) > 0


def test_the_tables_are_those_of_the_committed_results():
    script = runpy.run_path(str(DOCS.parent / "experiments/results_page.py"))
    for page in script["PAGES"]:
        text = page.read_text("utf-8")
        assert "<!-- end -->" in text
        assert script["filled"](page) == text, "Run experiments/results_page.py."


def test_every_config_key_is_documented():
    keys = {field.name for m in methods.PACKAGED.values() for field in dataclasses.fields(m)}
    for key, value in configs.load("newsgroups.py").model_dump().items():
        keys |= value.keys() if isinstance(value, dict) else {key}
    page = "".join(
        (DOCS / name).read_text("utf-8") for name in ("experiments.md", "methods.md", "data.md")
    )
    assert not {key for key in keys if not re.search(rf"[`.]{key}`", page)}
