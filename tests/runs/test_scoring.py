from types import SimpleNamespace

import numpy as np
import pytest

from cl_jax.core import metrics
from cl_jax.runs import evaluation
from tests.helpers import random_rows

NAN = float("nan")


def held_out(rows, *others, **named):
    return evaluation.TestSet(rows, rows.labels, np.arange(4), *others, **named)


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
    encoder = SimpleNamespace(
        sizes=SimpleNamespace(classes=4), scores=lambda state, rows: np.array([scores], float)
    )
    test = held_out(random_rows([4]), np.isin(range(4), listed)[None], 0, 0, seed=0)
    record = evaluation.evaluate(encoder, None, test, [[0], [1, 2]], final=True)
    assert record["accuracy"] == {"all_seen": all_seen, "candidates": candidates}
    assert record["by_task"]["all_seen"] == [all_seen, None]


def test_evaluation_takes_the_first_rows_of_each_seen_class():
    rows = random_rows([4] * 7).replace(labels=np.array([1, 0, 1, 2, 1, 0, 0]))
    test = held_out(rows, None, per_class=2, final_per_class=0, seed=0)
    assert sorted(test.select([0, 1], final=False)) == [0, 1, 2, 5]
    assert sorted(test.select([0, 1], final=True)) == [0, 1, 2, 4, 5, 6]


def test_both_kinds_of_forgetting():
    matrix = [[80], [90, 70], [60, 75, None], [70, 65, None, 30]]
    assert metrics.best_minus_last(matrix) == [90 - 70, 75 - 65, None]
    eq15 = [((80 - 90) + (90 - 60) + (90 - 70)) / 3, ((70 - 75) + (75 - 65)) / 2, None]
    assert metrics.eq15_forgetting(matrix) == eq15
    assert metrics.best_minus_last([[80]]) == metrics.eq15_forgetting([[80]]) == []


def test_the_error_split_the_confused_pairs_and_the_sample_for_forgetting():
    labels = np.array([0, 0, 0, 1, 2])
    scores = np.array([[3, 2, 1, 9], [2, 1, 3, 0], [2, 1, 3, 0], [3, 2, 1, 0], [1, 2, 3, 0.0]])
    rows = random_rows([4] * 5).replace(labels=labels, readout=np.arange(5))
    encoder = SimpleNamespace(
        sizes=SimpleNamespace(classes=4), scores=lambda state, rows: scores[rows.readout]
    )
    test = held_out(rows, None, per_class=1, final_per_class=0, seed=0)
    record = evaluation.evaluate(encoder, None, test, [[0, 1], [2]], final=True)
    assert record["by_task"] == {"all_seen": [25, 100]}
    assert record["by_task_on_sample"] == {"all_seen": [50, 100]}
    assert record["within_first_task"] == {"all_seen": 75}
    assert record["confused"] == [[0, 2, 2], [1, 0, 1]]


def test_offset_distances():
    east, north, west, labels = [2.0, 0], [0, 5.0], [-1.0, 0], np.array([0, 0])

    def offsets(*parts):
        before, after = (metrics.Positions(*np.array(own), labels) for own in parts)
        return list(metrics.offsets(before, after).values())

    begin, side = ([east, north], [east, east]), 2**0.5
    # Rows that turn with their prototype move, but follow it. Class 1 has no rows.
    assert offsets(begin, ([north, west], [north, west])) == pytest.approx([side, side, 0])
    assert offsets(begin, ([north, east], [east, east])) == pytest.approx([side, 0, side])
