"""An export's `serve.py`."""

import argparse
import sys
import warnings
from pathlib import Path

from ..errors import DataWarning, UserError
from ..extraction import Extractor, Finding, no_tagger
from ..names import NameFinder, of_lines
from .access import Access
from .arguments import add_server_arguments
from .watcher import ExportSource, Watcher, log


def serve_export(folder: Path) -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(description="Answers over HTTP.", allow_abbrev=False)
    add_server_arguments(parser)
    parser.add_argument(
        "--names", type=Path, help="for /extract: a UTF-8 file with a name, a tab and a type a line"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("always", DataWarning)
    warnings.showwarning = lambda message, *_, **__: log(f"warning: {message}")
    try:
        _serve(folder, arguments)
    except ModuleNotFoundError as error:
        log(f"error: this needs {error.name}. Run: pip install -r {folder}/requirements-serve.txt")
        return 2
    except (UserError, OSError, UnicodeError) as error:
        log(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _serve(folder: Path, arguments: argparse.Namespace) -> None:
    from . import app, running  # Late: these need the server's libraries.
    from .service import Service

    access = Access.checked(
        arguments.host,
        arguments.port,
        arguments.token,
        no_token=arguments.no_token,
        allow_hosts=arguments.allow_host,
    )
    finding = Finding(no_tagger)
    if arguments.names:
        finding = Finding(NameFinder(of_lines(arguments.names.read_text("utf-8-sig"))), "beside")
    source = ExportSource(folder, arguments.threads)
    with (
        running.bound(access) as listener,
        Watcher(source, lambda pipeline: Extractor(pipeline, finding)) as watcher,
    ):
        running.run(app.application(Service(watcher), access), listener, watcher.current.version)
