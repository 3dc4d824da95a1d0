"""`cl-jax sweep`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cl_jax._util import process
from cl_jax.cli import common
from cl_jax.cli.run import parse_overrides, show_progress

if TYPE_CHECKING:
    from cl_jax.runs.sweep import Job


def add_commands(commands: common.Commands) -> None:
    parser = commands.add_parser(
        "sweep",
        allow_abbrev=False,
        help="run data sets x methods x shots x orders",
        description="Runs every combination that is not yet done, after estimating how long.",
        epilog="--config.KEY=VALUE overrides a key in every run.",
    )
    parser.add_argument("--config", required=True, nargs="+", help="one for each data set")
    parser.add_argument(
        "--methods",
        nargs="+",
        default=(),
        metavar="NAME[,KEY=VALUE...]",
        help="default: the config's",
    )
    parser.add_argument("--shots", nargs="+", type=int, default=(), help="default: the config's")
    add_options(parser, Path("runs/sweep"))
    parser.set_defaults(command=_sweep, overrides=[])


def add_options(parser: argparse.ArgumentParser, workdir: Path) -> None:
    """The arguments that `execute` and any plan need."""
    parser.add_argument("--orders", nargs="+", type=int, default=range(6), help="default: all six")
    parser.add_argument(
        "--workdir", type=common.local_path, default=workdir, help=f"default: {workdir}"
    )
    parser.add_argument("--dry-run", action="store_true", help="stop after the estimate")
    parser.add_argument("--keep-checkpoints", action="store_true", help="of finished runs too")


def _sweep(arguments: argparse.Namespace) -> None:
    overrides = parse_overrides(arguments.overrides)
    process.configure()
    from cl_jax.runs import sweep

    choices = arguments.config, arguments.methods, arguments.shots, arguments.orders
    execute(sweep.plan(arguments.workdir, *choices, overrides), arguments)


def execute(jobs: Sequence["Job"], arguments: argparse.Namespace) -> None:
    from cl_jax.runs import results, sweep
    from cl_jax.runs.report import comparison, formats

    waiting = [job for job in jobs if not job.progress()[1]]
    print(f"{len(jobs) - len(waiting)} of {len(jobs)} runs are done.", flush=True)
    if seconds := sweep.seconds(waiting):
        for job, estimate in zip(waiting, seconds, strict=True):
            print(f"{_duration(estimate):>10}  {job.folder}")
        print(f"About {_duration(sum(seconds))} in all on this machine.\n", flush=True)
    if arguments.dry_run:
        return
    for number, job in enumerate(waiting):
        print(f"{job.folder} (about {_duration(sum(seconds[number:]))} left in all)", flush=True)
        sweep.run(job, show_progress, arguments.keep_checkpoints)
    print(formats.render(comparison.load([job.folder / results.NAME for job in jobs])))


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds > 5400 else f"{max(seconds / 60, 1):.0f} min"
