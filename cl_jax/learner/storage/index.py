"""`model.json`: the list of a model's versions. The fields here are its stored keys."""

from typing import Literal

import pydantic

FORMAT = 5
ChangeKind = Literal[
    "learn", "describe", "relabel", "rename", "merge", "forget", "migrate", "calibrate", "save"
]


class Change(pydantic.BaseModel):
    """What made a version.

    Attributes:
      summary: a sentence for people. No program reads it.
      file: the name of the file that was read, if there was one.
    """

    kind: ChangeKind
    summary: str = pydantic.Field("", exclude=True)
    file: str | None = None


class Entry(pydantic.BaseModel):
    """One version.

    Attributes:
      parent: the version that this one was made from.
      action: its change's summary.
      sha256: of its file in `versions`.
      change: None before format 3.
    """

    number: pydantic.PositiveInt
    parent: int | None
    created: str
    action: str
    classes: int
    rows: int
    sha256: str
    format: int = 1
    change: Change | None = None


class Index(pydantic.BaseModel):
    """`format` is that of the newest save, so that older code refuses what it cannot read."""

    format: int = FORMAT
    current: int | None = None
    last_number: int = 0
    versions: list[Entry] = []

    def by_importance(self) -> list[int]:
        """Lists the current version, then those that it was made from, then the newest others."""
        parents = {entry.number: entry.parent for entry in self.versions}
        lineage: list[int] = []
        number = self.current
        while number is not None and number in parents and number not in lineage:
            lineage.append(number)
            number = parents[number]
        return [*lineage, *sorted(parents.keys() - lineage, reverse=True)]
