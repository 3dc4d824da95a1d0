import pytest

from cl_jax.runs.report import formats, tables
from cl_jax.runs.report.comparison import Comparison, Series


def series(name, finals):
    shared = {"seed": 0, "test_rows": 100, "complete": True}
    runs = [shared | {"order": n, "accuracy": {"all_seen": [90, x]}} for n, x in finals.items()]
    return Series(name, {}, runs)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        # Differences of 1, 2 and 3 have a standard error of 0.577, and Student's t is 4.303.
        (
            {0: 51, 1: 72, 2: 63, 5: 0},
            [["b over a", "2.00", "-0.48 to 4.48", "3 of 3", "inconclusive"]],
        ),
        ({2: 56, 1: 65, 0: 44}, [["a over b", "5.00", "2.52 to 7.48", "3 of 3", "holds"]]),
        ({0: 55, 1: 75}, [["b over a", "5.00", "5.00 to 5.00", "2 of 2", "inconclusive"]]),
        ({0: 99, 4: 99}, []),
    ],
)
def test_methods_are_compared_on_the_orders_that_they_share(other, expected):
    both = Comparison("", "", [series("a", {0: 50, 1: 70, 2: 60}), series("b", other)])
    assert formats.cells(tables.differences(both, "all_seen")) == expected
