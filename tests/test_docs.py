import dataclasses
import re
from pathlib import Path

import pytest

from cl_jax import cli, configs, methods

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["transforms.md", "ibca.md"])
def test_the_example_runs_and_its_assertions_hold(page):
    (code,) = re.findall(
        r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL
    )
    assert "assert " in code
    exec(code, {"__name__": __name__})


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
