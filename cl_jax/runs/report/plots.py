"""The figures of a comparison. A series has the same colour in each."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cl_jax.runs.report import published, tables
from cl_jax.runs.report.comparison import Comparison, Series

_MARKERS = "osD^vP*X"
_WIDTH, _HEIGHT, _LINE = 10.0, 3.6, 0.22


def accuracy_curves(comparison: Comparison) -> Figure:
    figure, axes = _panels(len(comparison.rules))
    for rule, panel in zip(comparison.rules, axes, strict=True):
        last = max(len(series.runs[0]["test_rows_by_task"]) for series in comparison.series)
        for series, style in _styled(comparison):
            columns = series.columns("accuracy", rule)
            _curve(panel, columns, style, last - len(columns) if series.runs[0]["complete"] else 0)
        others = published.figures(comparison, rule)
        for marker, (name, values) in zip(_MARKERS, others.items(), strict=False):
            style = {"label": name, "color": "0.5", "marker": marker, "fillstyle": "none"}
            _curve(panel, [[] if v is None else [v] for v in values], style | {"linestyle": ":"})
        panel.set(title=rule, xlabel="after task", ylabel="accuracy (%)")
    return _with_legend(figure)


def final_accuracy(comparison: Comparison) -> Figure:
    """The ablation plot: each run is a dot, and the bar is the mean's sampling error."""
    shown = [(series, style) for series, style in _styled(comparison) if series.finals("all_seen")]
    figure, axes = _panels(len(comparison.rules), 1.2 + 0.32 * len(shown), sharey=True)
    for rule, panel in zip(comparison.rules, axes, strict=True):
        for row, (series, style) in enumerate(shown):
            finals, error, color = series.finals(rule), series.sampling_error(rule), style["color"]
            panel.errorbar(np.mean(finals), row, xerr=error, fmt="|", color=color, markersize=14)
            panel.plot(finals, [row] * len(finals), "o", color=color, alpha=0.6, markersize=4)
        panel.set(title=rule, xlabel="final accuracy (%)", ylim=(len(shown) - 0.4, -0.6))
        panel.set_yticks(range(len(shown)), [_plain(series.name) for series, _ in shown])
    return figure


def forgetting(comparison: Comparison) -> Figure:
    figure, axes = _panels(len(tables.FORGETTING), sharey=True)
    for (kind, title), panel in zip(tables.FORGETTING.items(), axes, strict=True):
        for series, style in _styled(comparison):
            _curve(panel, series.columns("forgetting", kind, "all_seen"), style)
        panel.set(title=title, xlabel="of task", ylabel="points, by all_seen")
    return _with_legend(figure)


def offsets(comparison: Comparison) -> Figure:
    figure, axes = _panels(len(tables.OFFSETS))
    for (key, title), panel in zip(tables.OFFSETS.items(), axes, strict=True):
        for series, style in _styled(comparison):
            _curve(panel, series.columns("offsets", key), style)
        panel.set(title=title, xlabel="during task", ylim=(0, None))
    return _with_legend(figure)


def matrix(series: Series) -> Figure:
    """The mean over runs of the accuracy on each task after each task, by `all_seen`."""
    size = len(series.runs[0]["matrices"]["all_seen"])
    square = [
        [[*row, *[None] * (size - len(row))] for row in run["matrices"]["all_seen"]]
        for run in series.runs
    ]
    means = np.ma.masked_invalid(np.array(square, float)).mean(axis=0)
    figure = Figure(figsize=(4.4, 4), layout="constrained")
    panel, edges, ticks = figure.subplots(), np.arange(size + 1) + 0.5, range(1, size + 1)
    panel.pcolormesh(edges, edges, means, cmap="Blues", vmin=0, vmax=100)
    for row, column in np.argwhere(~np.ma.getmaskarray(means)):
        value = means[row, column]
        color = "white" if value > 60 else "black"
        panel.text(column + 1, row + 1, f"{value:.0f}", ha="center", va="center", color=color)
    panel.set(xlabel="on task", ylabel="after task", xticks=ticks, yticks=ticks)
    panel.invert_yaxis()
    panel.spines[:].set_visible(False)
    return figure


def svg(figure: Figure) -> bytes:
    """The same bytes for the same figure."""
    with matplotlib.rc_context({"svg.hashsalt": "cl_jax"}):
        figure.savefig(data := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return data.getvalue()


def _panels(count: int, height: float = _HEIGHT, sharey: bool = False) -> tuple[Figure, Any]:
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    axes = figure.subplots(1, count, squeeze=False, sharey=sharey)[0]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="0.92")
    return figure, axes


def _styled(comparison: Comparison) -> Iterator[tuple[Series, dict[str, str]]]:
    for index, series in enumerate(comparison.series):
        marker = _MARKERS[index // 10 % len(_MARKERS)]
        yield series, {"label": _plain(series.name), "color": f"C{index % 10}", "marker": marker}


def _curve(panel: Any, columns: Sequence[Sequence[float]], style: Any, skip: int = 0) -> None:
    """The mean at each task, in a band of one standard deviation."""
    known = {task: values for task, values in enumerate(columns, skip + 1) if values}
    if known:
        means = np.array([np.mean(values) for values in known.values()])
        band = np.array([np.std(v, ddof=1) if len(v) > 1 else 0 for v in known.values()])
        panel.plot(list(known), means, markersize=4, linewidth=1.4, **style)
        panel.fill_between(
            list(known), means - band, means + band, color=style["color"], alpha=0.15
        )
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _with_legend(figure: Figure) -> Figure:
    """Under each panel, what only it shows; under them all, what they share."""
    labels = [{line.get_label(): line for line in panel.lines} for panel in figure.axes]
    shared = {k: line for k, line in labels[0].items() if all(k in of_panel for of_panel in labels)}
    for panel, of_panel in zip(figure.axes, labels, strict=True):
        if alone := [line for label, line in of_panel.items() if label not in shared]:
            panel.legend(handles=alone, fontsize="small", frameon=False)
    if shared:
        columns = max(1, min(4, 110 // (max(len(str(label)) for label in shared) + 6)))
        lines = list(shared.values())
        figure.legend(handles=lines, loc="outside lower center", ncols=columns, frameon=False)
        figure.set_figheight(_HEIGHT + _LINE * -(-len(shared) // columns))
    return figure


def _plain(text: str) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return text.replace("$", r"\$")
