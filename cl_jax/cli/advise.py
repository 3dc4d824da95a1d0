"""The commands that say what to mend and what to label: audit and suggest."""

import argparse
import json
from collections.abc import Sequence

from cl_jax.cli import common


def add_commands(commands: common.Commands) -> None:
    audit = common.model_command(commands, _audit, "list taught rows that may be mislabelled")
    common.add_file(audit, "the taught rows; not needed after `learn --keep-rows`", optional=True)
    suggest = common.model_command(commands, _suggest, "choose rows that are worth labelling next")
    common.add_file(suggest, "unlabelled rows")
    suggest.add_argument("--count", type=int, default=50, metavar="N", help="default: 50")
    for parser in (audit, suggest):
        common.add_output(parser, "the rows, to fill in or correct")


def _audit(arguments: argparse.Namespace) -> None:
    audit, options = common.learner(arguments).audit, common.read_options(arguments)
    rows = audit(arguments.file, output=arguments.output, **options)
    _show(arguments, rows, "Correct its `label` column, and give it to `cl-jax relabel`.")


def _suggest(arguments: argparse.Namespace) -> None:
    suggest, options = common.learner(arguments).suggest, common.read_options(arguments)
    rows = suggest(arguments.file, count=arguments.count, output=arguments.output, **options)
    _show(arguments, rows, "Fill in its `label` column, and give it to `cl-jax learn`.")


def _show(arguments: argparse.Namespace, rows: Sequence[object], then: str) -> None:
    if arguments.output:
        print(f"Rows written to {arguments.output}: {len(rows):,}. {then}")
        return
    for row in rows:
        print(json.dumps(row))
