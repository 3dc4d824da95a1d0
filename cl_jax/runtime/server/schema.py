"""The bodies of requests and replies, and their limits. docs/deploy.md lists these."""

import functools
import typing
from typing import Annotated, Any, Literal

import pydantic

from ..answers import Answer, Extraction

BODY_BYTES = 2**20
ROWS = 1000
QUEUED_ROWS = 4000
DOCUMENTS = 100
QUEUED_EXTRACTIONS = 8
# A client may be silent for so long, and a whole body may take so long.
SILENT_SECONDS = 5.0
BODY_SECONDS = 20.0
_Share = Annotated[float, pydantic.Field(ge=0, le=1)]


class _Request(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True)


class PredictRequest(_Request):
    """A row is a text, or an object with `text`, and perhaps `id`, `head` and `tail`."""

    rows: list[Any]
    top_k: pydantic.PositiveInt | None = None
    abstain: bool = True
    threshold: _Share | None = None
    explain: bool = False
    keep_going: bool = False


class ExtractRequest(_Request):
    """A document is a text, or an object with `text`, and perhaps `id` and `entities`."""

    documents: list[Any]
    threshold: _Share | None = None


@functools.cache
def _described(hint: Any) -> Any:
    """Turns the answers' TypedDicts into models. Before Python 3.12, pydantic cannot read them."""
    if typing.get_origin(hint) is list:
        return list[_described(*typing.get_args(hint))]  # type: ignore[misc]
    if not typing.is_typeddict(hint):
        return hint
    fields: dict[str, Any] = {
        key: (_described(inner), ... if key in hint.__required_keys__ else None)
        for key, inner in typing.get_type_hints(hint).items()
    }
    return pydantic.create_model(hint.__name__, __doc__=hint.__doc__, **fields)


PredictResponse = pydantic.create_model(
    "PredictResponse", version=(int, ...), answers=(_described(list[Answer]), ...)
)
ExtractResponse = pydantic.create_model(
    "ExtractResponse", version=(int, ...), documents=(_described(list[Extraction]), ...)
)


class Health(pydantic.BaseModel):
    """`stale` is true while the folder has a newer version that does not load."""

    status: Literal["ok"]
    version: int
    stale: bool


class Info(pydantic.BaseModel):
    version: int
    kind: Literal["text", "relation"]
    exported: bool
    classes: list[str]
    threshold: float
    limits: dict[str, int]


class Refusal(pydantic.BaseModel):
    detail: str
