"""Labels that are paths, such as `Billing > Refund`, and the chance of each ancestor."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .limits import DIGITS
from .records.labels import STEP


def depth(label: str) -> int:
    return label.count(STEP) + 1


def cut(label: str, level: int) -> str:
    """Gives a label's ancestor at a level, from 1. A shorter label stays as it is."""
    return STEP.join(label.split(STEP)[:level])


def is_under(label: str, branch: str) -> bool:
    return cut(label, depth(branch)) == branch


class Level(NamedTuple):
    """The ancestors at one level, and the columns of the classes under each."""

    names: list[str]
    columns: list[list[int]]

    def best(self, probabilities: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Gives each row's likeliest ancestor and its chance, which is the sum of its classes'."""
        sums = np.column_stack([probabilities[:, part].sum(axis=1) for part in self.columns])
        chances = sums.max(axis=1).astype(float).clip(0, 1).round(DIGITS)
        return [self.names[place] for place in sums.argmax(axis=1)], chances


def levels(labels: Sequence[str]) -> list[Level]:
    """The top level comes first. Labels that are no paths have none."""
    return _levels(tuple(labels))


@functools.lru_cache(4)
def _levels(labels: tuple[str, ...]) -> list[Level]:
    found = []
    for level in range(1, max(map(depth, labels), default=1)):
        under: dict[str, list[int]] = {cut(x, level): [] for x in labels if depth(x) > level}
        for column, label in enumerate(labels):
            under.get(cut(label, level), []).append(column)
        found.append(Level(list(under), list(under.values())))
    return found
