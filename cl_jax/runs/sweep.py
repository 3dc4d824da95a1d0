"""Many runs, each of one order and in a folder of its own."""

import dataclasses
import itertools
import re
import shutil
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from cl_jax import configs
from cl_jax.runs import estimate, experiment, results, runner
from cl_jax.runtime.errors import UserError


@dataclasses.dataclass(frozen=True)
class Job:
    settings: configs.Settings
    folder: Path

    def progress(self) -> tuple[int, bool]:
        """How many tasks its folder has learnt, and whether those are all."""
        if (stored := runner.resumable(self.settings, self.folder)) and stored["runs"]:
            return len(stored["runs"][0]["test_rows_by_task"]), stored["runs"][0]["complete"]
        return 0, False


def plan(
    workdir: Path,
    config_names: Sequence[str],
    methods: Sequence[str] = (),
    shots: Sequence[int] = (),
    orders: Sequence[int] = range(6),
    overrides: Mapping[str, str] | None = None,
) -> list[Job]:
    """Every combination, a whole order at a time, so that a stopped sweep is still a fair one.

    Args:
      methods: each a name and any settings, as in `agckd,correction=False`. Like `shots`, it is
        the config's own if empty.
    """
    if "orders" in (overrides := dict(overrides or {})):
        raise UserError("A sweep takes its orders from --orders.")
    jobs: dict[Path, Job] = {}
    counts = [{"data.shots": str(count)} for count in shots] or [{}]
    for order, name, count, method in itertools.product(
        orders, config_names, counts, methods or [""]
    ):
        of_job = {"orders": str(order)} | count | _method_overrides(method)
        settings = configs.load(name, overrides | of_job)
        data = settings.data
        parts = [configs.stem(name), *["base100"] * (data.protocol == "base100")]
        parts += [f"{data.shots}shot"] if data.shots else []
        spelt = re.sub(r"[^\w.,=-]+", "_", method or settings.method["name"])
        job = Job(settings, workdir / "_".join(parts) / spelt / f"order_{order}")
        if jobs.setdefault(job.folder, job) != job:
            raise UserError(f"Two different runs would share {job.folder}. Rename a config.")
    return list(jobs.values())


def _method_overrides(method: str) -> dict[str, str]:
    name, *pairs = re.split(r",(?=[\w.]+=)", method)
    overrides = {"method.name": name} if name else {}
    for key, _, value in (pair.partition("=") for pair in pairs):
        overrides[key if "." in key else f"method.{key}"] = value
    return overrides


def seconds(jobs: Sequence[Job]) -> list[float]:
    """About how long each job has left. It loads every job's data, so faults show at once."""
    speeds: dict[Hashable, float] = {}
    tokens: dict[str, list[float]] = {}
    left = []
    for job in jobs:
        planned = job.settings
        machine = planned.encoder.name, planned.model, planned.dtype
        if (work := planned.model_dump_json(exclude={"orders"})) not in tokens:
            built = experiment.build(planned)
            tokens[work] = estimate.tokens_by_task(built, planned.orders[0])
            speeds[machine] = speeds.get(machine) or estimate.tokens_per_second(built)
        left.append(sum(tokens[work][job.progress()[0] :]) / speeds[machine])
    return left


def run(job: Job, on_task: Callable[[results.Run], None], keep_checkpoints: bool) -> None:
    runner.run(job.settings, job.folder, on_task=on_task)
    if not keep_checkpoints:
        shutil.rmtree(runner.checkpoints(job.folder, job.settings.orders[0]).parent)
