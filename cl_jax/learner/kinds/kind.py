"""What a kind of model is: all that the rest of the learner need not know."""

import abc
import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from cl_jax.learner.loading import new_model
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.storage.facts import Fact
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import Settings, Version
from cl_jax.runtime.answers import Answer
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.documents import Document
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.rules import Rule

if TYPE_CHECKING:
    from cl_jax.learner.loading.jax_encoder import JaxEncoder


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choices:
    """What a user may ask of a new model. An existing one must have it already."""

    method: str | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    keep_rows: bool = False
    prefix: str | None = None
    email: bool = False
    several_labels: bool = False
    relations: bool = False
    verify: bool | str = True


class Lesson(NamedTuple):
    """What one file or annotation teaches: its rows, and the documents that they are pairs of.

    Attributes:
      offered: labels and entity types that it was checked for, beside those that it uses.
      corrects: whether it takes the place of what its rows were taught before.
    """

    records: Sequence[Record]
    documents: Sequence[Document] = ()
    offered: frozenset[str] = frozenset()
    corrects: bool = False

    def samples(self) -> Sequence[Record]:
        """Gives texts from which to choose an encoder."""
        texts = [Record(item.text, None, "", None, item.origin) for item in self.documents]
        return texts or self.records


class Statement(NamedTuple):
    """A fact about the row of a digest. It has the row's `record` unless that is taught already."""

    digest: bytes
    fact: Fact
    record: Record | None
    is_sentence: bool = False


class Edit(NamedTuple):
    """A change of a version's classes and table, for a kind to follow.

    Attributes:
      after: its state is still `before`'s, and its new rows have no arrays yet.
      at_hand: by digest, the rows whose texts the command was given.
      merged: from the id of each class that was merged into another, to that one's.
      dry_run: whether the result is only counted, and then dropped.
    """

    before: Version
    after: Version
    at_hand: Mapping[bytes, Record]
    merged: Mapping[int, int]
    dry_run: bool = False

    def lacking(self, name: str) -> dict[bytes, Record]:
        """Picks the rows at hand that have no array of this name yet, in order of digest."""
        rows = self.after.table.items()
        return {
            d: self.at_hand[d] for d, row in rows if d in self.at_hand and name not in row.arrays
        }


class Judged(NamedTuple):
    """One unit that is counted: a row, or one label of a row. None stands for no label.

    Attributes:
      topic: what tells it from the row's other units.
      score: that of the label which was given.
    """

    gold: str | None
    given: str | None
    score: float
    topic: str = ""


class Doubt(NamedTuple):
    """A taught row that gets another answer when it is held out. A larger `margin` is surer."""

    record: Record
    label: str
    guesses: Sequence[str]
    margin: float


class Kind(abc.ABC):
    """It holds nothing. Its `rule` has the same name, and is registered in `runtime.rules`.

    Attributes:
      takes_none: whether a label may stand for none of the classes.
    """

    name: ClassVar[str]
    takes_none: ClassVar[bool] = True

    def is_of(self, settings: Settings) -> bool:
        return settings.kind == self.name

    @abc.abstractmethod
    def settings(self, choices: Choices, lesson: Lesson, encoder: str | None) -> Settings | None:
        """Gives those of a new model, or None if this kind is not the one for these rows."""

    def require(self, choices: Choices, settings: Settings) -> None:
        """Refuses what was asked for if this kind has no use for it, or the model lacks it."""
        new_model.require_settings(settings.method, choices.settings)
        if choices.email and settings.pairs:
            raise UserError("--email is for plain texts, not entity pairs.")
        if choices.relations and not settings.pairs:
            raise UserError("The model reads plain texts. Start a new one for relations.")
        if choices.verify is not True:
            raise UserError("--no-verify and --verifier are for a new model of documents.")
        for flag, is_asked, is_stored in (
            ("--keep-rows", choices.keep_rows, settings.keeps_rows),
            ("--email", choices.email, settings.email),
            ("--several-labels", choices.several_labels, False),
        ):
            if is_asked and not is_stored:
                raise UserError(f"The model was started without {flag}. Start a new one.")
        prefix = settings.encoder.recipe.prefix
        if choices.prefix not in (None, prefix):
            raise UserError(f"The model's prefix is {prefix!r}. `cl-jax migrate` can change it.")

    def after_migration(self, settings: Settings) -> dict[str, Any]:
        """Gives `Settings.kind_settings` for a model whose rows are all read anew."""
        return settings.kind_settings

    def load(self, settings: Settings, folder: Path) -> "JaxEncoder":
        """Gives the encoder in JAX, with the features that this kind reads."""
        from cl_jax.learner.loading.jax_encoder import JaxEncoder

        return JaxEncoder(settings, folder)

    @abc.abstractmethod
    def facts(self, lesson: Lesson, version: Version) -> list[Statement]:
        """Says what each row has, and what it was checked for."""

    def update(self, edit: Edit, encoder: Encoder) -> Version:
        """Gives the new rows their arrays, and brings any state up to date."""
        table, new = edit.after.table, edit.lacking(FEATURE)
        features = encoder.features(list(new.values()), edit.after)
        return edit.after.replace(table=table.with_arrays(FEATURE, zip(new, features, strict=True)))

    @abc.abstractmethod
    def fit(self, version: Version, encoder: Encoder) -> Rule:
        """Fits the rule. It draws any sample from the table, so a cap never loses a row."""

    def advice(self, before: Version, after: Version) -> str | None:
        """Gives any last line of a change, such as what a user could now do better."""
        return None

    def pipeline(self, version: Version, encoder: Encoder) -> ModelPipeline:
        return ModelPipeline(version, encoder, encoder.network)

    def judge(self, record: Record, gold: Sequence[str], answer: Answer) -> list[Judged]:
        """Takes a row's right labels, of which one that is out of scope has none."""
        return [Judged(next(iter(gold), None), answer["label"], answer["score"])]

    def audit(
        self, version: Version, encoder: Encoder, records: Mapping[bytes, Record]
    ) -> Iterator[Doubt]:
        """Holds out each of these taught rows, and yields the doubtful ones in any order."""
        raise UserError(f"A model of {self.name} cannot be audited.")

    def answers_from_names(self, encoder: Encoder) -> bool:
        """Says whether a class may be listed before it has a row."""
        return True

    def reserved_ids(self, version: Version, encoder: Encoder) -> Collection[int]:
        """Lists the ids that a new class may not take."""
        return version.classes.by_id
