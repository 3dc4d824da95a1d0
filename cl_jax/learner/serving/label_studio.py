"""Label Studio's ML backend protocol: `/setup`, `/predict` and `/webhook`."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from cl_jax.learner.serving import annotations, label_config
from cl_jax.learner.serving.annotations import Json
from cl_jax.learner.serving.label_config import Question
from cl_jax.learner.storage.journal import Annotation
from cl_jax.runtime.answers import Answer, AnswerOptions
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.extraction import Analysis
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.records import parsing
from cl_jax.runtime.records.cells import whole_characters
from cl_jax.runtime.records.documents import Document, Mention
from cl_jax.runtime.server import schema
from cl_jax.runtime.server.app import Route
from cl_jax.runtime.server.scheduling import Pause
from cl_jax.runtime.server.service import Refused, Service
from cl_jax.runtime.server.watcher import Served

if TYPE_CHECKING:
    from cl_jax.learner.serving.catching_up import CatchingUp
    from cl_jax.learner.serving.teacher import Teacher

# Label Studio sends all selected tasks in one request.
_BODY_BYTES = 2**27
# It shows and sorts by the scores of only those predictions that bear the connection's name.
_USUAL_TITLE = "cl_jax"
# Under this score a row fits no class, and its label would teach the classes little.
_STRANGER_BELOW = 0.05


class Backend:
    """Without a `teacher`, annotations are acknowledged and dropped."""

    def __init__(self, service: Service, teacher: "Teacher | None") -> None:
        self._service = service
        self._teacher = teacher
        self._catching_up: CatchingUp | None = None
        self._titles: dict[str, str] = {}

    @contextlib.contextmanager
    def routes(self) -> Iterator[dict[str, Route]]:
        """While they are served, a teacher also catches up on annotations that sent no event."""
        handlers = {"/setup": self._setup, "/predict": self._predict, "/webhook": self._webhook}
        with contextlib.ExitStack() as stack:
            if self._teacher:
                from cl_jax.learner.serving.catching_up import CatchingUp

                self._catching_up = stack.enter_context(CatchingUp(self._teacher, self._question))
            yield {
                path: Route(handler, _BODY_BYTES, logs_refusals=True)
                for path, handler in handlers.items()
            }

    def _question(self, config: Any) -> Question:
        return label_config.question(config, self._service.watcher.current.pipeline)

    async def _setup(self, body: Any, size: int) -> Json:
        """No prediction bears the version that it names, so each is made afresh on request."""
        if not isinstance(body, dict):
            raise UserError("The body must be a JSON object.")
        await self._service.parsed(size, lambda: self._question(body.get("schema")))
        project = str(body.get("project"))
        self._titles[project] = _title(body.get("extra_params"))
        if self._catching_up and (number := project.partition(".")[0]).isdecimal():
            self._catching_up.connected(int(number))
        return {"model_version": f"{_USUAL_TITLE}-{self._service.watcher.current.version}"}

    async def _predict(self, body: Any, size: int) -> Json:
        """The server's usual `/predict` shares this path, and has `rows` in place of `tasks`."""
        if not (isinstance(body, dict) and "tasks" in body):
            if size > schema.BODY_BYTES:
                raise Refused(413, f"The body is over {schema.BODY_BYTES:,} bytes.")
            return await self._service.predict(body, size)
        tasks, served = annotations.objects(body, "tasks"), self._service.watcher.current
        question = await self._service.parsed(
            size, lambda: self._question(body.get("label_config"))
        )
        predict = self._with_relations if served.pipeline.pairs else self._with_choices
        predictions = []
        for start in range(0, len(tasks), schema.ROWS):
            some = tasks[start : start + schema.ROWS]
            texts = await self._service.parsed(size, functools.partial(question.of_tasks, some))
            predictions += await predict(served, question, texts)
        title = self._titles.get(str(body.get("project")), _USUAL_TITLE)
        return {"results": [prediction | {"model_version": title} for prediction in predictions]}

    async def _with_choices(
        self, served: Served, question: Question, texts: Sequence[Any]
    ) -> list[Json]:
        records = parsing.of_objects(texts, "task", keep_going=True)
        checked = served.pipeline.with_faults_marked(records)
        answers = await self._service.answers(served, checked, AnswerOptions(top_k=2))
        return [_with_choice(question, answer) for answer in answers]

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
                annotations.one(body, key) for key in ("annotation", "task", "project")
            )
            question = self._question(project.get("label_config"))
            await asyncio.to_thread(
                journal.submit, [annotations.of(question, project, task, annotation)]
            )
        elif action in ("ANNOTATIONS_DELETED", "TASKS_DELETED"):
            key = action.removesuffix("_DELETED").lower()
            numbers = list(map(annotations.number, annotations.objects(body, key)))
            since = annotations.since(annotations.one(body, "project")) if "project" in body else 0
            await asyncio.to_thread(journal.delete, since, **{key: numbers})
        elif action in ("ANNOTATIONS_CREATED", "TASKS_CREATED", "START_TRAINING"):
            await asyncio.to_thread(journal.submit, list(self._made_in_bulk(body)))
            assert self._catching_up
            self._catching_up.wake()
        else:
            return {"status": "ignored"}
        self._teacher.wake()
        return {"status": "ok"}

    def _made_in_bulk(self, body: Json) -> Iterator[Annotation]:
        """Yields those of an event's annotations whose tasks it holds too."""
        if not all(isinstance(body.get(key), list) for key in ("annotation", "task")):
            return
        project = annotations.one(body, "project")
        question = self._question(project.get("label_config"))
        tasks = {annotations.number(task): task for task in annotations.objects(body, "task")}
        for annotation in annotations.objects(body, "annotation"):
            if type(annotation.get("task")) is int and annotation["task"] in tasks:
                yield annotations.of(question, project, tasks[annotation["task"]], annotation)


def _title(extra_params: Any) -> str:
    """A connection under another name says so in its extra parameters, as {"title": NAME}."""
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        given = json.loads(extra_params) if isinstance(extra_params, str) else extra_params
        return str(given["title"])
    return _USUAL_TITLE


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
        if head and tail and triple["relation"] in (question.relations or ()):
            link = {"from_id": head, "to_id": tail, "labels": [triple["relation"]]}
            results.append({"type": "relation", "direction": "right", **link})
    return {"result": results, "score": min((t["score"] for t in found["triples"]), default=1.0)}


def _span(question: Question, document: Document, mention: Mention) -> Json:
    start, end, kind, _ = mention
    value = {"start": start, "end": end, "text": document.text[start:end], "labels": [kind]}
    return _result(question, "labels", value)


def _result(question: Question, kind: str, value: Json) -> Json:
    return {"from_name": question.name, "to_name": question.target, "type": kind, "value": value}
