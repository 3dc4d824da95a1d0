"""Asking Label Studio for the annotations that no event told of.

It sends none for imported annotations or a bulk change of labels, and repeats none that failed.
"""

import itertools
import json
import os
import threading
import urllib.request
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from cl_jax.learner.serving import annotations
from cl_jax.learner.serving.label_config import Question
from cl_jax.learner.serving.teacher import Teacher
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.server.watcher import log

_EVERY_SECONDS = 600.0
_GATHERING_SECONDS = 2.0
_TIMEOUT_SECONDS = 120.0
_TASKS_A_PAGE = 200


class Studio(NamedTuple):
    """Where a Label Studio is, and a token for its API. Only the user says so, never a request."""

    url: str
    token: str

    @classmethod
    def of_environment(cls) -> Self | None:
        url, token = (os.environ.get(f"LABEL_STUDIO_{x}", "").strip() for x in ("URL", "API_KEY"))
        if not (token.isascii() and token.isprintable()):
            raise UserError("LABEL_STUDIO_API_KEY holds a character that no token has.")
        if bool(url) != bool(token):
            raise UserError("Set both LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY, or neither.")
        return cls(url, token) if url and token else None

    def get(self, path: str) -> Any:
        """A personal access token is first traded for a short-lived one."""
        authorization = f"Token {self.token}"
        if self.token.count(".") == 2:
            access = self._call("/api/token/refresh", {}, {"refresh": self.token})["access"]
            authorization = f"Bearer {access}"
        return self._call(path, {"Authorization": authorization})

    def _call(self, path: str, headers: dict[str, str], body: object = None) -> Any:
        # It speaks only HTTP and follows no redirect, so the token goes nowhere else.
        opener, module = urllib.request.OpenerDirector(), urllib.request
        for handler in (module.HTTPHandler, module.HTTPSHandler, module.UnknownHandler):
            opener.add_handler(handler())
        content = None if body is None else json.dumps(body).encode()
        headers = headers | {"Content-Type": "application/json"}
        request = module.Request(self.url.rstrip("/") + path, content, headers)
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
            if reply.status != 200:
                raise OSError(f"it answered {path} with status {reply.status}")
            return json.load(reply)


class CatchingUp:
    """Inside `with`, a thread compares each known project with the journal, now and then.

    Args:
      question_of: reads a labelling configuration.
    """

    def __init__(self, teacher: Teacher, question_of: Callable[[Any], Question]) -> None:
        self._teacher = teacher
        self._question_of = question_of
        self._studio = Studio.of_environment()
        self._projects = set(teacher.journal.projects())
        self._woken = threading.Event()
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        if self._studio:
            threading.Thread(target=self._run, args=[self._studio], daemon=True).start()
        else:
            log(
                "warning: annotations that are imported, changed in bulk or made while this server "
                "is down are learnt only if LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY are set."
            )
        self.wake()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self.wake()

    def connected(self, project: int) -> None:
        if project not in self._projects:
            self._projects.add(project)
            self.wake()

    def wake(self) -> None:
        self._woken.set()

    def _run(self, studio: Studio) -> None:
        while True:
            self._woken.wait(_EVERY_SECONDS)
            if self._stopped.wait(_GATHERING_SECONDS):
                return
            self._woken.clear()
            for project in sorted(self._projects):
                try:
                    self._compare(project, studio)
                except Exception as error:  # Its replies may be anything.
                    log(
                        f"warning: could not ask Label Studio for project {project}'s annotations: "
                        f"{error}. Check LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY."
                    )

    def _compare(self, number: int, studio: Studio) -> None:
        journal, project = self._teacher.journal, studio.get(f"/api/projects/{number}/")
        question, since = self._question_of(project["label_config"]), annotations.since(project)
        missing = journal.standing(number, since)  # First, so that a new one does not seem deleted.
        tasks, totals = set[int](), set[int]()
        for page in itertools.count(1):
            query = f"project={number}&fields=all&page={page}&page_size={_TASKS_A_PAGE}"
            reply = studio.get(f"/api/tasks/?{query}")
            listed = [
                annotations.of(question, project, task, annotation)
                for task in reply["tasks"]
                for annotation in task["annotations"]
            ]
            journal.submit(listed)
            missing -= {annotation.id for annotation in listed}
            tasks.update(map(annotations.number, reply["tasks"]))
            totals.add(reply["total"])
            if page * _TASKS_A_PAGE >= reply["total"]:
                break
        if totals == {len(tasks)}:  # Otherwise the pages have shifted, and may have hidden some.
            journal.delete(since, missing)
        self._teacher.wake()
