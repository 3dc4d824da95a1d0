"""What one version of a model holds, as named parts. `formats` says how they are stored."""

import dataclasses
from typing import Any

import numpy as np

from cl_jax.data.recipe import Recipe
from cl_jax.learner.storage.classes import ClassTable
from cl_jax.learner.storage.table import Table
from cl_jax.models.heads.whitening import FEWEST_ROWS_FOR_GAIN
from cl_jax.runtime.entity_types import TypeRules
from cl_jax.runtime.rules import RULES, Rule

DEFAULT_METHOD = "analytic"
# Scores are for traffic in which this share of rows belongs to no taught class.
DEFAULT_OUT_OF_SCOPE_SHARE = 0.2
_UNRELATED_PAIRS_SHARE = 0.8
_SHARE_BOUNDS = 0.01, 0.99


@dataclasses.dataclass(frozen=True)
class EncoderRecord:
    """Where the encoder came from, the hashes that any copy of it must have, and how it reads."""

    name: str
    revision: str | None
    sha256: dict[str, str]
    recipe: Recipe = Recipe()


@dataclasses.dataclass(frozen=True)
class Settings:
    """How the model reads and learns.

    Attributes:
      kind: the name of its kind, which is also that of its rule.
      pairs: whether a row is an entity pair.
      method: the method's name and every one of its settings.
      keeps_rows: whether the taught texts are stored.
      text_columns, label_columns: where texts and labels were taught from, if not the usual ones.
      email: whether every text is an e-mail.
      none_labels: those that stand for no class.
      none_share: of traffic that is expected to be out of scope, if the user has said.
      kind_settings: those that only its kind reads.
      updates: how many times the model has learnt, which seeds the next time.
      fewest_rows_for_gain: as in `Summaries`, when the model was saved.
    """

    kind: str
    pairs: bool
    encoder: EncoderRecord
    method: dict[str, Any]
    keeps_rows: bool = False
    text_columns: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()
    email: bool = False
    none_labels: tuple[str, ...] = ()
    none_share: float | None = None
    kind_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    updates: int = 0
    fewest_rows_for_gain: int = FEWEST_ROWS_FOR_GAIN

    @property
    def is_analytic(self) -> bool:
        return bool(self.method["name"] == DEFAULT_METHOD)


@dataclasses.dataclass(frozen=True)
class Version:
    """One version. It can be read without its encoder or its method's code.

    Attributes:
      state: any head and trained weights under the keys of `training.stored`, or the kind's own.
      rule, type_rules: what was fitted to the rest.
    """

    settings: Settings
    rule: Rule
    classes: ClassTable = ClassTable()
    table: Table = dataclasses.field(default_factory=Table)
    state: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    type_rules: TypeRules = dataclasses.field(default_factory=TypeRules)

    @classmethod
    def blank(cls, settings: Settings) -> "Version":
        return cls(settings, RULES[settings.kind]())

    def replace(self, **changes: Any) -> "Version":
        return dataclasses.replace(self, **changes)

    @property
    def out_of_scope_share(self) -> float:
        """It is the user's, or else that of the documents' pairs whose types fit a relation.

        Rows of single pairs were picked by someone, so they do not tell. Most pairs have none.
        """
        negatives = [self.table[digest] for digest in self.table.negatives]
        if self.settings.none_share:
            return self.settings.none_share
        if not (self.settings.pairs and negatives):
            return DEFAULT_OUT_OF_SCOPE_SHARE
        types = [row.types for row in negatives if not row.verdict.out_of_scope]
        if not types:
            return _UNRELATED_PAIRS_SHARE
        unrelated = int(self.type_rules.fits(self.classes.names(), types).any(axis=1).sum())
        related = sum(bool(row.labels) for row in self.table.values())
        return round(float(np.clip(unrelated / max(unrelated + related, 1), *_SHARE_BOUNDS)), 2)

    def row_counts(self) -> dict[str, int]:
        return {name: len(self.table.members.get(name, ())) for name in self.classes.names()}

    def none_count(self) -> int:
        return 0 if self.rule.gives_sets else len(self.table.negatives)

    def row_count(self) -> int:
        """Rows of none do not count, unless having no label is an answer like any other."""
        if self.rule.gives_sets:
            return sum(row.verdict.says_anything for row in self.table.values())
        return sum(self.row_counts().values())
