"""Rewrites the generated tables of the results pages and the README, and the README's plot.

    python experiments/results_page.py

It reads experiments/results/, and changes only the text between `<!-- NAME -->` and `<!-- end -->`.
"""

import dataclasses
import json
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from cl_jax.runs.report import comparison, formats, published, tables
from cl_jax.runs.report.comparison import Comparison, Series
from cl_jax.runs.report.paired import Paired
from cl_jax.runs.report.tables import Cell, Table

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs/results.md", ROOT / "experiments/README.md"
RULES = "all_seen", "candidates"
ALL_ROWS = "relations", "agckd_paper/all_rows", "h100"
HEADLINE_METHODS = "frozen", "agckd", "analytic", "agckd_plus"


def load(*folders: str) -> list[Comparison]:
    """Where a method ran on several machines, the series with the most orders stands for it."""
    found = []
    for own in comparison.load([ROOT / "experiments/results" / folder for folder in folders]):
        longest = {name(s): s for s in sorted(own.series, key=lambda series: len(series.runs))}
        found.append(dataclasses.replace(own, series=[longest[key] for key in sorted(longest)]))
    return [own for own in found if not own.title.startswith("newsgroups")]


def name(series: Series) -> str:
    """Without the settings that final figures do not depend on, beyond rounding."""
    incidental = r", (eval[.]\w+=\w+|encoder.name=bert-base-uncased-float16)"
    return f"`{re.sub(incidental, '', series.name)}`"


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
    for own in (own for own in load(*ALL_ROWS) if own.title.endswith(" 5-shot")):
        large = "base100" in own.title
        rule, among = ("all_seen", "All relations") if large else ("candidates", "About ten")
        rivals = [r for r in published_finals(own) if r[1] == rule and "Joint" not in r[0]]
        best, _, figure = max(rivals, key=lambda rival: rival[2])
        finals = {name(s).strip("`"): [statistics.fmean(s.finals(rule))] for s in own.series}
        data = "FewRel" if own.title.startswith("fewrel") else "TACRED"
        ours = [finals.get(method, "") for method in HEADLINE_METHODS]
        rows.append(
            [data, "100" if large else "5", among, *ours, f"{figure:.1f} ({best.split()[0]})"]
        )
    methods = ["Untrained BERT", *(f"`{method}`" for method in HEADLINE_METHODS[1:])]
    headers = ["Data", "First batch's rows", "Chooses among", *methods, "Best published"]
    return Table("", headers, rows, decimals=1)


def all_rows() -> Table:
    rows: list[list[Cell]] = []
    for own in load(*ALL_ROWS):
        for series in own.series:
            device = "H100" if "H100" in series.results["hardware"]["device"] else "CPU"
            scores = (with_error(series, rule) for rule in RULES)
            rows.append([own.title, name(series), f"{len(series.runs)}, {device}", *scores])
        for method, rule, figure in published_finals(own):
            rows.append([own.title, method, "", *([figure] if r == rule else "" for r in RULES)])
    return Table("", ["Data, protocol", "Method", "Orders", *(f"`{r}`" for r in RULES)], rows)


def paired() -> Table:
    (own,) = (own for own in load("h100") if own.title == "fewrel, uniform, 5-shot")
    whole, *others = sorted(own.series, key=lambda series: len(series.name))
    rows: list[list[Cell]] = [
        [name(other), f"`{rule}`", *tables.paired(Paired.of(whole, other, rule))]
        for other in others
        for rule in RULES
    ]
    return Table("", ["`agckd` over", "Rule", *map(str.capitalize, tables.PAIRED)], rows)


def tuning(folder: str) -> Table:
    (own,) = load(folder)
    ranked = sorted(own.series, key=lambda series: -series.finals("all_seen")[0])
    rows = [[name(s), *(with_error(s, r) for r in RULES), offset(s, "aod")] for s in ranked]
    return Table("", ["Method", *(f"`{r}`" for r in RULES), "AOD"], rows)


def variants(folder: str) -> Table:
    (own,) = load(folder)
    rows = [
        [name(s), *(with_error(s, rule) for rule in RULES), offset(s, "prototype_aod")]
        for s in own.series
    ]
    return Table("", ["Method", *(f"`{rule}`" for rule in RULES), "Prototypes' AOD"], list(rows))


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


def result(name: str) -> Any:
    return json.loads((ROOT / "experiments/results" / name).read_text())


def texts() -> Table:
    baselines = result("text_baselines.json")["accuracy"]
    baselines |= result("text_baselines_complaints.json")["accuracy"]
    rows: list[list[Cell]] = [
        [
            key.partition(",")[0],
            *(f"{found[count]:,}" for count in ("rows", "test_rows")),
            [found.get("macro_f1", found.get("micro_f1"))],
            *([baselines[key][peer]] for peer in ("tf_idf", "embedding")),
            f"{found['accuracy_with_abstaining']:.1f}" if "auroc" in found else "",
            f"{found['auroc']:.2f}" if "auroc" in found else "",
        ]
        for key, found in result("text_suite.json")["accuracy"].items()
    ]
    headers = ["Data", "Taught rows", "Test rows", "cl_jax", "TF-IDF", "Embedding"]
    return Table("", [*headers, "Accuracy, abstaining", "AUROC"], rows, decimals=1)


def changes() -> Table:
    sets = result("text_changes.json")["changes"]
    names = [name for name, costs in sets["banking77"].items() if isinstance(costs, dict)]
    rows: list[list[Cell]] = [["Bare", *(f"{found['bare']:.1f}" for found in sets.values())]]
    for name in names:
        rows.append([name, *(f"{max(found[name].values()):.1f}" for found in sets.values())])
    return Table("", ["Change", *sets], rows)


def mechanisms() -> Table:
    gains: dict[str, list[tuple[float, str]]] = {}
    for data, found in result("ablations.json").items():
        for mechanism in [name for name in found if name != "all on"] * ("all on" in found):
            listed = [(gain, f"{measure}, {data}") for measure, gain in found[mechanism].items()]
            gains.setdefault(mechanism, []).extend(listed)
    rows: list[list[Cell]] = [
        [
            mechanism,
            *(f"{gain:+.1f} ({where})" for gain, where in (max(listed), min(listed))),
            "Yes" if max(listed)[0] > 1 else "See below" if "lists" in mechanism else "No",
        ]
        for mechanism, listed in gains.items()
    ]
    return Table("", ["Mechanism", "Largest gain", "Smallest", "Stays"], rows)


TABLES: dict[str, Callable[[], Table]] = {
    "headline": headline,
    "texts": texts,
    "changes": changes,
    "mechanisms": mechanisms,
    "all_rows": all_rows,
    "ablation": lambda: tuning("relations_dev"),
    "class_means": lambda: tuning("agckd_dev"),
    "tacred_variants": lambda: variants("tacred_variants"),
    "large": lambda: tuning("large/fewrel"),
    "large_tacred": lambda: tuning("large/tacred"),
    "large_dev": lambda: tuning("large_dev"),
    "sampled": sampled,
    "paired": paired,
    "rivals": lambda: tuning("rivals_dev"),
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
