"""What measuring and advice return. Accuracies are in percent, and None without a row."""

from typing import Literal, NotRequired, TypedDict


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


class ClassEvaluation(TypedDict):
    rows: int
    correct: int
    abstained: int
    accuracy: float | None
    precision: float | None
    f1: float | None
    taught: bool
    mistaken_for: dict[str, int]


class LevelEvaluation(TypedDict):
    """The labels and the parents, cut to their first `level` steps."""

    level: int
    accuracy: float
    coverage: float
    precision: float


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
    levels: NotRequired[list[LevelEvaluation]]


class Change(TypedDict):
    """Two versions on the same rows. `change` is in points of accuracy.

    `confidence` says, in percent, how sure it is that more rows break than are mended.
    """

    rows: int
    correct_before: int
    correct_after: int
    accuracy_before: float
    accuracy_after: float
    change: float
    broke: int
    mended: int
    confidence: float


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
    confidence: float


class Difference(Change):
    """`before` and `after` are version numbers. The class that lost most comes first.

    `renamed` has the later name of each class that was renamed or merged, which all figures use.
    `largest_drop` covers any `entity_types` too. `largest_sure_drop` leaves out those that may be
    noise, with a `confidence` under 90.
    """

    before: int
    after: int
    largest_drop: float
    largest_sure_drop: float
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
    levels_before: NotRequired[list[LevelEvaluation]]
    levels_after: NotRequired[list[LevelEvaluation]]
    entity_f1_before: NotRequired[float]
    entity_f1_after: NotRequired[float]
    entity_types: NotRequired[dict[str, EntityChange]]
