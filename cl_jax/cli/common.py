"""The arguments that the commands on a saved model share."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from cl_jax._util import process
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.columns import USER_OPTIONS

if TYPE_CHECKING:
    from cl_jax.learner import Learner

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
_FILE = "a table, JSON, a labelling tool's export, a folder, a zip, or - for a pipe"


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
            "--encoder",
            help="fast, accurate, large, multilingual, a hub name or a folder: a new model's "
            "encoder, or a copy of its own",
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


def add_file(parser: argparse.ArgumentParser, meaning: str = _FILE, optional: bool = False) -> None:
    parser.add_argument("file", nargs="?" if optional else None, metavar="FILE", help=meaning)
    add_reading(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading FILE (seldom needed)")
    for name, text in USER_OPTIONS.items():
        action = "append" if name in ("text_column", "label_column") else "store"
        group.add_argument(f"--{name.replace('_', '-')}", action=action, metavar="NAME", help=text)


def add_output(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument(
        "--output", metavar="OUT", help=f"a .csv, .xlsx or .jsonl file for {meaning}"
    )


def add_asking(parser: argparse.ArgumentParser, taught: str) -> None:
    group = parser.add_argument_group("asking an LLM")
    group.add_argument("--ask", metavar="URL", help="send unsure rows to this chat endpoint")
    group.add_argument("--ask-model", metavar="NAME", help="the LLM's name there")
    group.add_argument("--teach", action="store_true", help=f"learn from {taught}")


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say what would change, and stop")


def named(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Picks the arguments that a method of `Learner` takes under the same names."""
    return {name: getattr(arguments, name) for name in names}


def pairs(words: list[str], rule: str) -> dict[str, str]:
    if bad := [word for word in words if "=" not in word]:
        raise UserError(f"{rule}, not {bad[0]!r}.")
    return dict(word.split("=", 1) for word in words)


def read_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return named(arguments, *USER_OPTIONS)


def learner(arguments: argparse.Namespace) -> "Learner":
    process.configure(for_learner=True)
    from cl_jax.learner import Learner

    return Learner(arguments.model, encoder=arguments.encoder, method=arguments.method)
