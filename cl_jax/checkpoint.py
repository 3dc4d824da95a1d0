"""Checkpoints of one run. Nothing else imports orbax."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from cl_jax.errors import UserError

FORMAT = 1


def _manager(folder: Path) -> ocp.CheckpointManager:
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
    )
    return ocp.CheckpointManager(folder.resolve(), options=options)


def _arrays(state: Any) -> dict[str, np.ndarray]:
    """Host arrays by path, so that any number of devices can restore them.

    Arrays of size zero, which orbax refuses, are left out.
    """
    leaves = jax.tree.leaves_with_path(state)
    return {_name(path): np.asarray(leaf) for path, leaf in leaves if leaf.size}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def save(folder: Path, step: int, state: Any, notes: Any) -> None:
    """Writes a pytree and JSON notes as one atomic checkpoint, then removes the one before."""
    items = ocp.args.Composite(
        state=ocp.args.StandardSave(_arrays(state)),
        notes=ocp.args.JsonSave({"format": FORMAT, "notes": notes}),
    )
    with _manager(folder) as manager:
        manager.save(step, args=items)


def restore(folder: Path, like: Any) -> tuple[Any, Any]:
    """The latest state, as host arrays shaped like `like`, and its notes; else `like` and None."""
    with _manager(folder) as manager:
        step = manager.latest_step()
        if step is None:
            return like, None

        def read(name: str, how: Any) -> Any:
            try:
                return manager.restore(step, args=ocp.args.Composite(**{name: how}))[name]
            except Exception as error:  # Orbax and its storage layer share no base class.
                raise UserError(
                    f"The checkpoint {folder / str(step)} is damaged: {error}\n"
                    f"Delete {folder} to run this order again from its start."
                ) from error

        header = read("notes", ocp.args.JsonRestore())
        if header["format"] > FORMAT:
            raise UserError(f"{folder} has format {header['format']}; upgrade cl_jax to open it.")
        arrays = read("state", ocp.args.StandardRestore(_arrays(like)))
    state = jax.tree.map_with_path(
        lambda path, leaf: np.asarray(arrays[_name(path)]) if leaf.size else leaf, like
    )
    return state, header["notes"]
