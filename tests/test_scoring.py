from types import SimpleNamespace

import numpy as np
import pytest

from cl_jax import evaluation, metrics
from tests.helpers import random_rows

NAN = float("nan")


@pytest.mark.parametrize(
    ("scores", "listed", "all_seen", "candidates"),
    [
        ([3, 2, 1, 0], [0, 1, 2], 100, 100),
        ([3, 4, 1, 0], [0, 2], 0, 100),  # The winner is not listed.
        ([3, 4, 1, 0], [0, 1], 0, 0),
        ([3, 3, 1, 0], [1], 0, 0),  # A tie.
        ([3, 3, 1, 0], [2], 0, 100),
        ([3, 2, 1, 9], [0, 0, 3], 100, 100),  # Class 3 is unseen, and gold is listed twice.
        ([NAN, 2, 1, 0], [3], 0, 0),
        ([3, NAN, 1, 0], [1], 0, 0),
    ],
)
def test_both_rules(scores, listed, all_seen, candidates):
    engine = SimpleNamespace(
        sizes=SimpleNamespace(classes=4), scores=lambda state, rows: np.array([scores], float)
    )
    test = evaluation.TestSet(random_rows([4]), np.isin(range(4), listed)[None], 0, 0, seed=0)
    record = evaluation.evaluate(engine, None, test, [[0], [1, 2]], final=True)
    assert record["accuracy"] == {"all_seen": all_seen, "candidates": candidates}
    assert record["by_task"]["all_seen"] == [all_seen, None]


def test_evaluation_takes_the_first_rows_of_each_seen_class():
    rows = random_rows([4] * 7).replace(labels=np.array([1, 0, 1, 2, 1, 0, 0]))
    test = evaluation.TestSet(rows, None, per_class=2, final_per_class=0, seed=0)
    assert sorted(test.select([0, 1], final=False)) == [0, 1, 2, 5]
    assert sorted(test.select([0, 1], final=True)) == [0, 1, 2, 4, 5, 6]


def test_average_accuracy_and_forgetting():
    matrix = [[80], [90, 70], [60, 75, 30]]
    assert metrics.average_accuracy(matrix) == 55
    assert metrics.average_forgetting(matrix) == ((90 - 60) + (70 - 75)) / 2
    assert metrics.average_forgetting([[80]]) is None
