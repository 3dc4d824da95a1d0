"""Scoring rules, forgetting, and the AGCKD paper's offset distances."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cl_jax.core.arrays import unit

# Row j holds the accuracy on each of the tasks 0..j after learning task j; None without test rows.
Matrix = Sequence[Sequence[float | None]]


class Positions(NamedTuple):
    """`[n, width]` features of some rows, `[classes, width]` prototypes, and `[n]` labels."""

    features: np.ndarray
    prototypes: np.ndarray
    labels: np.ndarray


def beats(scores: np.ndarray, labels: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """Whether each row's gold class strictly beats all its rivals. A tie or a NaN does not.

    Args:
      scores: `[n, classes]`.
      labels: `[n]` gold classes.
      rivals: a mask that broadcasts to `[n, classes]`; the gold class is never its own rival.
        `all_seen` passes the classes learnt so far, `candidates` those that the row also lists.
    """
    rivals = rivals & (np.arange(scores.shape[1]) != labels[:, None])
    gold = np.take_along_axis(scores, labels[:, None], axis=1)[:, 0]
    return gold > np.where(rivals, scores, -np.inf).max(axis=1)


def percent(correct: np.ndarray) -> float | None:
    """The share of true values in percent, or None of no rows."""
    return 100 * float(correct.mean()) if len(correct) else None


def best_minus_last(matrix: Matrix) -> list[float | None]:
    """Forgetting of each task but the last: its best earlier accuracy minus its final one."""
    return [max(history[:-1]) - history[-1] if history else None for history in _histories(matrix)]


def eq15_forgetting(matrix: Matrix) -> list[float | None]:
    """Eq. 15, for each task but the last: the mean, over later tasks, of best so far minus now."""
    return [
        mean([max(history[:step]) - history[step] for step in range(1, len(history))])
        for history in _histories(matrix)
    ]


def backward_transfer(matrix: Matrix) -> list[float | None]:
    """For each task but the last: its final accuracy minus that when it had just been learnt."""
    return [history[-1] - history[0] if history else None for history in _histories(matrix)]


def offsets(before: Positions, after: Positions) -> dict[str, float]:
    """How far a task moved earlier rows and their prototypes, all at unit length.

    Returns:
      `aod`, the mean `|x' - x|`; `prototype_aod`, the mean `|p' - p|` over classes; and `rod`,
      the mean absolute value of `|p' - x'| - |p - x|`.
    """
    x, p, new_x, new_p = (unit(v.astype(np.float64)) for v in (*before[:2], *after[:2]))
    labels = before.labels

    def length(vectors: np.ndarray) -> np.ndarray:
        return np.linalg.norm(vectors, axis=1)

    return {
        "aod": float(length(new_x - x).mean()),
        "prototype_aod": float(length(new_p - p)[np.unique(labels)].mean()),
        "rod": float(np.abs(length(new_p[labels] - new_x) - length(p[labels] - x)).mean()),
    }


def confused_pairs(scores: np.ndarray, labels: np.ndarray, most: int) -> list[list[int]]:
    """The commonest mistakes, as `[gold class, top class, rows]`."""
    pairs = zip(labels.tolist(), scores.argmax(axis=1).tolist(), strict=True)
    counts = collections.Counter(sorted(pair for pair in pairs if pair[0] != pair[1]))
    return [[*pair, rows] for pair, rows in counts.most_common(most)]


def _histories(matrix: Matrix) -> Iterator[list[float]]:
    """Each task's accuracy from its own step on. It is empty for a task without test rows."""
    for task in range(len(matrix) - 1):
        yield [accuracy for row in matrix[task:] if (accuracy := row[task]) is not None]


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
