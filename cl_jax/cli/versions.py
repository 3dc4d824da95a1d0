"""The commands on a saved model that read no text: info, rows, rollback and prune."""

import argparse
import json

from cl_jax.cli import common, model_tables


def add_commands(commands: common.Commands) -> None:
    info = common.model_command(commands, _info, "list a model's classes and versions", False)
    info.add_argument("--json", action="store_true", help="print one JSON object")

    rows = common.model_command(commands, _rows, "print a JSON line for each kept row", False)
    rows.add_argument("--label", help="only this class's")
    common.add_output(rows, "the rows")
    for parser in (info, rows):
        parser.add_argument("--version", type=int, help="default: the current one")

    rollback = common.model_command(commands, _rollback, "go back to an earlier version", False)
    rollback.add_argument("version", nargs="?", type=int, help="default: the one before")

    prune = common.model_command(commands, _prune, "delete old versions", False)
    prune.add_argument("--keep", type=int, required=True, help="how many, with the current one")


def _info(arguments: argparse.Namespace) -> None:
    info = common.learner(arguments).info(arguments.version)
    print(json.dumps(info, indent=1) if arguments.json else model_tables.info(info))


def _rows(arguments: argparse.Namespace) -> None:
    rows = common.learner(arguments).rows(**common.named(arguments, "label", "version", "output"))
    if arguments.output:
        print(f"Rows written to {arguments.output}: {len(rows):,}.")
        return
    for row in rows:
        print(json.dumps(row))


def _rollback(arguments: argparse.Namespace) -> None:
    outcome = common.learner(arguments).rollback(arguments.version)
    print(model_tables.outcome(arguments.model, outcome))


def _prune(arguments: argparse.Namespace) -> None:
    deleted = common.learner(arguments).prune(arguments.keep)
    print(f"Deleted versions: {', '.join(map(str, deleted)) or 'none'}")
