"""The `results.json` format."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_jax import configs, methods
from cl_jax._util import atomic
from cl_jax.core import metrics
from cl_jax.core.retired import method_settings
from cl_jax.runtime.errors import UserError

FORMAT = 1
NAME = "results.json"
OFFSETS = ("aod", "prototype_aod", "rod")
# Keys of `identity` that do not change an order's figures.
PATHS = "dir", "train", "test", "descriptions"
INCIDENTAL = ("config.orders", *(f"config.data.{key}" for key in PATHS))
# The file's JSON, and one entry of its `runs`. docs/experiments.md lists the keys.
Results = dict[str, Any]
Run = dict[str, Any]


def summarize(order: int, tasks: int, records: Sequence[Mapping[str, Any]]) -> Run:
    """One entry of `runs`, from the loop's record of each task learnt so far out of `tasks`."""

    def by_rule(key: str) -> dict[str, list[Any]]:
        return {rule: [record[key][rule] for record in records] for rule in records[0][key]}

    matrices, forgetting = by_rule("by_task"), _forgetting(by_rule("by_task_on_sample"))
    return {
        "order": order,
        "complete": len(records) == tasks,
        "seconds": round(sum(record["seconds"] for record in records), 2),
        "train_seconds": round(sum(record["train_seconds"] for record in records), 2),
        "test_rows": records[-1]["test_rows"],
        "test_rows_by_task": [record["test_rows"] for record in records],
        "accuracy": by_rule("accuracy"),
        "average_accuracy": {rule: metrics.mean(m[-1]) for rule, m in matrices.items()},
        "average_forgetting": {
            rule: metrics.mean(values) for rule, values in forgetting["best_minus_last"].items()
        },
        "matrices": matrices,
        "forgetting": forgetting,
        "within_first_task": by_rule("within_first_task"),
        "offsets": {key: [record.get(key) for record in records] for key in OFFSETS},
        "confused": records[-1]["confused"],
    }


def _forgetting(matrices: Mapping[str, metrics.Matrix]) -> dict[str, Any]:
    kinds = {
        "eq15": metrics.eq15_forgetting,
        "best_minus_last": metrics.best_minus_last,
        "backward_transfer": metrics.backward_transfer,
    }
    return {name: {rule: of(m) for rule, m in matrices.items()} for name, of in kinds.items()}


def read(location: Path) -> Results:
    """Reads a results file, or the one in a run folder."""
    path = location / NAME if location.is_dir() else location
    try:
        results = json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(results, dict) or not isinstance(results.get("format"), int):
        raise UserError(f"{path} is not a cl_jax results file: it has no format number.")
    if results["format"] > FORMAT:
        raise UserError(f"{path} has format {results['format']}; upgrade cl_jax to open it.")
    if missing := {"config", "data", "encoder", "runs"} - results.keys():
        raise UserError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}.")
    try:
        return completed(results)
    except (KeyError, TypeError, UserError) as error:
        raise UserError(f"{path} is damaged, or from a later cl_jax: {error}") from error


def completed(results: Results) -> Results:
    """Adds what an older file lacks: newer config keys at their defaults, and derived figures."""
    config, retired = _upgraded(results["config"])
    # A file never makes cl_jax import the module that it names.
    custom = {} if config["method"]["name"] in methods.PACKAGED else {"method": config["method"]}
    settings = configs.resolve({key: value for key, value in config.items() if key not in custom})
    config = settings.model_dump(mode="json") | custom
    config["method"] |= retired  # So a report names them, and the run is not resumed without them.
    runs = [
        run | {"forgetting": _forgetting(run["matrices"]) | run.get("forgetting", {})}
        for run in results["runs"]
    ]
    return results | {"config": config, "runs": runs}


def _upgraded(config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gives a stored config as it is spelt today, and its method's settings that are gone."""
    method, encoder = dict(config["method"]), dict(config.get("encoder", {}))
    if method["name"] == "conpl" and "descriptions" not in config["data"]:
        method.setdefault("as_released", False)  # Before it had that setting, it was simpler.
    encoder.pop("modules", None)
    method, retired = method_settings(method)
    data = config["data"]
    if data["name"] == "files" and data["shots"] and config["seed"]:
        data = {"shots_seed": 0, **data}  # Before it had that key, every seed had the same shots.
    return {**config, "data": data, "method": method, "encoder": encoder}, retired


def find(locations: Sequence[Path]) -> list[Path]:
    """The files named, and the results files in or anywhere below the folders named."""
    found = []
    for location in locations:
        paths = sorted(location.rglob(NAME)) if location.is_dir() else [location]
        if not paths:
            raise UserError(f"{location} holds no {NAME}.")
        found += paths
    return list({path.resolve(): path for path in found}.values())


def write(folder: Path, results: Results) -> None:
    atomic.write(folder / NAME, (json.dumps(results, indent=1, allow_nan=False) + "\n").encode())


def merge(sources: Sequence[Path], output: Path) -> Results:
    """Writes the orders of several runs as one result. Each order keeps its own hardware."""
    if (output / NAME).exists():
        raise UserError(f"{output / NAME} exists already.")
    first = read(sources[0])
    runs: dict[int, Run] = {}
    for source in sources:
        part = read(source)
        for key, old, new in differences(first, part):
            if key not in INCIDENTAL:
                raise UserError(f"{source} has {key}={new!r}, but {sources[0]} has {old!r}.")
        finished = {run["order"]: run for run in part["runs"] if run["complete"]}
        for order in part["config"]["orders"]:
            if order not in finished:
                raise UserError(f"{source} has not finished order {order}.")
            if order in runs:
                raise UserError(f"{source} repeats order {order}.")
            runs[order] = {key: part[key] for key in ("hardware", "versions")} | finished[order]
    orders = sorted(runs)
    config = first["config"] | {"orders": orders}
    merged = first | {"config": config, "runs": [runs[order] for order in orders]}
    output.mkdir(parents=True, exist_ok=True)
    write(output, merged)
    return merged


def deciding(results: Results) -> Results:
    """All that decides a result: the config, and the hashes of the files that it read."""
    sections = "config", "data", "encoder", "unlabelled", "descriptions"
    return {section: results[section] for section in sections if section in results}


def identity(results: Results) -> dict[str, Any]:
    """The same, by dotted key."""
    return flatten(deciding(results))


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        inner = flatten(value) if isinstance(value, Mapping) else None
        flat |= {key: value} if inner is None else {f"{key}.{k}": v for k, v in inner.items()}
    return flat


def differences(old: Results, new: Results) -> Iterator[tuple[str, Any, Any]]:
    """Each key of `identity` that two results disagree on, with both values."""
    before, after = identity(old), identity(new)
    for key in before | after:
        if before.get(key) != after.get(key):
            yield key, before.get(key), after.get(key)
