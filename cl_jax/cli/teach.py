"""The commands that make a new version of a saved model."""

import argparse
import json

from cl_jax._util.literals import literal
from cl_jax.cli import common, model_tables


def add_commands(commands: common.Commands) -> None:
    for add in (_add_learn, _add_describe, _add_calibrate, _add_relabel, _add_forget, _add_migrate):
        add(commands)


def _add_new_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep-rows",
        action="store_true",
        help="a new model stores its texts, for audit, rows, migrate and --explain",
    )
    parser.add_argument("--email", action="store_true", help="a new model's texts are e-mails")
    parser.add_argument(
        "--several-labels", action="store_true", help="a new model's rows have any number of labels"
    )
    _add_prefix(parser)


def _add_prefix(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prefix", help="comes before every text, such as 'query: ' for E5")


def _add_learn(commands: common.Commands) -> None:
    parser = common.model_command(commands, _learn, "create a model, or add classes or rows to it")
    common.add_file(parser)
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of that method"
    )
    _add_new_model_flags(parser)
    parser.add_argument(
        "--none", action="append", metavar="LABEL", help="marks rows of none of the classes"
    )
    parser.add_argument(
        "--none-share", type=float, metavar="SHARE", help="of the rows to be predicted, as 0.2"
    )
    parser.add_argument(
        "--no-verify",
        action="store_false",
        dest="verify",
        help="a new model of documents has no second reader: smaller and faster",
    )
    parser.add_argument(
        "--verifier",
        dest="verify",
        default=True,
        metavar="NAME",
        help="a new model's second reader: fast, accurate, a hub name or a folder",
    )
    parser.add_argument(
        "--replace", action="store_true", help="a taught text takes the label that it has here"
    )
    common.add_dry_run(parser)


def _learn(arguments: argparse.Namespace) -> None:
    learner = common.learner(arguments)
    texts = common.pairs(arguments.set, "--set takes KEY=VALUE")
    options = common.read_options(arguments)
    options |= common.named(arguments, "keep_rows", "prefix", "none", "none_share")
    options |= common.named(arguments, "email", "several_labels", "verify", "replace", "dry_run")
    settings = {key: literal(text) for key, text in texts.items()}
    outcome = learner.learn(arguments.file, settings=settings, **options)
    print(model_tables.reading(outcome["read"]))
    _show(arguments, outcome)


def _add_describe(commands: common.Commands) -> None:
    parser = common.model_command(commands, _describe, "list classes by name and description")
    common.add_file(parser, "a table with the columns label and, if you like, description")
    parser.add_argument(
        "--unlabelled", metavar="ROWS", help="also fit classes without rows to these texts"
    )
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--closed", action="store_const", const=True, help="from now on, refuse any other label"
    )
    group.add_argument(
        "--open", action="store_const", const=False, dest="closed", help="lift --closed"
    )
    parser.add_argument("--relations", action="store_true", help="a new model reads entity pairs")
    _add_new_model_flags(parser)
    common.add_dry_run(parser)


def _describe(arguments: argparse.Namespace) -> None:
    options = common.read_options(arguments) | common.named(arguments, "unlabelled", "closed")
    options |= common.named(arguments, "relations", "keep_rows", "prefix", "dry_run")
    options |= common.named(arguments, "email", "several_labels")
    _show(arguments, common.learner(arguments).describe(arguments.file, **options))


def _add_calibrate(commands: common.Commands) -> None:
    parser = common.model_command(commands, _calibrate, "set a threshold that keeps a precision")
    common.add_file(parser, "labelled rows that were never taught", optional=True)
    parser.add_argument("--precision", type=float, default=95, help="in percent (default: 95)")
    parser.add_argument("--confidence", type=float, default=90, help="in percent (default: 90)")
    parser.add_argument("--threshold", type=float, help="in place of FILE, store this one")
    parser.add_argument("--reset", action="store_true", help="go back to the fitted threshold")
    parser.add_argument("--raw", action="store_true", help="for triples from raw text")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _calibrate(arguments: argparse.Namespace) -> None:
    options = common.read_options(arguments)
    options |= common.named(arguments, "precision", "confidence", "threshold", "reset", "raw")
    result = common.learner(arguments).calibrate(arguments.file, **options)
    print(
        json.dumps(result) if arguments.json else model_tables.calibrated(arguments.model, result)
    )


def _add_relabel(commands: common.Commands) -> None:
    parser = common.model_command(commands, _relabel, "rename or merge a class, or move rows")
    parser.usage = "%(prog)s MODEL OLD NEW\n       %(prog)s MODEL FILE"
    common.add_file(parser, "taught rows with their right labels; or OLD, the class to rename")
    parser.add_argument("new", nargs="?", metavar="NEW", help="a new name, or a class to join")
    common.add_dry_run(parser)


def _relabel(arguments: argparse.Namespace) -> None:
    learner = common.learner(arguments)
    if arguments.new is None:
        options = common.read_options(arguments)
        _show(arguments, learner.relabel(arguments.file, dry_run=arguments.dry_run, **options))
    else:
        _show(arguments, learner.rename(arguments.file, arguments.new, dry_run=arguments.dry_run))


def _add_forget(commands: common.Commands) -> None:
    parser = common.model_command(commands, _forget, "remove classes, entity types or rows")
    # With `*`, argparse would take no labels at all where a flag comes before them.
    parser.add_argument("labels", nargs="+", metavar="LABEL", default=[]).required = False
    parser.add_argument("--rows", metavar="FILE", help="in place of labels, the rows to remove")
    common.add_reading(parser)
    common.add_dry_run(parser)


def _forget(arguments: argparse.Namespace) -> None:
    options = common.read_options(arguments) | common.named(arguments, "rows", "dry_run")
    _show(arguments, common.learner(arguments).forget(*arguments.labels, **options))


def _add_migrate(commands: common.Commands) -> None:
    parser = common.model_command(commands, _migrate, "move the classes to another encoder", False)
    parser.add_argument("files", nargs="*", metavar="FILE", help="the taught rows, unless kept")
    parser.add_argument(
        "--encoder",
        dest="new_encoder",
        required=True,
        metavar="NAME",
        help="fast, accurate, large, multilingual, a hub name or a folder",
    )
    parser.add_argument("--method", help="the model's method, if it is your own module:Class")
    common.add_reading(parser)
    _add_prefix(parser)


def _migrate(arguments: argparse.Namespace) -> None:
    options = common.read_options(arguments) | common.named(arguments, "prefix")
    learner = common.learner(arguments)
    _show(arguments, learner.migrate(*arguments.files, encoder=arguments.new_encoder, **options))


def _show(arguments: argparse.Namespace, outcome: model_tables.Figures) -> None:
    print(model_tables.outcome(arguments.model, outcome))
