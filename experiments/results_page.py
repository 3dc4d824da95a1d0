"""Rewrites the relation tables of docs/results.md and the README, and the README's plot.

    python experiments/results_page.py

It reads experiments/results/, and changes only the text between `<!-- NAME -->` and `<!-- end -->`.
"""

import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from matplotlib.figure import Figure

from cl_jax.runs.report import comparison, formats, published
from cl_jax.runs.report.comparison import Comparison, Series
from cl_jax.runs.report.tables import Cell, Table

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs/results.md"
RULES = "all_seen", "candidates"
ALL_ROWS = "relations", "agckd_paper/all_rows"
HEADLINE_METHODS = "agckd_plus", "analytic", "agckd"


def load(*folders: str) -> list[Comparison]:
    found = comparison.load([ROOT / "experiments/results" / folder for folder in folders])
    return sorted(found, key=lambda own: re.sub(r"\d+", lambda n: n[0].zfill(4), own.title))


def name(series: Series) -> str:
    """The final figures do not depend on how many rows the earlier evaluations took."""
    return f"`{re.sub(r', eval[.]per_class=[0-9]+', '', series.name)}`"


def with_error(series: Series, rule: str) -> str:
    return f"{formats.spread(series.finals(rule))} ({series.sampling_error(rule):.1f})"


def over_tasks(series: Series, *path: str) -> float:
    return statistics.fmean(value for task in series.columns(*path) for value in task)


def offset(series: Series, key: str) -> str:
    return f"{over_tasks(series, 'offsets', key):.3f}"


def published_finals(own: Comparison) -> Iterator[tuple[str, str, float]]:
    for rule in RULES:
        for method, values in published.figures(own, rule).items():
            yield method, rule, values[-1] or 0.0


def headline() -> Table:
    rows: list[list[Cell]] = []
    for own in load(*ALL_ROWS):
        rule = "all_seen" if "base100" in own.title else "candidates"
        rivals = [r for r in published_finals(own) if r[1] == rule and "Joint" not in r[0]]
        best, _, figure = max(rivals, key=lambda rival: rival[2])
        finals = {name(series).strip("`"): series for series in own.series}
        ours = [finals[m].finals(rule) if m in finals else "" for m in HEADLINE_METHODS]
        rows.append([own.title, f"`{rule}`", *ours, f"{figure:.2f} ({best.split()[0]})"])
    methods = [f"`{method}`" for method in HEADLINE_METHODS]
    return Table("", ["Data, protocol", "Rule", *methods, "Best published"], rows)


def all_rows() -> Table:
    rows: list[list[Cell]] = []
    for own in load(*ALL_ROWS):
        for series in own.series:
            orders = ", ".join(str(run["order"]) for run in series.runs)
            rows.append([own.title, name(series), orders, *(with_error(series, r) for r in RULES)])
        for method, rule, figure in published_finals(own):
            rows.append([own.title, method, "", *([figure] if r == rule else "" for r in RULES)])
    return Table("", ["Data, protocol", "Method", "Orders", *(f"`{r}`" for r in RULES)], rows)


def tuning(folder: str) -> Table:
    (own,) = load(folder)
    ranked = sorted(own.series, key=lambda series: -series.finals("all_seen")[0])
    rows = [[name(s), *(with_error(s, r) for r in RULES), offset(s, "aod")] for s in ranked]
    return Table("", ["Method", *(f"`{r}`" for r in RULES), "AOD"], rows)


def sampled() -> Table:
    rows: list[list[Cell]] = []
    for own in load("agckd_paper/25_rows"):
        for series in own.series:
            scores = [with_error(series, rule) for rule in RULES]
            forgetting = over_tasks(series, "forgetting", "eq15", "candidates")
            offsets = [offset(series, key) for key in ("aod", "rod")]
            rows.append([own.title, name(series), *scores, [forgetting], *offsets])
    headers = ["Data", "Method", *(f"`{r}`" for r in RULES), "Forgetting", "AOD", "ROD"]
    return Table("", headers, rows)


TABLES: dict[str, Callable[[], Table]] = {
    "headline": headline,
    "all_rows": all_rows,
    "ablation": lambda: tuning("relations_dev"),
    "class_means": lambda: tuning("agckd_dev"),
    "sampled": sampled,
}


def markdown(table: Table) -> str:
    """Unpadded, so that a new figure changes one line."""
    lines = [table.headers, ["---"] * len(table.headers), *formats.cells(table)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def filled(page: Path) -> str:
    def block(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{markdown(TABLES[match[1]]())}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", block, page.read_text("utf-8"), flags=re.S)


def plot() -> Figure:
    """Final accuracy under `base100`, the one point at which all methods share their test rows."""
    figure = Figure(figsize=(9, 2.7), layout="constrained")
    shown = [own for own in load(*ALL_ROWS) if "base100" in own.title]
    for panel, own in zip(figure.subplots(1, len(shown)), shown, strict=True):
        points = [(value, 0.0, method, "0.55") for method, _, value in published_finals(own)]
        for series in own.series:
            mean, error = statistics.fmean(series.finals(RULES[0])), series.sampling_error(RULES[0])
            points.append((mean, error or 0.0, name(series).strip("`"), "C0"))
        for value, error, label, color in sorted(points):
            panel.errorbar(value, label, xerr=error or None, fmt="o", color=color)
        panel.set(title=own.title, xlabel="final accuracy (%) by all_seen")
        panel.margins(y=0.12)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="0.92")
    return figure


def main() -> None:
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
    plot().savefig(ROOT / "docs/accuracy.png", dpi=100)


if __name__ == "__main__":
    main()
