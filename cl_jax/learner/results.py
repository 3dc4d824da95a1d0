"""What `Learner`'s methods return. Each is a plain dict, and is what `--json` prints.

Accuracies are in percent, and None where there is no row to count.
"""

from typing import Any, Literal, NotRequired, TypedDict


class Read(TypedDict):
    """How a file was read. `columns` says which was the text, the label and so on."""

    format: str
    columns: dict[str, str]
    rows: int
    classes: int
    documents: NotRequired[int]


class Outcome(TypedDict):
    """The current version after a change, and the `action` that made that version."""

    version: int
    changed: bool
    action: str
    classes: int
    rows: int
    read: NotRequired[Read]


class Scored(TypedDict):
    label: str
    score: float


class Neighbour(TypedDict):
    text: str
    label: str
    similarity: float


class Answer(TypedDict):
    """One row's prediction. `label` is None if the model abstains, or for the `reason` given."""

    id: NotRequired[str]
    label: str | None
    score: float
    reason: NotRequired[str]
    top: NotRequired[list[Scored]]
    nearest: NotRequired[list[Neighbour]]


class Advice(TypedDict):
    """A row to look at. Its entities, if it has any, are marked in its `text`.

    From `audit`, `score` is how far the `suggested` class leads the taught `label`. From `suggest`,
    it is the chance of the `suggested` class, and `label` is None.
    """

    id: NotRequired[str]
    text: str
    label: str | None
    suggested: str
    score: float


class Entity(TypedDict):
    """`start` and `end` count the document's characters from 0, with the end excluded."""

    text: str
    start: int
    end: int
    type: str | None


class Triple(TypedDict):
    head: Entity
    relation: str
    tail: Entity
    score: float


class Extraction(TypedDict):
    id: NotRequired[str]
    triples: list[Triple]


class Exported(TypedDict):
    """An export's check on made-up rows: the share with the model's best label, in percent, the
    largest difference of a score, and the lowest cosine between the two's features."""

    version: int
    int8: bool
    bytes: int
    rows: int
    agreement: float
    score_difference: float
    cosine: float


class ClassEvaluation(TypedDict):
    rows: int
    correct: int
    abstained: int
    accuracy: float | None
    precision: float | None
    f1: float | None
    taught: bool
    mistaken_for: dict[str, int]


class Evaluation(TypedDict):
    """`not_checked` lists the taught classes that no row had.

    With a none label or annotated documents it has `precision`, `recall` and `f1`, in which a row
    of none that is refused does not count. With SemEval's labels it has that task's official score.
    """

    accuracy: float | None
    rows: int
    correct: int
    abstained: int
    accuracy_when_answered: float | None
    untaught_rows: int
    accuracy_on_taught: float | None
    macro_f1: float
    classes: dict[str, ClassEvaluation]
    not_checked: list[str]
    precision: NotRequired[float]
    recall: NotRequired[float]
    f1: NotRequired[float]
    semeval_f1: NotRequired[float]


class Change(TypedDict):
    """Two versions on the same rows. `change` is in points of accuracy."""

    rows: int
    correct_before: int
    correct_after: int
    accuracy_before: float
    accuracy_after: float
    change: float
    broke: int
    mended: int


class Taker(TypedDict):
    """The answer that some of a class's broken rows get now."""

    label: str | None
    rows: int


class ClassChange(Change):
    status: str
    taken_by: list[Taker]


class Flip(TypedDict):
    """A row whose answer changed."""

    origin: str
    text: str
    label: str
    before: str | None
    after: str | None
    change: Literal["broke", "mended", "still wrong"]


class Difference(Change):
    """`before` and `after` are version numbers. The class that lost most comes first."""

    before: int
    after: int
    largest_drop: float
    classes: dict[str, ClassChange]
    not_checked: list[str]
    flipped: list[Flip]
    precision_before: NotRequired[float]
    precision_after: NotRequired[float]
    recall_before: NotRequired[float]
    recall_after: NotRequired[float]
    f1_before: NotRequired[float]
    f1_after: NotRequired[float]


class VersionInfo(TypedDict):
    """`bytes` is what a version adds on the disk to those listed before it."""

    number: int
    parent: int | None
    created: str
    action: str
    classes: int
    rows: int
    bytes: int


class NoneInfo(TypedDict):
    """The labels that stand for none, the rows of none, and their expected share of traffic."""

    labels: list[str]
    rows: int
    share: float


class Info(TypedDict):
    """`classes` has each class's count of rows, and `joins` each relation's entity types."""

    format: int
    version: int
    kind: Literal["text", "relation"]
    encoder: dict[str, Any]
    method: dict[str, Any]
    calibration: dict[str, float]
    keeps_rows: bool
    none: NoneInfo
    joins: dict[str, dict[str, list[str]]]
    rows: int
    classes: dict[str, int]
    versions: list[VersionInfo]
