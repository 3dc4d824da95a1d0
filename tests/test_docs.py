import dataclasses
import re
import shutil
from pathlib import Path

import pytest

from cl_jax import cli, configs, methods
from cl_jax.learner import encoding

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["transforms.md", "ibca.md"])
def test_the_example_runs_and_its_assertions_hold(page):
    (code,) = re.findall(
        r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL
    )
    assert "assert " in code
    exec(code, {"__name__": __name__})


def test_the_learner_example_runs_on_the_shipped_files(encoder, tmp_path, monkeypatch):
    """On a random encoder, so the answer is checked only for its form."""
    (code,) = re.findall(r"```python\n(.*?)assert", (DOCS / "learner.md").read_text(), re.DOTALL)
    shutil.copytree(DOCS.parent / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(encoding.DEFAULT_ENCODERS, "text", str(encoder))
    exec(code, names := {})
    assert names["answer"].keys() == {"label", "score"}
    assert names["model"].learn("examples/tickets_week2.csv")["classes"] == 5
    assert names["model"].diff("examples/tickets_test.csv")["not_checked"] == []


def test_every_published_result_opens(capsys):
    paths = sorted((DOCS.parent / "experiments/results").rglob("results.json"))
    assert cli.main(["report", *map(str, paths)]) == 0
    assert capsys.readouterr().out.count("all_seen") == len(paths) > 0


def test_every_config_key_is_documented():
    keys = {field.name for m in methods.PACKAGED.values() for field in dataclasses.fields(m)}
    for key, value in configs.load("newsgroups.py").model_dump().items():
        keys |= value.keys() if isinstance(value, dict) else {key}
    page = (DOCS / "experiments.md").read_text(encoding="utf-8")
    assert not {key for key in keys if not re.search(rf"[`.]{key}`", page)}
