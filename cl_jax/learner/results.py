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
    """The current version after a change, and the `action` that made that version.

    After a dry run, `changed` is false, and all but `version` describe what `would_change`.
    """

    version: int
    changed: bool
    action: str
    classes: int
    rows: int
    added_classes: NotRequired[list[str]]
    removed_classes: NotRequired[list[str]]
    would_change: NotRequired[bool]
    read: NotRequired[Read]


class Calibrated(TypedDict):
    """The current version after `calibrate`, and its `threshold`.

    With a file it also has the `precision` and `confidence` that were asked for, and what the
    `calibration_rows` show at the threshold: their `coverage` and `observed_precision`.
    """

    version: int
    changed: bool
    action: str
    classes: int
    rows: int
    threshold: float
    precision: NotRequired[float]
    confidence: NotRequired[float]
    calibration_rows: NotRequired[int]
    coverage: NotRequired[float]
    observed_precision: NotRequired[float]


class KeptRow(TypedDict):
    """A taught row, with any entities marked. A document's unrelated pair has no `label`."""

    text: str
    label: str | None
    in_scope: bool
    labels: NotRequired[list[str]]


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
    other_guesses: list[str]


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

    `coverage` is the share of rows that get a label, and `precision` the share of those that are
    right; each has its exact 95% interval. With a none label or annotated documents it also has
    `recall` and `f1`. With SemEval's labels it has that task's official score. With several
    labels a row, `precision`, `recall` and `micro_f1` count labels, and `accuracy` whole rows.
    """

    accuracy: float | None
    rows: int
    correct: int
    abstained: int
    coverage: float
    coverage_interval: list[float]
    precision: float
    precision_interval: list[float]
    accuracy_when_answered: float | None
    untaught_rows: int
    accuracy_on_taught: float | None
    macro_f1: float
    classes: dict[str, ClassEvaluation]
    not_checked: list[str]
    recall: NotRequired[float]
    f1: NotRequired[float]
    entity_f1: NotRequired[float]
    entity_types: NotRequired[dict[str, float]]
    micro_f1: NotRequired[float]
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
    f1_before: NotRequired[float]
    f1_after: NotRequired[float]


class Flip(TypedDict):
    """A row whose answer changed."""

    origin: str
    text: str
    label: str
    before: str | None
    after: str | None
    change: Literal["broke", "mended", "still wrong"]


class EntityChange(TypedDict):
    """How well two versions find one type of entity."""

    f1_before: float
    f1_after: float
    change: float


class Difference(Change):
    """`before` and `after` are version numbers. The class that lost most comes first.

    `renamed` has the later name of each class that was renamed or merged, which all figures use.
    With a taught entity finder, `largest_drop` covers the `entity_types` too.
    """

    before: int
    after: int
    largest_drop: float
    classes: dict[str, ClassChange]
    not_checked: list[str]
    flipped: list[Flip]
    renamed: dict[str, str]
    coverage_before: float
    coverage_after: float
    precision_before: float
    precision_after: float
    micro_f1_before: NotRequired[float]
    micro_f1_after: NotRequired[float]
    macro_f1_before: NotRequired[float]
    macro_f1_after: NotRequired[float]
    recall_before: NotRequired[float]
    recall_after: NotRequired[float]
    f1_before: NotRequired[float]
    f1_after: NotRequired[float]
    entity_f1_before: NotRequired[float]
    entity_f1_after: NotRequired[float]
    entity_types: NotRequired[dict[str, EntityChange]]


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


class ClassInfo(TypedDict):
    description: str | None
    former_names: list[str]


class Info(TypedDict):
    """`classes` has each class's count of rows, and `joins` each relation's entity types.

    `promise` is None unless `calibrate` has set the threshold. `class_details` lists only the
    classes that have a description or a former name. `entity_types` counts the entities that the
    finder learns from.
    """

    format: int
    version: int
    kind: Literal["text", "relation"]
    encoder: dict[str, Any]
    method: dict[str, Any]
    calibration: dict[str, float]
    promise: dict[str, Any] | None
    keeps_rows: bool
    text_columns: list[str]
    closed: bool
    email: bool
    several_labels: bool
    none: NoneInfo
    joins: dict[str, dict[str, list[str]]]
    one_pass: bool
    entity_types: dict[str, int]
    rows: int
    classes: dict[str, int]
    class_details: dict[str, ClassInfo]
    versions: list[VersionInfo]
