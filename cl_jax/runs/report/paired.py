"""The difference between two methods, over the orders that both have run."""

import dataclasses
import statistics

import scipy.stats

from cl_jax.runs.report.comparison import Series


@dataclasses.dataclass(frozen=True)
class Paired:
    """The first method's final accuracy minus the second's, for each shared order and seed."""

    differences: list[float]

    @classmethod
    def of(cls, first: Series, second: Series, rule: str) -> "Paired":
        ours, theirs = (
            {
                (run["order"], run["seed"], run["test_rows"]): run["accuracy"][rule][-1]
                for run in series.runs
                if run["complete"]
            }
            for series in (first, second)
        )
        return cls([ours[key] - theirs[key] for key in ours if key in theirs])

    @property
    def mean(self) -> float:
        return statistics.fmean(self.differences)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval of the mean. It covers the choice of order, not of test rows."""
        if (count := len(self.differences)) < 2:
            return None
        error = statistics.stdev(self.differences) / count**0.5
        half = float(scipy.stats.t.ppf(0.975, count - 1)) * error
        return self.mean - half, self.mean + half

    @property
    def ahead(self) -> int:
        return sum(difference > 0 for difference in self.differences)

    @property
    def holds(self) -> bool:
        """Two orders that happen to agree would give a narrow interval, so it takes three."""
        return len(self.differences) >= 3 and self.interval is not None and self.interval[0] > 0
