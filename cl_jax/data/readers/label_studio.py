"""Label Studio's tasks: `data`, and `annotations` that each have a list of results."""

from collections.abc import Iterator, Mapping
from typing import Any

from cl_jax.data.readers.events import Event, Notice, skipped, unread
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records import documents
from cl_jax.runtime.records.cells import Unreadable
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.documents import Document

Task = Mapping[str, Any]
Result = Mapping[str, Any]
_IMPORTED_LABEL = Notice(
    "task has no annotation of that name, and keeps the label that it was imported with",
    "tasks have no annotation of that name, and keep the labels that they were imported with",
)


def is_task(value: Task) -> bool:
    annotations = value.get("annotations", value.get("completions", []))
    has_parts = isinstance(value.get("data"), dict) and isinstance(annotations, list)
    return has_parts and "text" not in value


def fields(task: Task) -> dict[str, Any]:
    return {"id": task.get("id")} | task["data"]


def annotations(task: Task) -> list[list[Result]]:
    """Gives the results of each annotation that was not cancelled."""
    listed = _objects(task.get("annotations", task.get("completions")))
    return [_objects(entry.get("result")) for entry in listed if not entry.get("was_cancelled")]


def label(task: Task, options: ReadOptions) -> tuple[Any, list[Notice]]:
    """Gives the task's label cell, or a notice in its place; and notices of what is not read.

    An annotation wins over a label that the task was imported with, since it is the correction.
    """
    wanted = options.label_column
    verdicts = set()
    questions = set()
    notices = []
    for results in annotations(task):
        chosen = []
        for result in results:
            if wanted not in (None, result.get("from_name")):
                continue
            if choices := _choices(result):
                chosen += choices
                questions.add(str(result.get("from_name")))
            else:
                notices.append(unread(f"an annotation of the kind {result.get('type')!r}"))
        if chosen:
            verdicts.add(tuple(sorted(chosen)))
    if len(questions) > 1:
        names = " and ".join(map(repr, sorted(questions)))
        return Unreadable(f"ambiguous: {names} are both answered. Give --label-column"), notices
    if len(verdicts) > 1:
        both = " and ".join(repr(", ".join(verdict)) for verdict in sorted(verdicts))
        return Unreadable(f"in dispute: its annotations give {both}. Keep one"), notices
    if verdicts:
        return list(verdicts.pop()), notices
    if wanted in task["data"]:
        return task["data"][wanted], [*notices, _IMPORTED_LABEL]
    if options.several_labels and annotations(task):  # Someone found that no choice applies.
        return [], notices
    return skipped("without an annotation"), notices


def _choices(result: Result) -> list[str]:
    value = result.get("value")
    if not isinstance(value, Mapping):
        return []
    paths = [path for path in value.get("taxonomy") or () if isinstance(path, list)]
    return [*map(str, value.get("choices") or ()), *(" > ".join(map(str, p)) for p in paths)]


def has_relations(task: Task) -> bool:
    return any(r.get("type") == "relation" for results in annotations(task) for r in results)


def document(origin: str, task: Task, options: ReadOptions) -> Iterator[Event]:
    """Yields the task as a `Document`, after notices of any results that are not read."""
    readings: list[Document] = []
    for results in annotations(task):
        for kind in (result.get("type") for result in results):
            if kind not in ("labels", "relation"):
                yield origin, unread(f"an annotation of the kind {kind!r}")
        lists = {"entities": _entities(results), "relations": _relations(origin, results)}
        readings.append(documents.parse(origin, fields(task) | lists, options))
    if len({frozenset(reading.relations) for reading in readings}) > 1:
        raise UserError(f"{origin}: its annotations give different relations. Keep one.")
    yield origin, readings[0] if readings else documents.parse(origin, fields(task), options)


def _entities(results: list[Result]) -> list[dict[str, Any]]:
    entities = []
    for result in results:
        value = result.get("value")
        if result.get("type") == "labels" and isinstance(value, dict):
            kind = (value.get("labels") or [None])[0]
            entities.append(value | {"id": result.get("id"), "type": kind})
    return entities


def _relations(origin: str, results: list[Result]) -> list[dict[str, Any]]:
    relations = []
    for result in (result for result in results if result.get("type") == "relation"):
        if not result.get("labels"):
            raise UserError(f"{origin}: a relation has no label.")
        forward = result.get("from_id"), result.get("to_id")
        directions = {"left": [forward[::-1]], "bi": [forward, forward[::-1]]}
        for head, tail in directions.get(str(result.get("direction")), [forward]):
            relations += [{"head": head, "tail": tail, "type": name} for name in result["labels"]]
    return relations


def _objects(values: Any) -> list[Result]:
    return [v for v in values if isinstance(v, Mapping)] if isinstance(values, list) else []
