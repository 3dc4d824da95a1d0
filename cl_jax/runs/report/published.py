"""Other people's figures, for the runs that they can be compared with."""

import tomllib
from importlib import resources

from cl_jax.runs.report.comparison import Comparison

_TASKS, _SHOTS = 8, 5


def figures(comparison: Comparison, rule: str) -> dict[str, list[float | None]]:
    """Each published method's accuracy by task, under this rule, protocol, data and encoder."""
    table = tomllib.loads((resources.files(__package__) / "published.toml").read_text("utf-8"))
    first = comparison.series[0].results
    data, known = first["config"]["data"], table["sha256"]
    same_files = set(known.get(data["name"], [None])) <= set(
        first["data"].get("sha256", {}).values()
    )
    encoders = {
        h for series in comparison.series for h in series.results["encoder"]["sha256"].values()
    }
    if (
        data["shots"] != _SHOTS
        or data["holdout"]
        or not same_files
        or encoders.isdisjoint(known["encoder"])
    ):
        return {}
    return {
        f"{row['method']} (published)": [None] * (_TASKS - len(values)) + values
        for row in table["figures"]
        if (row["protocol"], row["rule"]) == (data["protocol"], rule)
        and (values := row.get(data["name"]))
    }
