"""Label Studio's ML backend protocol: `/setup`, `/predict` and `/webhook`."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cl_jax.learner.serving import label_config
from cl_jax.learner.serving.label_config import Question
from cl_jax.runtime.answers import Answer, AnswerOptions
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.extraction import Analysis
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.pipeline import Pipeline
from cl_jax.runtime.records import parsing
from cl_jax.runtime.records.cells import whole_characters
from cl_jax.runtime.records.documents import Document, Mention
from cl_jax.runtime.server import schema
from cl_jax.runtime.server.app import Handler
from cl_jax.runtime.server.scheduling import Pause
from cl_jax.runtime.server.service import Service, require_few
from cl_jax.runtime.server.watcher import Served

if TYPE_CHECKING:
    from cl_jax.learner.serving.teacher import Teacher

Json = dict[str, Any]
# Under this score a row fits no class, and its label would teach the classes little.
_STRANGER_BELOW = 0.05


class Backend:
    """Without a `teacher`, annotations are acknowledged and dropped."""

    def __init__(self, service: Service, teacher: "Teacher | None") -> None:
        self._service = service
        self._teacher = teacher

    def routes(self) -> dict[str, Handler]:
        return {"/setup": self._setup, "/predict": self._predict, "/webhook": self._webhook}

    async def _setup(self, body: Any, size: int) -> Json:
        return {"model_version": _version_name(self._service.watcher.current)}

    async def _predict(self, body: Any, size: int) -> Json:
        """The server's usual `/predict` shares this path, and has `rows` in place of `tasks`."""
        if not (isinstance(body, dict) and "tasks" in body):
            return await self._service.predict(body, size)
        tasks = _objects(body, "tasks")
        require_few(tasks, schema.ROWS, "tasks")
        served = self._service.watcher.current
        config = body.get("label_config")
        question = await self._service.parsed(
            size, lambda: label_config.question(config, served.pipeline)
        )
        texts = [question.text(task) for task in tasks]
        if served.pipeline.pairs:
            predictions = await self._with_relations(served, question, texts)
        else:
            records = await self._service.parsed(
                size, lambda: parsing.of_objects(texts, "task", keep_going=True)
            )
            checked = served.pipeline.with_faults_marked(records)
            answers = await self._service.answers(served, checked, AnswerOptions(top_k=2))
            predictions = [_with_choice(question, answer) for answer in answers]
        name = _version_name(served)
        return {"results": [prediction | {"model_version": name} for prediction in predictions]}

    async def _with_relations(
        self, served: Served, question: Question, texts: Sequence[Any]
    ) -> list[Json]:
        extractor = served.extractor
        assert extractor is not None

        def work(pause: Pause) -> list[Json]:
            documents = [
                Document(whole_characters(text) if isinstance(text, str) else "", f"task {number}")
                for number, text in enumerate(texts, 1)
            ]
            found = extractor.analyse(documents, None, pause)
            return [_with_spans(question, *pair) for pair in zip(documents, found, strict=True)]

        with self._service.extractions.taken(1):
            return await self._service.long_lane.run(work)

    async def _webhook(self, body: Any, size: int) -> Json:
        """It replies only once the change is on the disk."""
        if not isinstance(body, dict):
            raise UserError("The body must be a JSON object.")
        if self._teacher is None:
            return {"status": "ignored"}
        action = body.get("action")
        journal = self._teacher.journal
        if action in ("ANNOTATION_CREATED", "ANNOTATION_UPDATED"):
            annotation, task, project = (
                _object(body, key) for key in ("annotation", "task", "project")
            )
            pipeline = self._service.watcher.current.pipeline
            question = label_config.question(project.get("label_config"), pipeline)
            row = _as_task(question, task, annotation, pipeline)
            await asyncio.to_thread(journal.submit, _id(annotation), _id(task), row)
        elif action == "ANNOTATIONS_DELETED":
            await asyncio.to_thread(
                journal.delete, "id", list(map(_id, _objects(body, "annotations")))
            )
        elif action == "TASKS_DELETED":
            await asyncio.to_thread(journal.delete, "task", list(map(_id, _objects(body, "tasks"))))
        else:
            return {"status": "ignored"}
        self._teacher.wake()
        return {"status": "ok"}


