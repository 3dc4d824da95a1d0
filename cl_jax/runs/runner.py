"""Running an experiment in its folder, which holds its checkpoints and `results.json`."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import jax
from jax.experimental import multihost_utils

from cl_jax._util import provenance
from cl_jax.configs import Settings
from cl_jax.method import Method
from cl_jax.models import hub
from cl_jax.runs import order, results, traces
from cl_jax.runs.corpus import Corpus
from cl_jax.runs.experiment import Experiment, build
from cl_jax.runs.results import Results, Run
from cl_jax.runtime.errors import UserError
from cl_jax.training import checkpoint
from cl_jax.training.devices import Mode


def checkpoints(workdir: Path, number: int) -> Path:
    return workdir / "checkpoints" / f"order_{number}"


def run(
    settings: Settings,
    workdir: Path,
    mode: Mode = "jit",
    on_task: Callable[[Run], None] = lambda run: None,
    corpus: Corpus | None = None,
) -> Results:
    """Runs or resumes each order. The first process passes `on_task` each new entry of `runs`."""
    first = jax.process_index() == 0
    with _exclusive(workdir) if first else contextlib.nullcontext():
        stored = resumable(settings, workdir)
        runs = {done["order"]: done for done in stored["runs"]} if stored else {}
        waiting = [n for n in settings.orders if not (n in runs and runs[n]["complete"])]
        experiment = build(settings, mode, corpus)
        header = _started(experiment, waiting)
        if stored:
            _require_same(workdir, stored, header)
        for number in waiting:
            _require_own(checkpoints(workdir, number), header, vouched=stored is not None)
        _all_processes("results read")  # Nobody may write before everybody has read.
        if first and not stored:
            results.write(workdir, header)

        with checkpoint.Saver() as saver:
            for number in waiting:
                for entry, save in _progress(experiment, number, workdir, header, saver):
                    runs[number] = entry
                    stored = header | {"runs": list(runs.values())}
                    if first:
                        save(functools.partial(results.write, workdir, stored))
                        on_task(entry)
        _all_processes("results written")
        return stored or header


def resumable(settings: Settings, workdir: Path) -> Results | None:
    """The folder's results so far, if any. Another config is refused, before any slow loading."""
    if not (workdir / results.NAME).exists():
        return None
    stored = results.read(workdir)
    _require_same(workdir, stored, stored | {"config": settings.model_dump(mode="json")})
    return stored


_Write = Callable[[], None]


def _progress(
    experiment: Experiment, number: int, workdir: Path, header: Results, saver: checkpoint.Saver
) -> Iterator[tuple[Run, Callable[[_Write], None]]]:
    """Yields an order's entry after each task, and a function that saves, then writes results."""
    trainer, stream, folder = (
        experiment.trainer,
        experiment.stream(number),
        checkpoints(workdir, number),
    )
    state, records = order.restore(trainer, stream, folder)

    def entry() -> Run:
        summary = results.summarize(number, len(stream.tasks), records)
        return summary | {"peak_memory_gb": provenance.peak_memory_gb()}

    def save(write: _Write) -> None:
        so_far = records

        def write_all() -> None:
            traces.write(workdir, number, so_far, header["classes"])
            write()

        # An accelerator learns a task again in less time than it would wait for the disk.
        if len(records) == len(stream.tasks) or not (saver.busy and trainer.model.plan.accelerated):
            saver.save(
                folder, state, checkpoint.Notes(records, results.deciding(header)), write_all
            )

    if records:
        yield entry(), saver.after
    for state, records in order.run(trainer, stream, experiment.test, state, records):  # noqa: B007, B020
        yield entry(), save


def _started(experiment: Experiment, waiting: list[int]) -> Results:
    """The header of `results.json`. Meanwhile, weights load and programs compile."""
    settings, corpus, trainer = experiment.settings, experiment.corpus, experiment.trainer
    with ThreadPoolExecutor(1) as pool:
        files = hub.files(corpus.encoder_folder, settings.model is None) + corpus.recipe.files()
        hashes = pool.submit(hub.hashes, corpus.encoder_folder, files)
        if waiting:
            trainer.prepare(experiment.stream(waiting[0]).task(0))
            _ = experiment.test
    how = {"plan": trainer.model.plan.name, "precision": trainer.devices.arithmetic.products()}
    return {
        "format": results.FORMAT,
        "config": settings.model_dump(mode="json"),
        "versions": provenance.versions(),
        "hardware": provenance.hardware() | how,
        "data": dict(corpus.benchmark.source),
        "encoder": {"sha256": hashes.result()},
        **_unlabelled(experiment),
        **_descriptions(corpus),
        "classes": list(corpus.benchmark.names),
        "runs": [],
    }


def _descriptions(corpus: Corpus) -> Results:
    if not corpus.descriptions:
        return {}
    digest = hashlib.sha256(json.dumps(sorted(corpus.descriptions.items())).encode()).hexdigest()
    return {"descriptions": {"classes": len(corpus.descriptions), "sha256": digest}}


def _unlabelled(experiment: Experiment) -> Results:
    """For a method that can retrieve, what it had to retrieve from."""
    if (rows := experiment.unlabelled) is not None:
        digest = hashlib.sha256(b"".join(rows.identities())).hexdigest()
        return {"unlabelled": {"rows": len(rows), "sha256": digest}}
    retrieves = type(experiment.trainer.method).unlabelled_file is not Method.unlabelled_file
    return {"unlabelled": {"rows": 0}} if retrieves else {}


def _require_same(workdir: Path, stored: Results, current: Results) -> None:
    for key, old, new in results.differences(stored, current):
        raise UserError(
            f"{workdir} holds a run with {key}={old!r}, but this one has {new!r}. "
            "Restore that to resume it, or choose another --workdir."
        )


def _require_own(folder: Path, header: Results, vouched: bool) -> None:
    """Refuses another run's checkpoint. Only results beside it can vouch for one in format 1."""
    if (notes := checkpoint.notes(folder)) is None or (notes.run is None and vouched):
        return
    way_out = f"Delete {folder} to start again, or choose another --workdir."
    if notes.run is None:
        raise UserError(
            f"{folder} does not say which run made it, and {results.NAME} is gone. {way_out}"
        )
    for key, old, new in results.differences(results.completed(notes.run | {"runs": []}), header):
        if key not in results.INCIDENTAL:
            raise UserError(
                f"{folder} is from a run with {key}={old!r}, but this one has {new!r}. {way_out}"
            )


def _all_processes(point: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(point)


@contextlib.contextmanager
def _exclusive(workdir: Path) -> Iterator[None]:
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(workdir / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"Another run is using {workdir}.") from error
    with lock:
        yield
