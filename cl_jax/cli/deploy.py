"""The commands that take a model into production: export and serve."""

import argparse

from cl_jax.cli import common, extract
from cl_jax.runtime.server.arguments import add_server_arguments


def add_commands(commands: common.Commands) -> None:
    export = common.model_command(commands, _export, "write a folder that predicts without JAX")
    export.add_argument("folder", metavar="DIR", help="a new folder, or an earlier export")
    export.add_argument("--int8", action="store_true", help="smaller and faster, and less exact")
    export.add_argument("--check", metavar="FILE", help="measure the agreement on these rows")
    common.add_reading(export)
    export.add_argument("--version", type=int, help="default: the current one")

    serve = common.model_command(commands, _serve, "answer over HTTP, from a model or an export")
    add_server_arguments(serve)
    serve.add_argument("--label-studio", action="store_true", help="also be its ML backend")
    common.add_asking(serve, "its answers, and from Label Studio's annotations")
    extract.add_finding(serve)


def _export(arguments: argparse.Namespace) -> None:
    options = common.read_options(arguments) | common.named(arguments, "int8", "version", "check")
    done = common.learner(arguments).export(arguments.folder, **options)
    print(
        f"Exported version {done['version']} to {arguments.folder} ({done['bytes'] / 1e6:.0f} MB). "
        f"Agreement with the model on {done['rows']:,} {done['checked_on']}: "
        f"{done['agreement']:g}% of answers, and scores within {done['score_difference']:g}."
    )


def _serve(arguments: argparse.Namespace) -> None:
    options = common.named(arguments, "port", "host", "token", "no_token", "threads")
    options |= common.named(arguments, "label_studio", "teach", "ask", "ask_model")
    options |= extract.finding(arguments)
    common.learner(arguments).serve(allow_hosts=arguments.allow_host, **options)
