"""The commands that ask a saved model: predict, evaluate and diff."""

import argparse
import collections
import json
import sys
from typing import Any

from cl_jax.cli import common, extract, model_tables
from cl_jax.runtime.errors import UserError


def add_commands(commands: common.Commands) -> None:
    predict = common.model_command(commands, _predict, "print a JSON line for each row")
    evaluate = common.model_command(commands, _evaluate, "score a model on labelled rows")
    diff = common.model_command(commands, _diff, "compare two versions on labelled rows")
    for parser in (predict, evaluate, diff):
        common.add_file(parser)
        group = parser.add_mutually_exclusive_group()
        group.add_argument("--no-abstain", action="store_true", help="always name a class")
        group.add_argument("--threshold", type=float, help="abstain below this score")
    for parser in (predict, evaluate):
        parser.add_argument("--version", type=int, help="default: the current one")
    for parser in (evaluate, diff):
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        parser.add_argument("--html", metavar="REPORT", help="also write one page with plots")
    evaluate.add_argument("--raw", action="store_true", help="find the documents' entities too")
    extract.add_finding(evaluate)
    predict.add_argument("--top-k", type=int, metavar="K", help="also list the K best labels")
    predict.add_argument("--explain", action="store_true", help="also give the evidence")
    predict.add_argument(
        "--keep-going", action="store_true", help="give a bad row a reason, rather than stop"
    )
    common.add_output(predict, "the input's rows with their predictions")
    common.add_asking(predict, "its answers")
    diff.add_argument("--before", type=int, metavar="VERSION", help="default: the one before")
    diff.add_argument("--after", type=int, metavar="VERSION", help="default: the current one")
    diff.add_argument(
        "--max-drop", type=float, metavar="POINTS", help="exit with 1 if a class surely loses more"
    )


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    abstention = {"abstain": not arguments.no_abstain, "threshold": arguments.threshold}
    return common.read_options(arguments) | abstention


def _predict(arguments: argparse.Namespace) -> None:
    options = _options(arguments)
    options |= common.named(arguments, "top_k", "version", "explain", "output", "keep_going")
    options |= common.named(arguments, "ask", "ask_model", "teach")
    learner, by = common.learner(arguments), collections.Counter[str | None]()
    for answer in learner.stream(arguments.file, **options):
        by["failed" if "reason" in answer else answer.get("by")] += 1
        if not arguments.output:
            print(json.dumps(answer), flush=arguments.file == "-")
    if arguments.output:
        print(f"Rows written to {arguments.output}: {by.total():,}.")
    if arguments.ask:
        print(model_tables.asked(by, learner.info()["llms"]), file=sys.stderr)


def _evaluate(arguments: argparse.Namespace) -> None:
    options = _options(arguments) | common.named(arguments, "version", "html", "raw")
    options |= extract.finding(arguments)
    figures = common.learner(arguments).evaluate(arguments.file, **options)
    print(json.dumps(figures) if arguments.json else model_tables.evaluation(figures))


def _diff(arguments: argparse.Namespace) -> int:
    limit = arguments.max_drop
    if limit is not None and not limit >= 0:
        raise UserError(f"--max-drop must be at least 0, not {limit}.")
    options = _options(arguments) | common.named(arguments, "before", "after", "html")
    figures = common.learner(arguments).diff(arguments.file, **options)
    print(json.dumps(figures) if arguments.json else model_tables.difference(figures))
    if limit is None or (drop := figures["largest_sure_drop"]) <= limit:
        return 0
    changes = [*figures["classes"].items(), *figures.get("entity_types", {}).items()]
    worst = next(name for name, line in changes if line["change"] == -drop)
    print(f"failed: {worst!r} lost {drop:g} points, over the {limit:g} allowed.", file=sys.stderr)
    return 1
