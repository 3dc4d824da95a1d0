"""The arguments that the commands on a saved model share."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from cl_jax._util import runtime

if TYPE_CHECKING:
    from cl_jax.learner import Learner

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
_READ_OPTIONS = {
    "text_column": "the column of the texts",
    "label_column": "the column of the labels",
    "head_column": "the column of the first entities",
    "tail_column": "the column of the second entities",
    "sheet": "the sheet of a workbook",
    "encoding": "if not UTF-8, UTF-16 or Windows-1252",
}
_FILE = "CSV, TSV, xlsx, JSON, JSON Lines, a folder for each class, or - for standard input"


def model_command(
    commands: Commands, command: Callable[..., Any], summary: str, encodes: bool = True
) -> argparse.ArgumentParser:
    """A subcommand named after its function, whose first argument is the model."""
    name, description = command.__name__.lstrip("_"), f"{summary[0].upper()}{summary[1:]}."
    parser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
    parser.add_argument("model", metavar="MODEL", help="the model's folder")
    parser.set_defaults(command=command, encoder=None, method=None)
    if encodes:
        parser.add_argument(
            "--encoder", help="a hub name or a folder: a new model's encoder, or a copy of its own"
        )
        parser.add_argument(
            "--method",
            help="a new model's method (default: analytic), or your own as module:Class, "
            "which every command must name again",
        )
    return parser


def local_path(text: str) -> Path:
    """For argparse. `Path` would turn `gs://bucket` into a local folder named `gs:`."""
    if re.match(r"[A-Za-z][\w+.-]+://", text):
        raise argparse.ArgumentTypeError(
            f"{text} is a URL, but it must be a local folder. Mount the bucket, as with gcsfuse."
        )
    return Path(text)


def add_file(parser: argparse.ArgumentParser, meaning: str = _FILE) -> None:
    parser.add_argument("file", metavar="FILE", help=meaning)
    group = parser.add_argument_group("reading FILE (seldom needed)")
    for name, text in _READ_OPTIONS.items():
        group.add_argument(f"--{name.replace('_', '-')}", metavar="NAME", help=text)


def read_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in _READ_OPTIONS}


def learner(arguments: argparse.Namespace) -> "Learner":
    runtime.configure(share_gpu=True)
    from cl_jax.learner import Learner

    return Learner(arguments.model, encoder=arguments.encoder, method=arguments.method)
