"""The command that turns documents into triples."""

import argparse
import json
from typing import Any

from cl_jax.cli import common


def add_commands(commands: common.Commands) -> None:
    parser = common.model_command(
        commands, _extract, "print each document's triples as a JSON line"
    )
    common.add_file(
        parser, "a .txt file, a folder of them, or a table or JSON with a document a row"
    )
    parser.add_argument("--threshold", type=float, help="leave out triples below this score")
    parser.add_argument("--version", type=int, help="default: the current one")
    parser.add_argument(
        "--no-verify", dest="verify", action="store_false", help="skip the verifier"
    )
    parser.add_argument("--explain", action="store_true", help="also list what is turned down")
    common.add_output(
        parser, "the triples, one a row; a .graphml, a .ttl or a folder gets their graph"
    )
    add_finding(parser)


def add_finding(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("finding entities in documents that list none")
    group.add_argument("--tagger", help="a hub name or a folder, in place of what was taught")
    group.add_argument("--names", metavar="FILE", help="a list of names, beside what was taught")
    group.add_argument("--only-names", action="store_true", help="find nothing but those names")
    group.add_argument("--ignore-case", action="store_true", help="the names match in any case")
    group.add_argument(
        "--type", action="append", default=[], metavar="FOUND=TAUGHT", help="maps an entity type"
    )


def finding(arguments: argparse.Namespace) -> dict[str, Any]:
    types = common.pairs(arguments.type, "--type takes FOUND=TAUGHT")
    return common.named(arguments, "tagger", "names", "ignore_case", "only_names") | {
        "types": types
    }


def _extract(arguments: argparse.Namespace) -> None:
    options = common.read_options(arguments) | finding(arguments)
    options |= common.named(arguments, "threshold", "version", "output", "verify", "explain")
    found = common.learner(arguments).stream_triples(arguments.file, **options)
    if arguments.output:
        count = sum(len(document["triples"]) for document in found)
        print(f"Triples written to {arguments.output}: {count:,}.")
        return
    for document in found:
        print(json.dumps(document), flush=arguments.file == "-")
