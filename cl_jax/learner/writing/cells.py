"""A cell's value as JSON or as text, for the files that have no types of their own."""

import json
import math
from typing import Any

from cl_jax.runtime.records.cells import Number, Shown, Unreadable


def plain(value: Any) -> Any:
    """Gives a cell in JSON's types."""
    if isinstance(value, Number):
        return json.loads(value)
    if isinstance(value, Shown) and isinstance(value.value, int | float):
        return value.value
    if isinstance(value, Unreadable):
        return value.shown
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False, default=str)


def as_text(value: Any) -> str:
    if not isinstance(value, str):
        value = plain(value)
    if isinstance(value, dict | list):
        return as_json(value)
    return "" if value is None else str(value)
