import re
from pathlib import Path

import pytest

from cl_jax import cli
from cl_jax.runs import estimate, results, sweep
from cl_jax.runtime.errors import UserError
from tests.helpers import build


@pytest.fixture
def run(fewrel, tmp_path, capsys):
    def run(*words, status=0):
        flags = [f"--config.{key}={value}" for key, value in fewrel.items()]
        command = ["sweep", "--config", "fewrel.py", "--workdir", str(tmp_path), *flags, *words]
        assert cli.main(command) == status
        return "".join(capsys.readouterr())

    return run


def test_the_plan_covers_every_combination_an_order_at_a_time():
    methods = ["frozen", "agckd,epochs=(1,3,3),correction=False,encoder.max_length=64"]
    jobs = sweep.plan(Path("w"), ["fewrel.py", "tacred.py"], methods, [5, 10])
    assert [job.settings.orders[0] for job in jobs] == sorted([*range(6)] * 8)
    assert jobs[-2].folder == Path("w/tacred_10shot/frozen/order_5")
    last = jobs[-1].settings
    assert (last.method["epochs"], last.method["correction"]) == ((1, 3, 3), False)
    assert (last.data.name, last.data.shots, last.encoder.max_length) == ("tacred", 10, 64)


def test_two_configs_of_one_name_are_refused(tmp_path):
    (tmp_path / "fewrel.py").write_text("from cl_jax.configs.tacred import get_config\n")
    with pytest.raises(UserError, match="would share"):
        sweep.plan(tmp_path, ["fewrel.py", str(tmp_path / "fewrel.py")])


def test_a_sweep_estimates_runs_and_then_skips_what_is_done(run, tmp_path):
    words = "--methods", "frozen", "analytic", "--orders", "0"
    assert re.search(r"About \d+ min in all", run(*words, "--dry-run"))
    assert not list(tmp_path.iterdir())
    run(*words)
    first = tmp_path / "fewrel_5shot/frozen/order_0/results.json"
    written = first.stat().st_mtime_ns
    output = run(*words, "1")
    assert "2 of 4 runs are done" in output and "±" in output
    assert first.stat().st_mtime_ns == written
    complete = [results.read(path)["runs"][0]["complete"] for path in results.find([tmp_path])]
    assert complete == [True] * 4
    assert results.read(first)["runs"][0]["offsets"]["rod"] == [None, *[0] * 7]  # It is frozen.
    assert not list(tmp_path.rglob("checkpoints"))
    assert "config.seed=0" in run(*words, "--config.seed=1", status=2)


def test_missing_data_stops_a_sweep_before_its_first_run(run, tmp_path):
    assert "CFRLdata_10_100_10_10" in run("--methods", "frozen", "--shots", "5", "10", status=2)
    assert not list(tmp_path.iterdir())


def test_the_rehearsal_counts_each_row_once_until_the_weights_change(fewrel):
    def rows(method):  # Every row has 12 tokens, a task 10 of them to train on, and 8 to test.
        built = build("fewrel.py", fewrel | {"method.name": method, "method.epochs": "1"})
        return [tokens / 12 for tokens in estimate.tokens_by_task(built, 0)[:2]]

    assert rows("frozen") == [10 + 8, 10 + 8]
    assert rows("finetune") == [10 + 45 + 10 + 8, 10 + 45 + 10 + 16]


def test_the_rehearsal_gives_a_hook_its_optimizers_state(fewrel):
    plain, watchful = (
        estimate.tokens_by_task(build("fewrel.py", fewrel | {"method.name": name}), 0)
        for name in ("agckd", "tests.own_code:Watchful")
    )
    assert watchful == plain
