"""Every run behind the AGCKD paper's tables and figures, as one resumable sweep.

    python experiments/agckd_paper.py --orders 0
    cl-jax report runs/agckd_paper --html report.html

TACRED must lie under CL_JAX_DATA, or be left out with `--data fewrel`.
"""

import argparse
import functools
import sys
from pathlib import Path

from cl_jax._util import process
from cl_jax.cli.run import parse_overrides
from cl_jax.cli.sweep import add_options, execute
from cl_jax.runtime.errors import UserError

BASELINES = ["frozen", "finetune", "cumulative", "conpl"]
ABLATIONS = ["agckd,correction=False", "agckd,decomposition=False", "agckd,placement=gradient"]
OTHER_SHOTS = {"fewrel": [2, 10], "tacred": [10]}
FEWER_ROWS = {"eval.per_class": "5", "eval.final_per_class": "25"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", nargs="+", choices=OTHER_SHOTS, default=list(OTHER_SHOTS))
    add_options(parser, Path("runs/agckd_paper"))
    arguments, rest = parser.parse_known_args()
    overrides, workdir = parse_overrides(rest), arguments.workdir
    process.configure()
    from cl_jax.runs import sweep

    plan = functools.partial(sweep.plan, orders=arguments.orders)
    jobs = plan(workdir / "all_rows", arguments.data, ["agckd"], overrides=overrides)
    sampled = functools.partial(plan, workdir / "25_rows", overrides=FEWER_ROWS | overrides)
    if "fewrel" in arguments.data:
        jobs += sampled(["fewrel"], ["agckd", *ABLATIONS, *BASELINES])
    for name in arguments.data:
        jobs += sampled([name], ["agckd"], OTHER_SHOTS[name])
    execute(sorted(jobs, key=lambda job: job.settings.orders), arguments)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