def _version_name(served: Served) -> str:
    return f"cl_jax-{served.version}"


def _with_choice(question: Question, answer: Answer) -> Json:
    """Label Studio's uncertainty sampling shows the lowest score first.

    So a task's score is 1 - runner-up / best, which is lowest for the closest call.
    """
    best, runner_up, *_ = [*(guess["score"] for guess in answer["top"]), 0.0, 0.0]
    score = round(1 - runner_up / best, DIGITS) if best >= _STRANGER_BELOW else 1.0
    labels = [answer["label"]]
    if "labels" in answer:  # The least certain of its best guesses sets the score.
        labels = [scored["label"] for scored in answer["labels"]]
        certainties = (abs(2 * guess["score"] - 1) for guess in answer["top"] + answer["labels"])
        score = round(min(certainties, default=1.0), DIGITS)
    offered = [label for label in labels if label and label in (question.options or labels)]
    if not offered:
        return {"result": [], "score": score}
    result = _result(question, "choices", {"choices": offered}) | {"score": answer["score"]}
    return {"result": [result], "score": score}


def _with_spans(question: Question, document: Document, analysis: Analysis) -> Json:
    """A task's score is that of its least certain triple."""
    results = []
    ids: dict[tuple[int, int], str] = {}
    mentions, found = analysis
    for mention in mentions:
        if mention.type in question.options:
            ids[mention.span] = f"e{len(ids)}"
            results.append(_span(question, document, mention) | {"id": ids[mention.span]})
    for triple in found["triples"]:
        head, tail = (ids.get((e["start"], e["end"])) for e in (triple["head"], triple["tail"]))
        if head and tail and triple["relation"] in question.relations:
            link = {"from_id": head, "to_id": tail, "labels": [triple["relation"]]}
            results.append({"type": "relation", "direction": "right", **link})
    return {"result": results, "score": min((t["score"] for t in found["triples"]), default=1.0)}


def _span(question: Question, document: Document, mention: Mention) -> Json:
    start, end, kind, _ = mention
    value = {"start": start, "end": end, "text": document.text[start:end], "labels": [kind]}
    return _result(question, "labels", value)


def _result(question: Question, kind: str, value: Json) -> Json:
    return {"from_name": question.name, "to_name": question.target, "type": kind, "value": value}


def _as_task(question: Question, task: Json, annotation: Json, pipeline: Pipeline) -> Json | None:
    """Gives a task as the readers take it, with only this question's answer, if it has one."""
    results = [
        result
        for result in _objects(annotation, "result")
        if result.get("from_name") == question.name or result.get("type") == "relation"
    ]
    if annotation.get("was_cancelled") or not (results or pipeline.several_labels):
        return None
    row = {"data": {"text": question.text(task)}, "annotations": [{"result": results}]}
    is_one_choice = not (pipeline.several_labels or pipeline.pairs)
    return row if is_one_choice else row | {"offered": list(question.options)}


def _object(body: Mapping[str, Any], key: str) -> Json:
    if not isinstance(body.get(key), dict):
        raise UserError(f"`{key}` must be an object.")
    return dict(body[key])


def _objects(body: Mapping[str, Any], key: str) -> list[Json]:
    items = body.get(key)
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise UserError(f"`{key}` must be a list of objects.")
    return items


def _id(item: Mapping[str, Any]) -> int:
    if type(item.get("id")) is not int or not 0 <= item["id"] < 2**63:
        raise UserError("An annotation or a task needs a whole number as its `id`.")
    return int(item["id"])
