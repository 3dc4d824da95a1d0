import dataclasses
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from cl_jax import cli, configs, methods
from cl_jax.learner.encoder import DEFAULT_ENCODERS
from cl_jax.runs import results
from cl_jax.runs.report import comparison
from tests.helpers import arguments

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
    """On a random encoder, so the answer is checked only for its form."""
    code = example("learner.md").partition("assert")[0]
    shutil.copytree(DOCS.parent / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(DEFAULT_ENCODERS, "text", str(encoder))
    exec(code, names := {})
    assert names["answer"].keys() == {"label", "score"}
    assert names["model"].learn("examples/tickets_week2.csv")["classes"] == 5
    assert names["model"].diff("examples/tickets_test.csv")["not_checked"] == []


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
    assert len(reported) == len(results.find([folder])) > 0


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
    page = "".join((DOCS / name).read_text("utf-8") for name in ("experiments.md", "methods.md"))
    assert not {key for key in keys if not re.search(rf"[`.]{key}`", page)}
