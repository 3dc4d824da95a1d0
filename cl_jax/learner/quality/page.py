"""One self-contained page on a model's quality, for a reader who does not program."""

import collections
import dataclasses
import io
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from cl_jax._util import atomic
from cl_jax.learner.quality.evaluation import percent, percent_interval
from cl_jax.learner.quality.judged import JudgedRow
from cl_jax.learner.quality.results import Difference, Evaluation
from cl_jax.learner.storage.version import Version

_CONFUSIONS_SHOWN = 15
_ROWS_A_CONFUSION = 5
_LONGEST_TEXT = 300
_FEWEST_ON_CURVE = 10
_SCORE_BINS = np.linspace(0, 1, 6)
_OLD_COLOUR = "#8a8f98"
_NEW_COLOUR = "#1f63b5"


@dataclasses.dataclass
class Series:
    """One version's answers. Of a row with several labels, the page judges the best guess."""

    number: int
    threshold: float
    rows: Sequence[JudgedRow]

    def ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """Gives the scores from high to low, and whether each row's best label is right."""
        rows = sorted((row for row in self.rows if row.best), key=lambda row: -row.score)
        return np.array([row.score for row in rows]), np.array([r.has_it for r in rows], bool)

    def summary(self, threshold: float | None = None) -> dict[str, Any]:
        """Gives the figures at a threshold; by default, those of the answers as they were given."""
        if threshold is None:
            answered = [row for row in self.rows if row.is_answered]
        else:
            answered = [row for row in self.rows if row.best and row.score >= threshold]
        right = sum(row.has_it for row in answered)
        return {
            "number": self.number,
            "threshold": self.threshold if threshold is None else threshold,
            "answered": len(answered),
            "wrong": len(answered) - right,
            "coverage": percent(len(answered), len(self.rows)),
            "coverage_interval": percent_interval(len(answered), len(self.rows)),
            "precision": percent(right, len(answered)),
            "precision_interval": percent_interval(right, len(answered)),
        }


def write(
    path: Path,
    model: str,
    file: str,
    series: Sequence[Series],
    version: Version,
    figures: Evaluation | Difference,
) -> None:
    """The last of the series is the version that the page is about."""
    import jinja2  # Late, like matplotlib: most commands write no page.

    latest = series[-1]
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    html = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        model=model,
        file=file,
        rows=len(latest.rows),
        summaries=[one.summary() for one in series],
        thresholds=[latest.summary(value) for value in (0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95)],
        promise=version.rule.target,
        figures=figures,
        confusions=_confusions(latest),
        trade_off=_svg(series, _draw_trade_off),
        calibration=_svg(series, _draw_calibration),
    )
    with atomic.writing(path) as output:
        output.write(html.encode(errors="backslashreplace"))


def _confusions(series: Series) -> list[dict[str, Any]]:
    by_pair: dict[Any, list[dict[str, Any]]] = collections.defaultdict(list)
    for row in series.rows:
        if row.is_answered and not row.has_it:
            text = row.record.marked()
            shown = text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
            by_pair[row.name, row.best].append({"text": shown, "score": row.score})
    commonest = sorted(by_pair.items(), key=lambda item: (-len(item[1]), item[0]))
    return [
        {
            "gold": gold,
            "answer": answer,
            "count": len(rows),
            "rows": sorted(rows, key=lambda row: -row["score"])[:_ROWS_A_CONFUSION],
        }
        for (gold, answer), rows in commonest[:_CONFUSIONS_SHOWN]
    ]


def _svg(series: Sequence[Series], draw: Any) -> str:
    """A plot holds no text of the user's, so the page may include it unescaped."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.6, 3.4), layout="constrained")
    axes = figure.subplots()
    for one, colour in zip(series[::-1], (_NEW_COLOUR, _OLD_COLOUR), strict=False):
        draw(axes, one, colour)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    if len(series) > 1:
        axes.legend(frameon=False)
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]


def _draw_trade_off(axes: Any, series: Series, colour: str) -> None:
    _, is_right = series.ranked()
    answered = np.arange(1, len(is_right) + 1)
    first = min(_FEWEST_ON_CURVE, len(is_right) // 2)
    shown = np.unique(np.linspace(first, len(is_right) - 1, 300).astype(int))[: len(is_right)]
    coverage = 100 * answered[shown] / len(series.rows)
    precision = 100 * is_right.cumsum()[shown] / answered[shown]
    axes.plot(coverage, precision, color=colour, label=f"version {series.number}")
    summary = series.summary()
    if summary["answered"]:
        axes.plot(summary["coverage"], summary["precision"], "o", color=colour, markersize=8)
    axes.set(xlabel="Coverage: rows answered (%)", ylabel="Precision: answers right (%)")
    axes.set_xlim(0, 102)


def _draw_calibration(axes: Any, series: Series, colour: str) -> None:
    scores, is_right = series.ranked()
    bins = np.digitize(scores, _SCORE_BINS[1:-1])
    groups = [bins == number for number in np.unique(bins)]
    promised = [100 * scores[group].mean() for group in groups]
    observed = np.array([100 * is_right[group].mean() for group in groups])
    ends = [percent_interval(int(is_right[group].sum()), int(group.sum())) for group in groups]
    errors = np.abs(np.reshape(ends, (-1, 2)).T - observed)
    axes.plot([0, 100], [0, 100], ":", color="0.6")
    axes.errorbar(
        promised, observed, errors, fmt="o-", color=colour, label=f"version {series.number}"
    )
    axes.set(xlabel="The model's score (%)", ylabel="Rows whose best label is right (%)")
