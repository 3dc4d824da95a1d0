"""Checking a method's settings, and filling in its defaults."""

import dataclasses
import difflib
import typing
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic

from cl_jax import methods
from cl_jax.method import Method
from cl_jax.runtime.errors import UserError


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True
    )


def resolved(given: Mapping[str, Any], data: str = "") -> dict[str, Any]:
    """Settings of other packaged methods are dropped, so that one config can serve several."""
    name = str(given.get("name", "agckd"))
    schema = _method_schema(method := methods.find(name))
    given = {**vars(method).get("defaults_by_data", {}).get(data, {}), **given}
    others = {field.name for m in methods.PACKAGED.values() for field in dataclasses.fields(m)}
    dropped = (others | {"name"}) - schema.model_fields.keys()
    options = validate(
        schema, {key: x for key, x in given.items() if key not in dropped}, "method."
    )
    return {"name": name, **dict(options)}


def build(settings: Mapping[str, Any]) -> Method:
    options = resolved(settings)
    return methods.find(options.pop("name"))(**options)


def _method_schema(method: type[Method]) -> type[Section]:
    hints = typing.get_type_hints(method, include_extras=True)
    fields: dict[str, Any] = {
        field.name: (hints[field.name], field) for field in dataclasses.fields(method)
    }
    for name, (hint, field) in fields.items():
        if field.default_factory is not dataclasses.MISSING:
            fields[name] = hint, field.default_factory()
        else:
            fields[name] = hint, ... if field.default is dataclasses.MISSING else field.default
    return pydantic.create_model(method.__name__, __base__=Section, **fields)


def validate(schema: Any, values: Mapping[str, Any], prefix: str) -> Any:
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as invalid:
        error = invalid.errors()[0]
    path = []
    for part in error["loc"]:  # Past the key itself come tuple indices and union members.
        path.append(str(part))
        field = schema.model_fields.get(part)
        kinds = (field.annotation, *typing.get_args(field.annotation)) if field else ()
        if not (sections := [kind for kind in kinds if kind in Section.__subclasses__()]):
            break
        schema = sections[0]
    key = prefix + ".".join(path)
    if error["type"] == "extra_forbidden":
        raise UserError(f"Unknown config key {key}. {_hint(path[-1], schema.model_fields)}")
    raise UserError(f"Config key {key}: {error['msg']}; got {error['input']!r}.")


def _hint(word: str, known: Iterable[str]) -> str:
    if close := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {close[0]}?"
    return f"The keys here are: {', '.join(known) or 'none'}."
