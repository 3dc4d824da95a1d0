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
    """`not_checked` lists the taught classes that no row had."""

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


class VersionInfo(TypedDict):
    """`bytes` is what a version adds on the disk to those listed before it."""

    number: int
    parent: int | None
    created: str
    action: str
    classes: int
    rows: int
    bytes: int


class Info(TypedDict):
    """`classes` has each class's count of rows."""

    format: int
    version: int
    kind: Literal["text", "relation"]
    encoder: dict[str, Any]
    method: dict[str, Any]
    calibration: dict[str, float]
    keeps_rows: bool
    rows: int
    classes: dict[str, int]
    versions: list[VersionInfo]
