"""What one version of a model holds, as named parts. `formats` says how they are stored."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from cl_jax.data.recipe import Recipe
from cl_jax.runtime.decision import Decision
from cl_jax.runtime.entity_types import TypeRules
from cl_jax.runtime.records.entities import Span
from cl_jax.runtime.records.record import EntityTypes, Record
from cl_jax.storage.classes import ClassTable
from cl_jax.storage.sample import Sample
from cl_jax.storage.sentences import Entities

Kind = Literal["text", "relation"]
# A head scores by the rules of the revision that it was saved in. See `Shortcuts.at_revision`.
REVISION = 2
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
      method: the method's name and every one of its settings.
      keeps_rows: whether the taught texts are stored.
      text_columns: those that were joined into each text, if there were several.
      email, several_labels: whether a text is an e-mail, and a row has any number of labels.
      one_pass: whether it is a model of documents, which reads a sentence once for all its pairs.
      updates: how many times the model has learnt, which seeds the next time.
    """

    kind: Kind
    encoder: EncoderRecord
    method: dict[str, Any]
    keeps_rows: bool = False
    text_columns: tuple[str, ...] = ()
    email: bool = False
    several_labels: bool = False
    one_pass: bool = False
    updates: int = 0
    revision: int = REVISION

    @property
    def pairs(self) -> bool:
        return self.kind == "relation"


class KeptText(NamedTuple):
    text: str
    entities: tuple[Span, Span] | None


@dataclasses.dataclass(frozen=True)
class TaughtRows:
    """The rows of the classes. A row is known by its `Record.digest`.

    Attributes:
      labelled: the digest and the class id of every row that counts.
      sample: None until something is taught.
      shared_features: of each text that has several labels. A merge needs it to count it once.
      texts: of these and of out-of-scope rows, if the settings say to keep them.
      passages: of each e-mail, the checksums of those that were learnt from.
      token_states: with several labels a row, `[tokens, width]` of each sampled row.
    """

    labelled: set[tuple[bytes, int]] = dataclasses.field(default_factory=set)
    sample: Sample | None = None
    shared_features: dict[bytes, np.ndarray] = dataclasses.field(default_factory=dict)
    texts: dict[bytes, KeptText] = dataclasses.field(default_factory=dict)
    passages: dict[bytes, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    token_states: dict[bytes, np.ndarray] = dataclasses.field(default_factory=dict)


class OutOfScopeRow(NamedTuple):
    """A row of no class.

    Attributes:
      scope: the ids of the classes that it is known not to be.
      general: whether it also counts against later classes, unless it resembles them.
    """

    scope: frozenset[int]
    general: bool
    types: EntityTypes


@dataclasses.dataclass(frozen=True)
class OutOfScope:
    """The rows of no class, which the commands call `none`.

    With several labels a row, every row is here too, with the labels that it lacks as its `scope`.

    Attributes:
      labels: those that stand for no class.
      share: of traffic that is expected to be out of scope, if the user has said.
    """

    labels: tuple[str, ...] = ()
    share: float | None = None
    rows: dict[bytes, OutOfScopeRow] = dataclasses.field(default_factory=dict)
    sample: Sample | None = None


@dataclasses.dataclass(frozen=True)
class Version:
    """One version. It can be read without its encoder or its method's code.

    Attributes:
      state: the head and any trained weights, as arrays under the keys of `training.stored`.
    """

    settings: Settings
    classes: ClassTable = ClassTable()
    state: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    decision: Decision = Decision()
    type_rules: TypeRules = dataclasses.field(default_factory=TypeRules)
    taught: TaughtRows = dataclasses.field(default_factory=TaughtRows)
    out_of_scope: OutOfScope = dataclasses.field(default_factory=OutOfScope)
    entities: Entities = dataclasses.field(default_factory=Entities)

    @property
    def out_of_scope_share(self) -> float:
        """It is the user's, or else that of the documents' pairs whose types fit a relation.

        Rows of single pairs were picked by someone, so they do not tell. Most pairs have none.
        """
        rows = self.out_of_scope.rows
        if self.out_of_scope.share:
            return self.out_of_scope.share
        of_documents = {digest: row for digest, row in rows.items() if not row.general}
        if not (self.settings.pairs and rows):
            return DEFAULT_OUT_OF_SCOPE_SHARE
        if not of_documents:
            return _UNRELATED_PAIRS_SHARE
        related = {digest for digest, _ in self.taught.labelled}
        types = (row.types for digest, row in of_documents.items() if digest not in related)
        unrelated = int(self.type_rules.fits(self.classes.names(), types).any(axis=1).sum())
        return round(
            float(np.clip(unrelated / max(unrelated + len(related), 1), *_SHARE_BOUNDS)), 2
        )

    def digests(self) -> set[bytes]:
        """Lists all that is taught, as a class or as out of scope."""
        return {digest for digest, _ in self.taught.labelled} | self.out_of_scope.rows.keys()

    def records(self, texts: Mapping[bytes, KeptText] | None = None) -> list[Record]:
        """Gives the classes' rows whose texts are kept, or else given, under their labels now."""
        texts = self.taught.texts if texts is None else texts
        return [
            Record(*texts[digest], self.classes.by_id[label].name, None, "a taught row")
            for digest, label in sorted(self.taught.labelled)
            if digest in texts
        ]

    def labels_by_row(self) -> dict[bytes, list[str]]:
        labels: dict[bytes, list[str]] = {digest: [] for digest in sorted(self.digests())}
        for digest, label in self.taught.labelled:
            labels[digest].append(self.classes.by_id[label].name)
        return {digest: sorted(names) for digest, names in labels.items()}

    def known_labels(self, digests: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Gives `[rows, classes]` twice: whether a row has a class, and is known to lack it."""
        places = {digest: place for place, digest in enumerate(digests)}
        columns = self.classes.columns()
        has, lacks = np.zeros((2, len(digests), len(self.classes)), bool)
        for digest, label in self.taught.labelled:
            if digest in places:
                has[places[digest], columns[label]] = True
        for digest, row in self.out_of_scope.rows.items():
            if digest in places:
                lacks[places[digest], columns[list(row.scope)]] = True
        return has, lacks

    def row_count(self) -> int:
        return len(self.digests() if self.settings.several_labels else self.taught.labelled)

    def row_counts(self) -> dict[str, int]:
        counts = collections.Counter(label for _, label in self.taught.labelled)
        return {name: counts[label] for name, label in self.classes.ids().items()}
