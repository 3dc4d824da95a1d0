"""The bodies of requests and answers, and their limits. docs/deploy.md lists these."""

from typing import Annotated, Any, Literal

import pydantic

BODY_BYTES, ROWS, QUEUED_ROWS = 2**20, 1000, 4000
DOCUMENTS, QUEUED_EXTRACTIONS = 100, 8
_Share = Annotated[float, pydantic.Field(ge=0, le=1)]


class _Request(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True)


class PredictRequest(_Request):
    """A row is a text, or an object with `text`, and perhaps `id`, `head` and `tail`."""

    rows: list[Any]
    top_k: pydantic.PositiveInt | None = None
    abstain: bool = True
    threshold: _Share | None = None


class ExtractRequest(_Request):
    """A document is a text, or an object with `text`, and perhaps `id` and `entities`."""

    documents: list[Any] = pydantic.Field(
        validation_alias=pydantic.AliasChoices("documents", "rows")
    )
    threshold: _Share | None = None


class Scored(pydantic.BaseModel):
    label: str
    score: float


class Answer(pydantic.BaseModel):
    """`label` is null if the model abstains."""

    label: str | None
    score: float
    id: str | None = None
    reason: str | None = None
    top: list[Scored] | None = None


class PredictResponse(pydantic.BaseModel):
    version: int
    answers: list[Answer]


class Entity(pydantic.BaseModel):
    """`start` and `end` count the document's characters from 0, with the end excluded."""

    text: str
    start: int
    end: int
    type: str | None


class Triple(pydantic.BaseModel):
    head: Entity
    relation: str
    tail: Entity
    score: float


class Extraction(pydantic.BaseModel):
    triples: list[Triple]
    id: str | None = None


class ExtractResponse(pydantic.BaseModel):
    version: int
    documents: list[Extraction]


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
