"""Checkpoints of one run. Nothing else imports orbax."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import orbax.checkpoint as ocp

from cl_jax.method import State
from cl_jax.runtime.errors import UserError
from cl_jax.training import stored

# Format 2 adds the run's identity, and leaves out a discriminant's derived arrays.
FORMAT = 2


class Notes(NamedTuple):
    """The JSON beside a state.

    Attributes:
      records: one for each task learnt.
      run: all that decides the run's results; None in format 1.
    """

    records: list[dict[str, Any]]
    run: dict[str, Any] | None


def notes(folder: Path) -> Notes | None:
    """Those of the latest checkpoint, if there is one."""
    if (header := _read(folder, "notes", ocp.args.JsonRestore())) is None:
        return None
    if header["format"] > FORMAT:
        raise UserError(f"{folder} has format {header['format']}; upgrade cl_jax to open it.")
    return Notes(header["notes"], header.get("run"))


def restore(folder: Path, blank: State) -> State:
    """The latest state, as host arrays on any number of devices; or `blank` if there is none."""
    arrays = _read(folder, "state", ocp.args.PyTreeRestore())
    try:
        return blank if arrays is None else stored.fill(blank, arrays)
    except stored.Mismatch as error:
        raise UserError(f"The checkpoint in {folder} does not fit this method: {error}.") from error


class Saver:
    """Writes checkpoints in the background, one at a time. Only the first process needs one.

    Leaving its context waits for the last. A failed write is raised there, or by the next `save`.
    """

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1, "cl_jax_checkpoint")
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._worker:
            self._wait()

    @property
    def busy(self) -> bool:
        return self._writing is not None and not self._writing.done()

    def save(self, folder: Path, state: State, beside: Notes, then: Callable[[], None]) -> None:
        """Copies the state, and returns. `then` runs once the checkpoint is whole on the disk."""
        self._wait()
        arrays = stored.flatten(state)

        def write() -> None:
            _write(folder, arrays, beside)
            then()

        self._writing = self._worker.submit(write)

    def after(self, then: Callable[[], None]) -> None:
        """Runs `then` once every earlier checkpoint is written."""
        self._wait()
        then()

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()


def _write(folder: Path, arrays: dict[str, np.ndarray], beside: Notes) -> None:
    """One atomic checkpoint, after which the one before is removed."""
    items = ocp.args.Composite(
        state=ocp.args.PyTreeSave({key: x for key, x in arrays.items() if x.size}),  # Orbax's rule.
        notes=ocp.args.JsonSave({"format": FORMAT, "notes": beside.records, "run": beside.run}),
    )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with _manager(folder, writes=True) as manager:
            manager.save(len(beside.records), args=items)
    except ValueError as error:  # How its storage layer reports a full disk.
        raise UserError(f"Could not save a checkpoint in {folder}: {error}") from error


def _read(folder: Path, item: str, how: ocp.args.CheckpointArgs) -> Any:
    if not folder.exists():
        return None
    with _manager(folder, writes=False) as manager:
        if (step := manager.latest_step()) is None:
            return None
        try:
            return manager.restore(step, args=ocp.args.Composite(**{item: how}))[item]
        except Exception as error:  # Orbax and its storage layer share no base class.
            raise UserError(
                f"The checkpoint {folder / str(step)} is damaged: {error}\n"
                f"Delete {folder} to run this order again from its start."
            ) from error


@contextlib.contextmanager
def _manager(folder: Path, writes: bool) -> Iterator[ocp.CheckpointManager]:
    """Every process holds the whole state, so each works alone and waits for no other."""
    this_host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=this_host, active_processes={this_host})
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1,
        create=False,
        enable_async_checkpointing=False,
        cleanup_tmp_directories=writes,
        multiprocessing_options=alone,
        # A mounted bucket cannot rename a folder, so a file marks each checkpoint as whole.
        atomicity_options=ocp.options.AtomicityOptions(ocp.options.AtomicityMode.COMMIT_FILE),
    )
    handlers = {
        # Weights hardly compress, and trying takes longer than writing them.
        "state": ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone),
        "notes": ocp.JsonCheckpointHandler(multiprocessing_options=alone),
    }
    with ocp.CheckpointManager(
        folder.resolve(), options=options, item_handlers=handlers
    ) as manager:
        yield manager
