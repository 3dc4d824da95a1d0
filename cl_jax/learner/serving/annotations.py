"""From Label Studio's JSON to the journal's annotations."""

import datetime
from collections.abc import Mapping
from typing import Any

from cl_jax.learner.serving.label_config import Question
from cl_jax.learner.storage.journal import Annotation
from cl_jax.runtime.errors import UserError

Json = dict[str, Any]


def of(question: Question, project: Json, task: Json, annotation: Json) -> Annotation:
    """Keeps only this question's answer, with the text and all that the project offers."""
    results = [
        result
        for result in objects(annotation, "result")
        if result.get("from_name") == question.name or result.get("type") == "relation"
    ]
    content: Json | None = {
        "data": {"text": question.text(task)},
        "annotations": [{"result": results}],
        "offered": list(question.options),
        **({} if question.relations is None else {"relations": list(question.relations)}),
    }
    return Annotation(
        id=number(annotation),
        project=number(project) if "id" in project else None,
        task=number(task),
        content=None if annotation.get("was_cancelled") else content,
        created=_seconds(annotation, "created_at"),
        changed=_seconds(annotation, "updated_at"),
        since=since(project),
    )


def since(project: Json) -> int:
    """Each installation has a project 1, so a project is also known by when it was made."""
    return int(_seconds(project, "created_at") or 0)


def one(body: Mapping[str, Any], key: str) -> Json:
    if not isinstance(body.get(key), dict):
        raise UserError(f"`{key}` must be an object.")
    return dict(body[key])


def objects(body: Mapping[str, Any], key: str) -> list[Json]:
    items = body.get(key)
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise UserError(f"`{key}` must be a list of objects.")
    return items


def number(item: Mapping[str, Any]) -> int:
    if type(item.get("id")) is not int or not 0 <= item["id"] < 2**63:
        raise UserError("An annotation, a task or a project needs a whole number as its `id`.")
    return int(item["id"])


def _seconds(item: Json, key: str) -> float | None:
    if not item.get(key):
        return None
    try:
        return datetime.datetime.fromisoformat(item[key]).timestamp()
    except (TypeError, ValueError) as error:
        raise UserError(f"`{key}` must be a date and time.") from error
