"""Scoring rules, and summaries of a task-by-task accuracy matrix."""

from collections.abc import Sequence

import numpy as np

# Row j holds the accuracy on each of the tasks 0..j after learning task j; None without test rows.
Matrix = Sequence[Sequence[float | None]]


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


def average_accuracy(matrix: Matrix) -> float | None:
    """The mean over tasks of their accuracy after the last one."""
    return _mean([accuracy for accuracy in matrix[-1] if accuracy is not None])


def average_forgetting(matrix: Matrix) -> float | None:
    """The mean over all tasks but the last of their best earlier accuracy minus their final one."""
    return _mean(
        [
            max(row[task] or 0.0 for row in matrix[task:-1]) - final
            for task, final in enumerate(matrix[-1][:-1])
            if final is not None
        ]
    )


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None
