import dataclasses
import importlib
import itertools
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from cl_jax import Learner, UserError, cli, configs, methods
from cl_jax.learner.loading.presets import DEFAULT_ENCODERS
from cl_jax.models import architectures
from cl_jax.runs import results
from cl_jax.runs.report import comparison
from tests.helpers import TOPICS, arguments, text_rows
from tests.test_released import MODULES

DOCS = Path(__file__).parents[1] / "docs"


def example(page):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    return code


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


@pytest.mark.parametrize("method", ["analytic", "agckd"])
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


def test_the_weekly_routine_runs(encoder, tmp_path, monkeypatch):
    shutil.copytree(DOCS.parent / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(DEFAULT_ENCODERS, "text", str(encoder))
    lines = re.findall(r"^cl-jax (.*)", (DOCS / "weekly.md").read_text("utf-8"), re.MULTILINE)
    for line in lines:
        if line == "learn tickets to_label.csv":  # As a person would, take the suggestions.
            table = Path("to_label.csv")
            table.write_bytes(re.sub(rb",,(\w+),", rb",\1,\1,", table.read_bytes()))
        assert cli.main(line.split()) == 0 or "--max-drop" in line
    assert Learner("tickets").info()["rows"] == 20 and Path("answered.xlsx").exists()


def test_the_reference_has_every_public_name():
    page = (DOCS / "api.md").read_text("utf-8")
    names = [name for module in MODULES for name in importlib.import_module(module).__all__]
    names += [name for name in vars(Learner) if not name.startswith("_")]
    assert not [name for name in names if not re.search(rf"[`.]{name}[`(]", page)]


def test_the_outside_method_learns_and_is_reported(fewrel, tmp_path, monkeypatch, capsys):
    code = example("methods.md")
    assert code.count("\n") < 50
    (tmp_path / "sharp.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    changes = {"method.name": "sharp:Sharp", "method.scale": 20}
    assert cli.main(arguments("fewrel.py", fewrel | changes, "run")) == 0
    assert "scale=20" in capsys.readouterr().out
    (run,) = results.read(Path("run"))["runs"]
    assert run["accuracy"]["all_seen"][-1] > 2 * 100 / 16 and run["offsets"]["aod"][-1] > 0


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
