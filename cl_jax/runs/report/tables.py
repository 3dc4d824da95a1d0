"""What each table of a comparison holds."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

from cl_jax.core import metrics
from cl_jax.runs import results
from cl_jax.runs.report import published
from cl_jax.runs.report.comparison import Comparison, Run, Series
from cl_jax.runs.report.paired import Paired

# Text, or the values of one figure over runs.
Cell = str | Sequence[float]


@dataclasses.dataclass(frozen=True)
class Table:
    """A row may be shorter than the headers. Its first cell is its name."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    decimals: int = 2


def progress(run: Run) -> Table:
    """One run so far."""
    rows: list[list[Cell]] = [
        [rule, *map(_known, figures)] for rule, figures in run["accuracy"].items()
    ]
    rows.append(["test rows", *map(str, run["test_rows_by_task"])])
    headers = ["after task", *_numbers(len(run["test_rows_by_task"]))]
    return Table(f"order {run['order']}, {run['seconds']:.0f} s", headers, rows)


def accuracy(comparison: Comparison, rule: str) -> Table:
    others = published.figures(comparison, rule)
    columns = [series.columns("accuracy", rule) for series in comparison.series]
    tasks = max([*map(len, columns), *map(len, others.values())])
    rows: list[list[Cell]] = []
    for series, by_task in zip(comparison.series, columns, strict=True):
        gap: list[Cell] = [""] * (tasks - len(by_task))
        # A finished run with fewer steps has learnt several tasks at once.
        cells = [*gap, *by_task] if series.runs[0]["complete"] else [*by_task, *gap]
        counts = str(len(series.runs)), str(series.runs[0]["test_rows"])
        rows.append([series.name, *cells, *counts, _known(series.sampling_error(rule))])
    rows += [[name, *map(_known, values)] for name, values in others.items()]
    headers = ["after task", *_numbers(tasks), "runs", "test rows", "sampling error"]
    return Table(f"accuracy by {rule}", headers, rows)


def differences(comparison: Comparison, rule: str) -> Table:
    """Each two series that share at least two orders, the better one first."""
    rows: list[list[Cell]] = []
    for both in itertools.combinations(comparison.series, 2):
        if len((found := Paired.of(*both, rule)).differences) > 1:
            first, second = both if found.mean >= 0 else both[::-1]
            rows.append(
                [f"{first.name} over {second.name}", *paired(Paired.of(first, second, rule))]
            )
    return Table(f"paired differences by {rule}", ["", *PAIRED], rows)


def paired(pairing: Paired) -> list[Cell]:
    interval = "{:z.2f} to {:z.2f}".format(*pairing.interval) if pairing.interval else ""
    ahead = f"{pairing.ahead} of {len(pairing.differences)}"
    return [[pairing.mean], interval, ahead, "holds" if pairing.holds else "inconclusive"]


def summary(comparison: Comparison, rule: str) -> Table:
    def row(series: Series) -> list[Cell]:
        def over_runs(values: Iterable[Sequence[float | None]]) -> list[float]:
            return [value for tasks in values for value in _known(metrics.mean(tasks))]

        runs = series.runs
        return [
            series.name,
            over_runs(run["accuracy"][rule] for run in runs),
            over_runs(run["matrices"][rule][-1] for run in runs),
            *(over_runs(run["forgetting"][kind][rule] for run in runs) for kind in _CHANGES),
            [run["train_seconds"] for run in runs],
        ]

    headers = [
        "",
        "average incremental accuracy",
        "task mean",
        *_CHANGES.values(),
        "training seconds",
    ]
    return Table(f"summary by {rule}", headers, list(map(row, comparison.series)))


def forgetting(comparison: Comparison, rule: str) -> Table:
    """The AGCKD paper's Table 2."""
    rows = [
        (series.name, series.columns("forgetting", "eq15", rule)) for series in comparison.series
    ]
    return _by_task(f"{FORGETTING['eq15']} by {rule}", "of task", rows)


def first_task_errors(comparison: Comparison, rule: str) -> Table:
    """The AGCKD paper's Table 3."""
    rows = []
    for series in comparison.series:
        if within := series.columns("within_first_task", rule):
            matrices = (run["matrices"][rule] for run in series.runs if "within_first_task" in run)
            overall = [[row[0] for row in step] for step in zip(*matrices, strict=True)]
            for rivals, steps in (("its own classes", within), ("all classes", overall)):
                errors = [[100 - value for value in step if value is not None] for step in steps]
                rows.append((f"{series.name}: among {rivals}", errors))
    return _by_task(f"error on the first task by {rule}", "after task", rows)


def offsets(comparison: Comparison) -> Table:
    """Each run's mean over its tasks."""
    rows: list[list[Cell]] = []
    for series in comparison.series:
        measured = [run["offsets"] for run in series.runs if "offsets" in run]
        means = [[m for o in measured for m in _known(metrics.mean(o[k]))] for k in results.OFFSETS]
        rows += [[series.name, *means]] if any(means) else []
    return Table("offset distances", ["", *OFFSETS.values()], rows, decimals=4)


def confused(series: Series, most: int = 10) -> Table:
    """Counts are exact, so a pair must be among those that every run recorded."""
    counts = [
        {(a, b): n for a, b, n in run["confused"]} for run in series.runs if "confused" in run
    ]
    pairs = [
        pair
        for pair in (counts[0] if counts else ())
        if all(pair in of_series for of_series in counts)
    ]
    pairs.sort(key=lambda pair: -sum(of_series[pair] for of_series in counts))
    names = series.results.get("classes", [])
    rows = [
        [names[a], names[b], [of_series[a, b] for of_series in counts]] for a, b in pairs[:most]
    ]
    return Table("most confused pairs", ["gold", "predicted", "rows"], rows, decimals=1)


def main_tables(comparison: Comparison, everything: bool = False) -> list[Table]:
    """The accuracy and a summary under each rule and, if asked, the other measures."""
    kinds = [accuracy, summary, differences, *[forgetting, first_task_errors] * everything]
    tables = [kind(comparison, rule) for kind, rule in itertools.product(kinds, comparison.rules)]
    return [table for table in [*tables, *[offsets(comparison)] * everything] if table.rows]


PAIRED = "points", "95% interval", "ahead in orders", "verdict"
FORGETTING = {"eq15": "forgetting (Eq. 15)", "best_minus_last": "forgetting (best minus last)"}
_CHANGES = {"backward_transfer": "backward transfer", **FORGETTING}
OFFSETS = dict(zip(results.OFFSETS, ("AOD of rows", "AOD of prototypes", "ROD"), strict=True))


def _by_task(title: str, corner: str, rows: Sequence[tuple[str, Sequence[Cell]]]) -> Table:
    tasks = max((len(cells) for _, cells in rows), default=0)
    return Table(
        title, [corner, *_numbers(tasks)], [[name, *values] for name, values in rows if values]
    )


def _numbers(count: int) -> list[str]:
    return [str(number + 1) for number in range(count)]


def _known(value: float | None) -> list[float]:
    return [] if value is None else [value]
