"""Which runs may be averaged (a `Series`), and which may stand side by side (a `Comparison`)."""

import dataclasses
import json
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_jax import configs, methods
from cl_jax._util.sorting import natural
from cl_jax.core import metrics
from cl_jax.runs import results
from cl_jax.runtime.errors import warn

Run = Mapping[str, Any]
_REPEATS = ("config.seed", *results.INCIDENTAL)


@dataclasses.dataclass(frozen=True)
class Series:
    """Finished runs that differ only in order and seed, or one unfinished run.

    Attributes:
      results: the header that they share.
    """

    name: str
    results: results.Results
    runs: Sequence[Run]

    def columns(self, *path: str) -> list[list[float]]:
        """For each entry of the list at `path`, the values of the runs that recorded one."""
        lists = []
        for found in self.runs:
            for key in path:
                found = found.get(key, {})
            lists += [found] if found else []
        return [[v for v in column if v is not None] for column in zip(*lists, strict=True)]

    def finals(self, rule: str) -> list[float]:
        return self.columns("accuracy", rule)[-1] if self.runs[0]["complete"] else []

    def sampling_error(self, rule: str) -> float | None:
        """The standard error that the test rows leave in the final accuracy. Runs share them."""
        if (accuracy := metrics.mean(self.finals(rule))) is None:
            return None
        return math.sqrt(accuracy * (100 - accuracy) / self.runs[0]["test_rows"])


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Series on the same data, protocol and shots.

    Attributes:
      settings: those that are not the default and that all the series share.
    """

    title: str
    settings: str
    series: Sequence[Series]

    @property
    def rules(self) -> list[str]:
        return list(self.series[0].runs[0]["accuracy"])


def load(locations: Sequence[Path]) -> list[Comparison]:
    """Sorts the runs in results files, or anywhere below folders."""
    files = {path: results.read(path) for path in results.find(locations)}
    for path in (path for path, entry in files.items() if not entry["runs"]):
        warn(f"{path}: no task has finished.")
    started = [item for item in files.items() if item[1]["runs"]]
    groups = _grouped(started, lambda key: key.startswith(("config.data.", "data.")))
    titles = _distinct([_title(group[0][1]) for group in groups], "other data files")
    found = [_comparison(title, group) for title, group in zip(titles, groups, strict=True)]
    return sorted(found, key=lambda entry: natural(entry.title))


_File = tuple[Path, results.Results]


def _grouped(files: Iterable[_File], counts: Callable[[str], bool]) -> list[list[_File]]:
    groups: dict[str, list[_File]] = {}
    for file in files:
        of_run = {
            k: v for k, v in results.identity(file[1]).items() if k not in _REPEATS and counts(k)
        }
        groups.setdefault(json.dumps(of_run, sort_keys=True), []).append(file)
    return list(groups.values())


def _comparison(title: str, files: Sequence[_File]) -> Comparison:
    groups = _grouped(files, lambda key: True)
    # A file may lack a key that others of its series have, such as the class names.
    headers = [dict(ChainMap(*(item for _, item in group))) for group in groups]
    changes = [_changes(header["config"]) for header in headers]
    shared = {k: v for k, v in changes[0].items() if all((k, v) in c.items() for c in changes)}
    names = [
        ", ".join([header["config"]["method"]["name"], *_spell(item, without=shared)])
        + " (no retrieval)" * (header.get("unlabelled") == {"rows": 0})
        + " (with descriptions)" * ("descriptions" in header)
        for header, item in zip(headers, changes, strict=True)
    ]
    series = []
    for name, header, group in zip(_distinct(names, "other encoder"), headers, groups, strict=True):
        runs = _runs(group)
        if finished := [run for run in runs if run["complete"]]:
            series.append(Series(name, header, finished))
        for run in (run for run in runs if not run["complete"]):
            series.append(Series(f"{name} (order {run['order']}, unfinished)", header, [run]))
    return Comparison(
        title, ", ".join(_spell(shared)), sorted(series, key=lambda item: natural(item.name))
    )


def _runs(files: Sequence[_File]) -> list[Run]:
    """One run for each seed and order: the one that got furthest. Equal runs count once."""
    found = [
        (path, result["config"]["seed"], run) for path, result in files for run in result["runs"]
    ]
    kept: dict[tuple[int, int], tuple[Path, Run]] = {}
    for path, seed, run in sorted(found, key=lambda item: -len(item[2]["test_rows_by_task"])):
        first, same = kept.setdefault((run["order"], seed), (path, run))
        if same is not run:
            warn(f"{path} repeats order {run['order']} of {first}, and is counted once.")
    distinct: dict[str, Run] = {}
    for (order, seed), (path, run) in sorted(kept.items()):
        figures = json.dumps([order, *map(run.get, ("matrices", "offsets", "confused"))])
        if (first_seed := distinct.setdefault(figures, {**run, "seed": seed})["seed"]) != seed:
            warn(
                f"{path}: seed {seed} gave the very same run as seed {first_seed}, so it is "
                "counted once. This method and data leave nothing to the seed."
            )
    return list(distinct.values())


def _title(header: results.Results) -> str:
    data = header["config"]["data"]
    folder = Path(data["dir"] or data["name"]).name
    folder = "/".join(Path(data["train"]).parts[-2:]) if data["train"] else folder
    words = [data["name"] if folder == data["name"] else f"{data['name']} from {folder}"]
    words += [data["protocol"]] if data["name"] in ("fewrel", "tacred") else []
    words += [f"{data['shots']}-shot"] if data["shots"] else []
    default = configs.Settings().data.model_dump()
    others = {key: value for key, value in data.items() if value != default[key]}
    return ", ".join(
        [*words, *_spell(others, without=("name", "protocol", "shots", *results.PATHS))]
    )


def _changes(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are not at their default. Those of an outside method have none known."""
    name = config["method"]["name"]
    sections = {"method": {"name": name}} if name in methods.PACKAGED else {}
    sections |= {"model": {}} if config["model"] else {}
    sections |= {"data": {"name": config["data"]["name"]}}
    default = configs.resolve(sections).model_dump(mode="json")
    known = results.flatten(default if name in methods.PACKAGED else default | {"method": {}})
    changes = {
        key: value
        for key, value in results.flatten(config).items()
        if value != known.get(key, ...)
        and f"config.{key}" not in _REPEATS
        and not key.startswith(("data.", "method.name"))
    }
    return changes | ({"model": "transformer"} if config["model"] else {})


def _spell(settings: Mapping[str, Any], without: Iterable[str] = ()) -> list[str]:
    return [f"{k.removeprefix('method.')}={v}" for k, v in settings.items() if k not in without]


def _distinct(names: Sequence[str], why: str) -> list[str]:
    """Marks the repeats of a name, which only hashes tell apart."""
    repeats = (names[:index].count(name) for index, name in enumerate(names))
    return [f"{name} ({why} {n})" if n else name for name, n in zip(names, repeats, strict=True)]
