"""Progress bars, on the first process's standard error."""

import sys
from typing import Any

from tqdm import tqdm


class _Bar(tqdm):
    monitor_interval = 0  # The library's watching thread can crash while short-lived bars end.


def bar(description: str, total: int, unit: str, initial: int = 0, quiet: int = 5) -> tqdm:
    """A bar with the time left. A log file gets few lines, and none for `quiet` seconds."""
    return _Bar(desc=description, total=total, initial=initial, unit=unit, **_manners(quiet))


def download_bar(name: str) -> type[tqdm]:
    """For the hub's library. Of its bars only the first of bytes shows, once a download is slow."""
    unused = [{"desc": f"Downloading {name}", "position": 0, **_manners(quiet=2)}]

    class Bar(_Bar):
        def __init__(self, *items: Any, **options: Any) -> None:
            options.pop("name", None)
            chosen = unused.pop() if unused and options.get("unit") == "B" else {"disable": True}
            super().__init__(*items, **options | chosen)

        def refresh(self, *args: Any, **options: Any) -> None:
            if not self.disable and self.n and self.format_dict["elapsed"] >= self.delay:
                super().refresh(*args, **options)

    return Bar


def _manners(quiet: int) -> dict[str, Any]:
    interactive = sys.stderr.isatty()
    return {
        "leave": False,
        "miniters": 1,
        "delay": 0.5 if interactive else quiet,
        "mininterval": 0.2 if interactive else 15,
        "disable": _process_index() > 0,
    }


def _process_index() -> int:
    return int(sys.modules["jax"].process_index()) if "jax" in sys.modules else 0
