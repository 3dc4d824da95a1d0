"""Tables as terminal text, Markdown, LaTeX or CSV."""

import csv
import io
import statistics
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from cl_jax.runs.report.comparison import Comparison
from cl_jax.runs.report.tables import Cell, Table, main_tables


def spread(values: Sequence[float | None], decimals: int = 2) -> str:
    """The mean, and the sample standard deviation of two or more values."""
    known = [value for value in values if value is not None]
    figures = _mean_and_deviation(known) if known else []
    return " ± ".join(f"{figure:z.{decimals}f}" for figure in figures)


def cells(table: Table) -> list[list[str]]:
    """The rows as text, each as long as the headers."""
    rows = ([*row, *[""] * (len(table.headers) - len(row))] for row in table.rows)
    return [[c if isinstance(c, str) else spread(c, table.decimals) for c in row] for row in rows]


def layout(table: Table, form: str = "text") -> str:
    """The table without its title."""
    rows, style = cells(table), {"text": "simple", "markdown": "pipe", "latex": "latex_booktabs"}
    if form == "markdown":
        rows = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    sides = ["left", *["right"] * (len(table.headers) - 1)]
    text = tabulate(rows, table.headers, style[form], disable_numparse=True, colalign=sides)
    return text.replace("±", r"$\pm$") if form == "latex" else text


def render(comparisons: Sequence[Comparison], form: str = "text", everything: bool = False) -> str:
    found = [
        (compared, table) for compared in comparisons for table in main_tables(compared, everything)
    ]
    if form == "csv":
        return _csv(found)
    prefix = {"text": "", "markdown": "### ", "latex": "% "}[form]
    sections = []
    for compared, table in found:
        title = f"{prefix}{compared.title}: {table.title}" + (
            compared.settings and f" ({compared.settings})"
        )
        sections.append(title + ("\n\n" if form == "markdown" else "\n") + layout(table, form))
    return "\n\n".join(sections)


def _csv(found: Sequence[tuple[Comparison, Table]]) -> str:
    """One line a figure, for a data frame."""

    def lines(table: Table) -> Iterator[list[Cell]]:
        for name, *row in table.rows:
            for header, cell in zip(table.headers[1:], row, strict=False):
                if cell:
                    texts = cell if isinstance(cell, str) else spread(cell, table.decimals)
                    yield [table.title, name, header, *texts.partition(" ± ")[::2]]

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["data", "settings", "table", "method", "column", "value", "deviation"])
    writer.writerows(
        [compared.title, compared.settings, *line] for compared, t in found for line in lines(t)
    )
    return text.getvalue().rstrip("\n")


def _mean_and_deviation(values: Sequence[float]) -> list[float]:
    return [statistics.fmean(values), *([statistics.stdev(values)] if len(values) > 1 else [])]
