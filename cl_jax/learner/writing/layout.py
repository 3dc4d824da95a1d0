"""How a table is arranged for the person who opens it."""

import dataclasses
from collections.abc import Mapping, Sequence


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """All name columns of ours. Only a workbook can show choices and notes.

    Attributes:
      leading: the columns that come first. Otherwise the user's come before ours.
      if_filled: those that are left out unless some row has a value.
      choices: for a column, what its drop-down offers.
      only_choices: whether any other value is refused, rather than questioned.
      notes: for a column, what it means.
    """

    leading: Sequence[str] = ()
    if_filled: Sequence[str] = ()
    choices: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    only_choices: bool = False
    notes: Mapping[str, str] = dataclasses.field(default_factory=dict)
