"""What is measured on the test rows of the classes learnt so far."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from cl_jax.core import metrics
from cl_jax.core.groups import rank_in_class
from cl_jax.core.rows import Rows
from cl_jax.method import Method, State
from cl_jax.training.feature_cache import CachedEncoder

_PAIRS = 25
# What is measured after one task, as JSON. Checkpoints hold these, so a key never changes.
Record = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class TestSet:
    """Test rows, and how many of them to score.

    Attributes:
      parts, classes_of_parts: each row's part, which is what a task lists, and each part's class.
      candidates: `[n, classes]`, true where a row lists a class; None if the data lists none.
      per_class: the first rows of each class to score after a task; 0 is all.
      final_per_class: the same after the last task.
      keeps_predictions: whether the last task's record lists each row's prediction.
    """

    rows: Rows
    parts: np.ndarray
    classes_of_parts: np.ndarray
    candidates: np.ndarray | None
    per_class: int
    final_per_class: int
    seed: int
    keeps_predictions: bool = False

    def select(self, parts: Sequence[int] | np.ndarray, final: bool) -> np.ndarray:
        """Row indices, in a seeded shuffle that does not depend on their order in the file.

        A model that reads a row's neighbours could otherwise infer its label from theirs.
        """
        limit = (self.final_per_class if final else self.per_class) or len(self.rows)
        labels = self.rows.labels
        chosen = np.flatnonzero(np.isin(self.parts, parts) & (rank_in_class(self.parts) < limit))
        keys = zip(self.rows[chosen].identities(), labels[chosen], chosen, strict=True)
        canonical = np.array([index for *_, index in sorted(keys)], int)
        return np.random.default_rng(self.seed).permutation(canonical)


def evaluate(
    encoder: CachedEncoder, state: State, test: TestSet, tasks: Sequence[Sequence[int]], final: bool
) -> Record:
    """Each rule's accuracy in percent, over all rows of `tasks` and for parts of them."""
    ids = np.arange(encoder.sizes.classes)
    learnt = np.concatenate(tasks)
    seen, first = (np.isin(ids, test.classes_of_parts[parts]) for parts in (learnt, [*tasks[0]]))
    chosen = test.select(learnt, final)
    in_task = [np.isin(test.parts[chosen], task) for task in tasks]
    labels, scores = test.rows.labels[chosen], encoder.scores(state, test.rows[chosen])
    rivals = {"all_seen": seen}
    if test.candidates is not None:
        rivals["candidates"] = seen & test.candidates[chosen]
    correct = {rule: metrics.beats(scores, labels, mask) for rule, mask in rivals.items()}

    def by_task(among: np.ndarray | bool) -> dict[str, list[float | None]]:
        parts = [among & rows for rows in in_task]
        return {rule: [metrics.percent(hits[p]) for p in parts] for rule, hits in correct.items()}

    record: Record = {
        "test_rows": len(labels),
        "accuracy": {rule: metrics.percent(hits) for rule, hits in correct.items()},
        "by_task": by_task(True),
        # Forgetting compares the same rows, even if the last evaluation takes more.
        "by_task_on_sample": by_task(np.isin(chosen, test.select(learnt, final=False))),
        "within_first_task": {
            rule: metrics.percent(metrics.beats(scores, labels, mask & first)[in_task[0]])
            for rule, mask in rivals.items()
        },
        "confused": metrics.confused_pairs(np.where(seen, scores, -np.inf), labels, _PAIRS),
    }
    if final and test.keeps_predictions:
        record["predictions"] = {
            "row": chosen.tolist(),
            "label": labels.tolist(),
            "prediction": np.where(seen, scores, -np.inf).argmax(axis=1).tolist(),
            **{f"right_{rule}": hits.astype(int).tolist() for rule, hits in correct.items()},
        }
    return record


def positions(
    encoder: CachedEncoder,
    method: Method,
    state: State,
    test: TestSet,
    tasks: Sequence[Sequence[int]],
) -> metrics.Positions | None:
    """Where the test rows and prototypes of `tasks` lie, or None if they have no test rows."""
    rows = test.rows[test.select([part for task in tasks for part in task], final=False)]
    if not len(rows):
        return None
    centres = np.array(method.centres(state))  # A copy: training consumes the state.
    return metrics.Positions(encoder.features(state, rows), centres, rows.labels)
