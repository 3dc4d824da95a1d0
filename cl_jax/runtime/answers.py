"""What a model answers. Each is a plain dict, and the server's schema is made from these types."""

from typing import NamedTuple, NotRequired, TypedDict

from .errors import UserError


class AnswerOptions(NamedTuple):
    """What an answer is to hold. `Learner.stream` describes each."""

    top_k: int | None = None
    abstain: bool = True
    threshold: float | None = None
    explain: bool = False

    def checked(self) -> "AnswerOptions":
        if self.top_k is not None and self.top_k < 1:
            raise UserError(f"top_k must be at least 1, not {self.top_k}.")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise UserError(f"The threshold must be from 0 to 1, not {self.threshold}.")
        return self


class Scored(TypedDict):
    label: str
    score: float


class Neighbour(TypedDict):
    """A taught row, and the cosine between it and the row that was asked about."""

    text: str
    label: str
    similarity: float


class Passage(TypedDict):
    """A word or a paragraph, and how far the label's raw score falls without it."""

    text: str
    weight: float


class Evidence(TypedDict):
    """Why a row got its best `label`: that class's nearest `rows`, and the deciding `passages`."""

    label: str
    rows: list[Neighbour]
    passages: list[Passage]


class Answer(TypedDict):
    """One row's prediction. `label` is None if the model abstains, or for the `reason` given.

    A model of several labels a row adds all its `labels`, and has the best of them as `label`.
    Where labels are paths, a row without one may have a `parent`: the deepest sure ancestor. A
    model that may ask an LLM says who each answer is `by`, "model" or "llm".
    """

    id: NotRequired[str]
    label: str | None
    score: float
    labels: NotRequired[list[Scored]]
    parent: NotRequired[Scored]
    by: NotRequired[str]
    reason: NotRequired[str]
    top: NotRequired[list[Scored]]
    nearest: NotRequired[list[Neighbour]]
    evidence: NotRequired[Evidence]


class Entity(TypedDict):
    """`start` and `end` count the document's characters from 0, with the end excluded.

    It has an `id` if the list of names, or the document's `kb_id` for it, gives one.
    """

    text: str
    start: int
    end: int
    type: str | None
    id: NotRequired[str]


class Triple(TypedDict):
    head: Entity
    relation: str
    tail: Entity
    score: float
    sentence: str


class TurnedDown(Triple):
    reason: str


class Extraction(TypedDict):
    """`columns` has any other fields of the document. An explanation adds the last two."""

    id: NotRequired[str]
    columns: NotRequired[dict[str, str]]
    triples: list[Triple]
    entities: NotRequired[list[Entity]]
    turned_down: NotRequired[list[TurnedDown]]
