"""Serving a model's folder, or an export, with the runtime's server."""

import contextlib
from collections.abc import Hashable

from cl_jax.learner.asking.asker import Asker
from cl_jax.learner.asking.llm import Function
from cl_jax.learner.folder import ModelFolder
from cl_jax.runtime import export
from cl_jax.runtime.errors import UserError, needs_extra
from cl_jax.runtime.extraction import Extractor, Finding
from cl_jax.runtime.pipeline import Pipeline
from cl_jax.runtime.server.access import Access
from cl_jax.runtime.server.watcher import ExportSource, Source, Watcher


class ModelSource:
    exported = False

    def __init__(self, folder: ModelFolder) -> None:
        self._folder = folder

    def stamp(self) -> Hashable:
        entry = self._folder.store.find()
        return entry.number, entry.sha256

    def load(self) -> tuple[int, Pipeline]:
        number = self._folder.store.find().number
        return number, self._folder.pipeline(number)


def source_of(folder: ModelFolder, threads: int | None = None) -> Source:
    if (folder.store.folder / export.SETTINGS).exists():
        return ExportSource(folder.store.folder, threads)
    if threads is not None:
        raise UserError("--threads is for an export. A model uses all cores that it may run on.")
    return ModelSource(folder)


def serve(
    folder: ModelFolder,
    access: Access,
    finding: Finding,
    *,
    threads: int | None,
    label_studio: bool,
    teach: bool,
    ask: str | Function | None,
    ask_model: str | None,
) -> None:
    """It listens only once the model is warm. `Learner.serve` describes the arguments."""
    source = source_of(folder, threads)
    if teach and not label_studio and ask is None:
        raise UserError("--teach learns from annotations or an LLM. Give --label-studio or --ask.")
    if ask_model and ask is None:
        raise UserError("--ask-model is for --ask.")
    if (teach or ask is not None) and source.exported:
        raise UserError("An export cannot learn or ask. Serve the model's own folder.")
    if finding.taught == "never":
        finding.find(["Warm up."])  # A tagger that the user has named loads at the start.
    with contextlib.ExitStack() as stack:
        with needs_extra("serve"):
            from cl_jax.learner.serving.label_studio import Backend
            from cl_jax.runtime.server import app, running
            from cl_jax.runtime.server.service import Service

            listener = stack.enter_context(running.bound(access))
            watcher = stack.enter_context(Watcher(source, lambda model: Extractor(model, finding)))
        if ask is None:
            service = Service(watcher)
        else:
            from cl_jax.learner.serving.asking import AskingService

            asker = Asker(folder, ask, ask_model, teaches=teach)
            service = stack.enter_context(AskingService(watcher, folder, asker).running())
        teacher = None
        if teach and label_studio:
            from cl_jax.learner.serving.teacher import Teacher

            teacher = stack.enter_context(Teacher(folder))
        routes = stack.enter_context(Backend(service, teacher).routes()) if label_studio else {}
        running.run(app.application(service, access, routes), listener, watcher.current.version)
