"""The keys under which checkpoints and saved models hold a state's arrays.

A key is part of the stored formats, so it never changes. If a field is renamed, change only the
right-hand side of its entry. A new field needs an entry here and in `_LATER`.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping

import jax
import numpy as np

from cl_jax.core.arrays import PyTree
from cl_jax.core.memory import Memory
from cl_jax.core.rows import Rows
from cl_jax.method import Prototypes, State
from cl_jax.models.heads.discriminant import Discriminant

# For each class, the stored key and the field that it holds. Any other container, such as a dict
# of params, an optax state or a user's own head, is stored under its own paths.
KEYS: dict[type, dict[str, str]] = {
    State: {
        "weights": "weights",
        "prototypes": "prototypes",
        "optimizers": "optimizers",
        "memory": "memory",
        "extra": "extra",
        "auxiliary": "auxiliary",
    },
    Prototypes: {"vectors": "vectors", "valid": "valid"},
    Memory: {"slots": "slots", "valid": "valid"},
    Rows: {
        "tokens": "tokens",
        "lengths": "lengths",
        "readout": "readout",
        "type_start": "type_start",
        "labels": "labels",
        "entities": "entities",
    },
    # Format 1 also has `center`, `whitener` and `gains`, which follow from these.
    Discriminant: {
        "counts": "counts",
        "means": "means",
        "factors": "factors",
        "ranks": "ranks",
        "names": "names",
    },
}
# Keys that came later than their container. Where they are missing, they stay blank.
_LATER = re.compile(r"(^|\.)auxiliary(\.|$)|optimizers\..*\.(strengths|counts|looked_up)\.")


class Mismatch(Exception):
    """The stored arrays are not those of this method's state."""


def flatten(tree: PyTree, prefix: str = "") -> dict[str, np.ndarray]:
    """Copies of a pytree's arrays, by key. They outlive a step that consumes the originals."""
    arrays = {}

    def keep(key: str, leaf: PyTree) -> PyTree:
        arrays[key] = leaf if isinstance(leaf, np.ndarray) else np.array(leaf)
        return leaf

    jax.copy_to_host_async(tree)
    _map(keep, tree, prefix)
    return arrays


def fill(blank: PyTree, arrays: Mapping[str, np.ndarray], prefix: str = "") -> PyTree:
    """`blank` with the stored arrays as its leaves. Where it is larger, the rest stays blank."""

    def restored(key: str, like: PyTree) -> np.ndarray:
        if key not in arrays:
            if np.size(like) and not _LATER.search(key):
                raise Mismatch(f"it has no {key}")
            return like
        stored = arrays[key]
        if key.startswith("optimizers.") and stored.size == np.size(like):
            return stored.reshape(np.shape(like))  # Format 2 has no axes of size 1 in a projection.
        if stored.ndim != np.ndim(like):
            raise Mismatch(f"its {key} has the shape {stored.shape}, not {np.shape(like)}")
        if not np.greater(np.shape(like), stored.shape).any():
            return stored
        grown = np.zeros(np.maximum(like.shape, stored.shape), stored.dtype)
        if np.any(like := np.asarray(like)):
            grown[tuple(map(slice, like.shape))] = like
        grown[tuple(map(slice, stored.shape))] = stored
        return grown

    return _map(restored, blank, prefix)


def _map(function: Callable[[str, PyTree], PyTree], tree: PyTree, prefix: str) -> PyTree:
    def visit(path: jax.tree_util.KeyPath, node: PyTree) -> PyTree:
        key = _joined(prefix, jax.tree_util.keystr(path, simple=True, separator="."))
        if type(node) not in KEYS:
            return function(key, node)
        fields = {
            field: _map(function, getattr(node, field), _joined(key, name))
            for name, field in KEYS[type(node)].items()
        }
        return dataclasses.replace(node, **fields)

    return jax.tree.map_with_path(visit, tree, is_leaf=lambda node: type(node) in KEYS)


def _joined(*parts: str) -> str:
    return ".".join(filter(None, parts))
