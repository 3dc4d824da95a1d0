"""What the rule needs of a head; and the default method's, which is fitted from the table."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cl_jax.core.groups import rank_in_class
from cl_jax.learner.kinds import names
from cl_jax.learner.kinds.kind import Edit
from cl_jax.learner.kinds.names import Names
from cl_jax.learner.kinds.one_label.sampling import Sample
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.storage import upgrade
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import Version
from cl_jax.models.heads.scatter import Summary
from cl_jax.models.heads.summaries import Summaries
from cl_jax.models.heads.whitening import Space
from cl_jax.runtime.records.record import Record

_FOLDS = 5


class Fold(NamedTuple):
    """Some places in a sample, and a head that does not count their rows.

    Attributes:
      scores: from features to `[n, classes]`, unless the space's scores are the method's.
      caps: the most that each row's cosine to its class may be.
    """

    places: np.ndarray
    space: Space
    scores: Callable[[np.ndarray], np.ndarray] | None = None
    caps: np.ndarray | None = None


class FittedHead(abc.ABC):
    """A version's head, as cross-validation sees it.

    Attributes:
      ids: each class's place in a space's arrays, in order of name.
      members: the rows that it counts, by class.
      counts: how many those are, in order of name; or None if it rests on the sample alone.
      summaries: what it is made of, if it is a linear discriminant.
    """

    ids: np.ndarray
    members: Mapping[str, list[bytes]]
    counts: np.ndarray | None
    summaries: Summaries | None

    @abc.abstractmethod
    def space(self) -> Space:
        """Gives the space in which rows are compared."""

    @abc.abstractmethod
    def folds(self, sample: Sample, places: np.ndarray) -> Iterator[Fold]:
        """Holds out each of these rows once."""

    def require_finite(self, features: np.ndarray) -> None:  # noqa: B027
        """Refuses a method whose own scores fail on these rows."""

    def parts(self, sample: Sample, places: np.ndarray) -> list[np.ndarray]:
        """Shares the rows among the folds."""
        numbers = _ranks(sample.columns[places], sample.contexts[places]) % _FOLDS
        return [places[numbers == number] for number in np.unique(numbers)]


class TableHead(FittedHead):
    """It has no state but the classes' names. Near copies count as one row."""

    summaries: Summaries

    def __init__(self, version: Version, encoder: Encoder) -> None:
        table, method = version.table, version.settings.method
        self.members = table.members if version.settings.pairs else table.distinct_members
        old_rows = upgrade.old_rows(version.state)

        def summary(name: str) -> Summary:
            digests = table.having(FEATURE, self.members.get(name, ()))
            found = old_rows.get(version.classes.by_name[name].id, Summary.empty(encoder.width))
            features = table.stacked(FEATURE, digests, encoder.width)
            return found + Summary.of(features) if digests else found

        self.summaries = Summaries.of(
            list(map(summary, version.classes.names())),
            Names.stored(version.state).placed(version).features,
            shrinkage=method["shrinkage"],
            name_weight=method["name_weight"],
            fewest_rows_for_gain=version.settings.fewest_rows_for_gain,
            lower_width=encoder.description["lower_width"],
        )
        self.ids, self.counts = np.arange(len(version.classes)), self.summaries.counts

    @staticmethod
    def updated(edit: Edit, version: Version, encoder: Encoder) -> Version:
        """Takes the version in which the new rows have their features."""

        def read(records: Sequence[Record]) -> np.ndarray:
            return encoder.network.features(encoder.tokens(records)) if records else np.zeros(0)

        old = upgrade.with_old_rows_followed(edit.before, version, edit.at_hand, edit.merged, read)
        return version.replace(state=old | names.read(version, encoder)._asdict())

    def space(self) -> Space:
        return self.summaries.space

    def folds(self, sample: Sample, places: np.ndarray) -> Iterator[Fold]:
        parts = self.parts(sample, places)
        leaving = [(sample.features[part], sample.columns[part]) for part in parts]
        return map(Fold, parts, self.summaries.spaces_without(leaving, exact=True))


def _ranks(labels: np.ndarray, contexts: np.ndarray) -> np.ndarray:
    """Gives each row's place in its class. Rows of one context share it, if there are others."""
    keys = np.column_stack([labels, contexts])
    _, first_rows, group_of_row = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    by_first_row = np.argsort(first_rows)
    rank_of_group = np.empty(len(first_rows), int)
    rank_of_group[by_first_row] = rank_in_class(labels[first_rows[by_first_row]])
    has_several_groups = np.bincount(labels[first_rows])[labels] > 1
    return np.where(has_several_groups, rank_of_group[group_of_row.ravel()], rank_in_class(labels))
