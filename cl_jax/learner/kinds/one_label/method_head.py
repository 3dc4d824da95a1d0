"""The head that any other method teaches. It lies in the method's state, and needs JAX."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import numpy as np

from cl_jax.core.arrays import PyTree
from cl_jax.core.groups import class_means
from cl_jax.learner.kinds.one_label.heads import FittedHead, Fold
from cl_jax.learner.kinds.one_label.sampling import Sample
from cl_jax.learner.kinds.one_label.state_edits import has_scoring_rule
from cl_jax.learner.loading.jax_encoder import JaxEncoder, MethodScores, capacities
from cl_jax.learner.storage.version import Version
from cl_jax.method import Prototypes, State
from cl_jax.models.heads.discriminant import Discriminant
from cl_jax.models.heads.whitening import Space
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.vectors import unit
from cl_jax.training.scoring import scorer_of


class MethodHead(FittedHead):
    def __init__(self, version: Version, encoder: JaxEncoder) -> None:
        self._encoder, self._method = encoder, encoder.method
        sizes = capacities(version.classes.ids_issued, version.row_count())
        self.state = encoder.state(version.state, sizes)
        head, self.summaries = self.state.head, None
        if isinstance(head, Discriminant):
            fewest = version.settings.fewest_rows_for_gain
            self.summaries = dataclasses.replace(head, fewest_rows_for_gain=fewest)
            self.state = self.state.with_head(self.summaries)
        self.ids = np.array(list(version.classes.ids().values()), np.int32)
        self.members = version.table.members
        self.counts = np.array(list(version.row_counts().values())) if head.accumulates else None
        by_cosine = type(head) is Prototypes and head.metric == "cosine"
        is_plain = by_cosine or type(head) is Discriminant
        self._is_by_space = is_plain and not has_scoring_rule(self._method)

    def space(self) -> Space:
        return self._space_of(self.state)

    def folds(self, sample: Sample, places: np.ndarray) -> Iterator[Fold]:
        head = self.state.head
        if not head.accumulates:  # No row can leave it.
            caps = _cosines_to_other_rows(sample.features[places], sample.columns[places])
            scores = None if self._is_by_space else functools.partial(self._scores, self.state)
            yield Fold(places, self.space(), scores, caps)
            return
        parts = self.parts(sample, places)
        leaving = [(sample.features[part], self.ids[sample.columns[part]]) for part in parts]
        if self._is_by_space and self.summaries:
            spaces = self.summaries.spaces_without(leaving, exact=not self._encoder.trains)
            yield from map(Fold, parts, spaces)
            return
        for part, rows in zip(parts, leaving, strict=True):
            without = self.state.with_head(head.remove(*rows))
            yield Fold(part, self._space_of(without), functools.partial(self._scores, without))

    def require_finite(self, features: np.ndarray) -> None:
        if not (self._is_by_space or np.isfinite(self._scores(self.state, features)).all()):
            raise UserError("The method gives no finite score to a class that it was taught.")

    def method_scores(self) -> MethodScores | None:
        def scores(arrays: PyTree, features: jax.Array) -> jax.Array:
            prototypes, extra, columns = arrays
            with jax.default_matmul_precision("highest"):
                return self._method.scores(prototypes, extra, features)[:, columns]

        if self._is_by_space:
            return None
        return MethodScores(scores, (*scorer_of(self.state), self.ids), self._encoder)

    def _scores(self, state: State, features: np.ndarray) -> np.ndarray:
        return self._encoder.trainer.encoder.scores_of(state, features)[:, self.ids]

    def _space_of(self, state: State) -> Space:
        if isinstance(state.head, Discriminant):
            return state.head.space
        return Space.of_centres(np.asarray(self._method.centres(state)))


def _cosines_to_other_rows(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Gives each row's cosine to the mean of its class's other rows.

    The encoder has seen these rows, so only a row's part in its prototype can be undone.
    """
    features = unit(features)
    _, class_of_row, counts = np.unique(labels, return_inverse=True, return_counts=True)
    sums = class_means(features, labels) * counts[:, None]
    return (features * unit(sums[class_of_row] - features)).sum(axis=1)
