"""Progress bars, on the first process's standard error."""

import sys

import jax
from tqdm import tqdm


def bar(description: str, total: int, unit: str, initial: int = 0, quiet: int = 5) -> tqdm:
    """A bar with the time left. A log file gets few lines, and none for `quiet` seconds."""
    interactive = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        leave=False,
        delay=0.5 if interactive else quiet,
        mininterval=0.2 if interactive else 15,
        disable=jax.process_index() > 0,
    )
