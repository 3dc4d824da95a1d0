"""The settings of a model that has no rows yet."""

from collections.abc import Mapping
from typing import Any

import pydantic

from cl_jax.runtime.errors import UserError


def method_settings(name: str, asked: Mapping[str, Any], *, pairs: bool) -> dict[str, Any]:
    """Gives every setting of a method, with its defaults for such rows."""
    from cl_jax import methods  # Late: it needs JAX.

    defaults = {} if pairs else vars(methods.find(name)).get("defaults_for_texts", {})
    resolved = _resolved({**defaults, **asked, "name": name})
    require_settings(resolved, asked)
    return resolved


def require_settings(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    """Checks that a model's method has the settings that are asked for."""
    resolved = _resolved({**stored, **asked}) if asked else stored
    for key in asked:
        if key not in stored:
            raise UserError(f"{stored['name']} has no setting {key}.")
        if resolved[key] != stored[key]:
            raise UserError(f"The model has {key}={stored[key]}. Start a new model to change it.")


def _resolved(method: Mapping[str, Any]) -> dict[str, Any]:
    from cl_jax.methods import settings

    return dict(pydantic.TypeAdapter(Any).dump_python(settings.resolved(method), mode="json"))
