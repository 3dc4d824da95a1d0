"""The commands that take a model into production: export and serve."""

import argparse

from cl_jax.cli import common, extract


def add_commands(commands: common.Commands) -> None:
    export = common.model_command(commands, _export, "write a folder that predicts without JAX")
    export.add_argument("folder", metavar="DIR", help="a new folder, or an earlier export")
    export.add_argument("--int8", action="store_true", help="smaller and faster, and less exact")
    export.add_argument("--version", type=int, help="default: the current one")

    serve = common.model_command(commands, _serve, "answer over HTTP, from a model or an export")
    serve.add_argument("--port", type=int, default=8000, help="default: 8000")
    serve.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, this machine only")
    group = serve.add_mutually_exclusive_group()
    group.add_argument("--token", help="what clients must send; safer in CL_JAX_TOKEN")
    group.add_argument("--no-token", action="store_true", help="let anyone who reaches --host ask")
    extract.add_finding(serve)


def _export(arguments: argparse.Namespace) -> None:
    export = common.learner(arguments).export
    done = export(arguments.folder, int8=arguments.int8, version=arguments.version)
    print(
        f"Exported version {done['version']} to {arguments.folder} ({done['bytes'] / 1e6:.0f} MB). "
        f"Agreement with the model on {done['rows']} made-up rows: {done['agreement']:g}% of best "
        f"labels, and scores within {done['score_difference']:g}."
    )


def _serve(arguments: argparse.Namespace) -> None:
    access = {name: getattr(arguments, name) for name in ("port", "host", "token", "no_token")}
    common.learner(arguments).serve(**access, **extract.finding(arguments))
