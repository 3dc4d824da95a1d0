"""The order in which people expect names."""

import re


def natural(name: str) -> list[str | int]:
    """A sort key that puts `week 2` before `week 10`."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]
