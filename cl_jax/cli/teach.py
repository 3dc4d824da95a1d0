"""The commands that change or describe a saved model."""

import argparse
import json

from cl_jax.cli import common, model_tables


def add_commands(commands: common.Commands) -> None:
    learn = common.model_command(commands, _learn, "create a model, or add classes or rows to it")
    common.add_file(learn)
    learn.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of that method"
    )
    learn.add_argument(
        "--keep-rows",
        action="store_true",
        help="a new model stores its texts, for audit, migrate and --explain",
    )

    learn.add_argument(
        "--none", action="append", metavar="LABEL", help="stands for none of the classes"
    )
    learn.add_argument(
        "--none-share", type=float, metavar="SHARE", help="of the rows to be predicted, as 0.2"
    )

    migrate = common.model_command(commands, _migrate, "move the classes to another encoder", False)
    migrate.add_argument("files", nargs="*", metavar="FILE", help="the taught rows, unless kept")
    migrate.add_argument(
        "--encoder",
        dest="new_encoder",
        required=True,
        metavar="NAME",
        help="fast, accurate, multilingual, a hub name or a folder",
    )
    migrate.add_argument("--method", help="the model's method, if it is your own module:Class")
    common.add_reading(migrate)
    for parser in (learn, migrate):
        parser.add_argument("--prefix", help="comes before every text, such as 'query: ' for E5")

    relabel = common.model_command(commands, _relabel, "rename or merge a class, or move rows")
    relabel.usage = "%(prog)s MODEL OLD NEW\n       %(prog)s MODEL FILE"
    common.add_file(relabel, "taught rows with their right labels; or OLD, the class to rename")
    relabel.add_argument("new", nargs="?", metavar="NEW", help="a new name, or a class to join")

    forget = common.model_command(commands, _forget, "remove classes")
    forget.add_argument("labels", nargs="+", metavar="LABEL")

    rollback = common.model_command(commands, _rollback, "go back to an earlier version", False)
    rollback.add_argument("version", nargs="?", type=int, help="default: the one before")

    prune = common.model_command(commands, _prune, "delete old versions", False)
    prune.add_argument("--keep", type=int, required=True, help="how many, with the current one")

    info = common.model_command(commands, _info, "list a model's classes and versions", False)
    info.add_argument("--version", type=int, help="default: the current one")
    info.add_argument("--json", action="store_true", help="print one JSON object")


def _learn(arguments: argparse.Namespace) -> None:
    from cl_jax.configs import literal

    settings = {
        key: literal(text)
        for key, text in common.pairs(arguments.set, "--set takes KEY=VALUE").items()
    }
    options = common.read_options(arguments)
    options |= {
        name: getattr(arguments, name) for name in ("keep_rows", "prefix", "none", "none_share")
    }
    outcome = common.learner(arguments).learn(arguments.file, settings=settings, **options)
    print(model_tables.reading(outcome["read"]))
    _show(arguments, outcome)


def _migrate(arguments: argparse.Namespace) -> None:
    options = common.read_options(arguments) | {"prefix": arguments.prefix}
    migrate = common.learner(arguments).migrate
    _show(arguments, migrate(*arguments.files, encoder=arguments.new_encoder, **options))


def _relabel(arguments: argparse.Namespace) -> None:
    learner = common.learner(arguments)
    if arguments.new is None:
        _show(arguments, learner.relabel(arguments.file, **common.read_options(arguments)))
    else:
        _show(arguments, learner.rename(arguments.file, arguments.new))


def _forget(arguments: argparse.Namespace) -> None:
    _show(arguments, common.learner(arguments).forget(*arguments.labels))


def _rollback(arguments: argparse.Namespace) -> None:
    _show(arguments, common.learner(arguments).rollback(arguments.version))


def _prune(arguments: argparse.Namespace) -> None:
    deleted = common.learner(arguments).prune(arguments.keep)
    print(f"Deleted versions: {', '.join(map(str, deleted)) or 'none'}")


def _info(arguments: argparse.Namespace) -> None:
    info = common.learner(arguments).info(arguments.version)
    print(json.dumps(info, indent=1) if arguments.json else model_tables.info(info))


def _show(arguments: argparse.Namespace, outcome: model_tables.Figures) -> None:
    print(model_tables.outcome(arguments.model, outcome))
