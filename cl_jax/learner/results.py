"""What `Learner`'s methods return. Each is a plain dict, and is what `--json` prints.

`quality.results` and `export` have the others.
"""

from typing import Any, Literal, NotRequired, TypedDict


class Read(TypedDict):
    """How a file was read. `columns` says which was the text, the label and so on."""

    format: str
    columns: dict[str, str]
    rows: int
    classes: int
    documents: NotRequired[int]


class HeldOut(TypedDict):
    """A `measure` in percent, on taught rows that were each scored as if they were not."""

    measure: str
    value: float
    rows: int
    weakest: dict[str, float]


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
    held_out: NotRequired[HeldOut]
    advice: NotRequired[str]


class Calibrated(TypedDict):
    """The current version after `calibrate`, and its `threshold`.

    With a file it also has the `precision` and `confidence` that were asked for, and what the
    `calibration_rows` show at the threshold: their `coverage` and `observed_precision`. From
    raw text it also has the `recall` of the annotated triples.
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
    recall: NotRequired[float]


class KeptRow(TypedDict):
    """A taught row, with any entities marked. A document's unrelated pair has no `label`.

    If no person has labelled it, it is `model_labelled` by the LLM of that name.
    """

    text: str
    label: str | None
    in_scope: bool
    labels: NotRequired[list[str]]
    model_labelled: NotRequired[str]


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


class LlmInfo(TypedDict):
    """Of all `rows` answered with this LLM at hand, the model was sure of `taken_over` percent.

    The LLM `checked` some of those, and `agreement` is the percentage on which it gave the same.
    """

    rows: int
    taken_over: float | None
    calls: int
    checked: int
    agreement: float | None
    agreement_interval: list[float]


class Info(TypedDict):
    """`classes` has each class's count of rows, and `joins` each relation's entity types.

    `kind` says what a row is, and `model_kind` is "one label", "several labels" or "documents".
    `promise` is None unless `calibrate` has set the threshold. `class_details` lists only the
    classes that have a description or a former name. `entity_types` counts the entities that the
    recognizer learns from. `model_labelled` counts the rows that each LLM has labelled.
    """

    format: int
    version: int
    kind: Literal["text", "relation"]
    model_kind: str
    encoder: dict[str, Any]
    method: dict[str, Any]
    calibration: dict[str, float]
    promise: dict[str, Any] | None
    keeps_rows: bool
    text_columns: list[str]
    closed: bool
    email: bool
    none: NoneInfo
    joins: dict[str, dict[str, list[str]]]
    entity_types: dict[str, int]
    rows: int
    classes: dict[str, int]
    class_details: dict[str, ClassInfo]
    llms: dict[str, LlmInfo]
    model_labelled: dict[str, int]
    versions: list[VersionInfo]
