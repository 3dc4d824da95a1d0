"""One HTML page that needs no other file and no network."""

import base64
from collections.abc import Sequence

import jinja2
from matplotlib.figure import Figure

from cl_jax.runs.report import formats, plots, tables
from cl_jax.runs.report.comparison import Comparison


def render(comparisons: Sequence[Comparison]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"cells": formats.cells, "uri": _uri}
    template = environment.get_template("page.html")
    return template.render(comparisons=comparisons, plots=plots, tables=tables)


def _uri(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.svg(figure)).decode()
