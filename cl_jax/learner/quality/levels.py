"""The figures and the thresholds of each level above the classes, where labels are paths."""

from collections.abc import Sequence

import numpy as np

from cl_jax.learner.fitting import precision as testing
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.quality.judged import JudgedRow
from cl_jax.learner.quality.results import LevelEvaluation
from cl_jax.runtime import paths
from cl_jax.runtime.chunks import chunks, rows_at_once

# Above any chance: the score of a row that a deeper level has answered, or a threshold for none.
BEYOND = 2.0


def figures(rows: Sequence[JudgedRow], labels: Sequence[str]) -> list[LevelEvaluation]:
    """A row is answered at a level if it has a label, or a parent that is at least so deep."""

    def given(row: JudgedRow, level: int) -> str | None:
        is_deep = row.parent and paths.depth(row.parent) >= level
        answer = row.units[0].given or (row.parent if is_deep else None)
        return answer and paths.cut(answer, level)

    def at(level: int) -> LevelEvaluation:
        pairs = [(given(row, level), paths.cut(row.units[0].gold or "", level)) for row in rows]
        answered = [answer == gold for answer, gold in pairs if answer]
        return {
            "level": level,
            "accuracy": round(100 * sum((x or "") == gold for x, gold in pairs) / len(rows), 2),
            "coverage": round(100 * len(answered) / len(rows), 2),
            "precision": round(100 * sum(answered) / max(len(answered), 1), 2),
        }

    return [at(level + 1) for level in range(len(paths.levels(labels)))] if rows else []


def thresholds(
    rows: Sequence[JudgedRow],
    pipeline: ModelPipeline,
    of_labels: float,
    promise: tuple[float, float],
) -> list[float]:
    """Gives each level's lowest threshold at which all its answers keep a precision.

    Args:
      rows: each with its best label, however unsure.
      promise: the precision and the confidence, as shares.
    """
    parts = chunks((row.record for row in rows), rows_at_once(len(pipeline.labels)))
    probabilities = np.concatenate([pipeline.assess(part).probabilities for part in parts])
    reached = [row.units[0].given if row.score >= of_labels else None for row in rows]
    found = []
    for number, level in reversed(list(enumerate(paths.levels(pipeline.labels), 1))):
        names, chances = level.best(probabilities)
        given = [deeper or name for deeper, name in zip(reached, names, strict=True)]
        scores = np.where(list(map(bool, reached)), BEYOND, chances)
        is_right = [
            paths.cut(answer, number) == paths.cut(row.units[0].gold or "", number)
            for answer, row in zip(given, rows, strict=True)
        ]
        threshold = testing.threshold(scores, np.array(is_right), *promise)
        found.append(BEYOND if threshold is None else threshold)
        reached = [
            x if score >= found[-1] else None for x, score in zip(given, scores, strict=True)
        ]
    return found[::-1]
