"""Taking rows and classes out of a method's state: exactly, or as far as training allows."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from cl_jax import loop
from cl_jax.discriminant import Head, unit
from cl_jax.engine import Engine
from cl_jax.learner.snapshot import Sample
from cl_jax.memory import rank_in_class
from cl_jax.method import State, Task, with_class_means
from cl_jax.methods.agckd_plus import AgckdPlus
from cl_jax.methods.analytic import Analytic
from cl_jax.prototypes import Prototypes, class_means
from cl_jax.rows import Rows
from cl_jax.scatter import Summary

_FOLDS = 5


class Fold(NamedTuple):
    """`caps` are the most that each row's cosine to its own class may be."""

    head: Head
    sample: Sample
    caps: np.ndarray | None = None


class Editor(Protocol):
    """`sample` is always the sample of what stays taught."""

    def learn(self, state: State, task: Task, sample: Sample) -> State: ...

    def unlearn(self, state: State, rows: Rows, sample: Sample) -> State:
        """Takes out taught rows. Each of their classes keeps at least one other."""

    def forget(self, state: State, labels: list[int]) -> State: ...

    def rename(self, state: State, name: Rows) -> State: ...

    def merge(self, state: State, source: int, task: Task, sample: Sample) -> State:
        """Gives a class's rows to the one class of `task.names`."""

    def head(self, state: State) -> Head: ...

    def held_out(self, state: State, sample: Sample) -> Iterator[Fold]:
        """Sample rows, and heads that score them as if they had not been taught."""


def editor(engine: Engine) -> Editor:
    if isinstance(method := engine.method, Analytic):
        return (Adapting if isinstance(method, AgckdPlus) else ClosedForm)(engine, method)
    return Trained(engine)


@dataclasses.dataclass(frozen=True)
class ClosedForm:
    """For `analytic`. Every edit gives the state that teaching the right rows would have."""

    engine: Engine
    method: Analytic

    def learn(self, state: State, task: Task, sample: Sample) -> State:
        return loop.learn(self.engine, state, task)

    def unlearn(self, state: State, rows: Rows, sample: Sample) -> State:
        classes = _without(state.extra.summaries(), self.engine.features(state, rows), rows.labels)
        return self.method.holding(state, classes)

    def forget(self, state: State, labels: list[int]) -> State:
        classes = state.extra.summaries()
        return self.method.holding(state, {c: classes[c] for c in classes if c not in labels})

    def rename(self, state: State, name: Rows) -> State:
        state = self.method.with_names(self.engine, state, name)
        return self.method.holding(state, state.extra.summaries())

    def merge(self, state: State, source: int, task: Task, sample: Sample) -> State:
        classes = state.extra.summaries()
        classes[int(task.names.labels[0])] += classes.pop(source)
        return self.method.holding(state, classes)

    def head(self, state: State) -> Head:
        parts = (
            state.extra.center,
            state.extra.whitener,
            state.prototypes.vectors,
            state.extra.gains,
        )
        return Head(*map(np.asarray, parts))

    def held_out(self, state: State, sample: Sample) -> Iterator[Fold]:
        """Cross-validation: each fold leaves the means and the covariance, which are refitted."""
        classes, names = state.extra.summaries(), np.asarray(state.extra.names)
        sample = sample[np.asarray(state.extra.counts)[sample.rows.labels] > 1]
        folds = rank_in_class(sample.rows.labels) % _FOLDS
        for out in (sample[folds == fold] for fold in np.unique(folds)):
            yield Fold(
                self.method.fit(_without(classes, out.features, out.rows.labels), names), out
            )


class Adapting(ClosedForm):
    """For `agckd_plus`. The encoder has moved since a row was taught, so edits are approximate."""

    def learn(self, state: State, task: Task, sample: Sample) -> State:
        state = self.engine.reset_optimizers(state, ("weights", "prototypes"))  # Never saved.
        return super().learn(state, task, sample)

    def unlearn(self, state: State, rows: Rows, sample: Sample) -> State:
        """A class that loses its stored row takes another from the sample."""
        state = _unstored(state, rows)
        spare = sample.rows[~np.isin(sample.rows.labels, state.memory.rows.labels)]
        memory = state.memory.holding(state.memory.rows + spare[rank_in_class(spare.labels) == 0])
        return super().unlearn(state.replace(memory=memory), rows, sample)

    def forget(self, state: State, labels: list[int]) -> State:
        return super().forget(_without_stored(state, labels), labels)

    def merge(self, state: State, source: int, task: Task, sample: Sample) -> State:
        return super().merge(_without_stored(state, [source]), source, task, sample)


def _without(
    classes: dict[int, Summary], features: np.ndarray, labels: np.ndarray
) -> dict[int, Summary]:
    leaving = np.unique(labels).tolist()
    return classes | {c: classes[c] - Summary.of(features[labels == c]) for c in leaving}


@dataclasses.dataclass(frozen=True)
class Trained:
    """For methods that train. Prototypes and stored rows are edited; the encoder keeps its past."""

    engine: Engine

    def learn(self, state: State, task: Task, sample: Sample) -> State:
        """A class that gets more rows is learnt again, from those and the ones still at hand."""
        again = np.unique(task.rows.labels)
        rows = _distinct(task.rows + self._at_hand(state, sample, again))
        state = _without_stored(state, again)
        state = self.engine.reset_optimizers(state, ("weights", "prototypes"))  # Never saved.
        return loop.learn(self.engine, state, dataclasses.replace(task, rows=rows))

    def unlearn(self, state: State, rows: Rows, sample: Sample) -> State:
        state = _unstored(state, rows)
        left = self._at_hand(state, sample, rows.labels)
        return with_class_means(self.engine, state, left) if len(left) else state

    def forget(self, state: State, labels: list[int]) -> State:
        vectors, valid = np.array(state.prototypes.vectors), np.array(state.prototypes.valid)
        vectors[labels], valid[labels] = 0, False
        return _without_stored(state.replace(prototypes=Prototypes(vectors, valid)), labels)

    def rename(self, state: State, name: Rows) -> State:
        return state

    def merge(self, state: State, source: int, task: Task, sample: Sample) -> State:
        target = task.names.labels[0]
        rows = self._at_hand(state, sample, np.array([source, target]))
        rows = dataclasses.replace(rows, labels=np.full_like(rows.labels, target))
        state = self.forget(state, [source])
        return self.learn(state, dataclasses.replace(task, rows=rows), sample)

    def head(self, state: State) -> Head:
        vectors, valid = np.asarray(state.prototypes.vectors), np.asarray(state.prototypes.valid)
        width = vectors.shape[1]
        return Head(np.zeros((1, width)), np.eye(width), unit(vectors), valid.astype(float))

    def held_out(self, state: State, sample: Sample) -> Iterator[Fold]:
        """The encoder has seen these rows, so only a row's part in its prototype can be undone.

        A row's cosine to its own class is capped at that to the mean of the class's other rows.
        """
        sample = sample[np.bincount(sample.rows.labels)[sample.rows.labels] > 1]
        features, labels = sample.features, sample.rows.labels
        _, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
        others = (class_means(features, labels) * counts[:, None])[index] - features
        yield Fold(self.head(state), sample, (unit(features) * unit(others)).sum(axis=1))

    def _at_hand(self, state: State, sample: Sample, labels: np.ndarray) -> Rows:
        rows = state.memory.rows + sample.rows
        return _distinct(rows[np.isin(rows.labels, labels)])


def _keys(rows: Rows) -> list[tuple[bytes, int]]:
    return list(zip(rows.identities(), rows.labels.tolist(), strict=True))


def _distinct(rows: Rows) -> Rows:
    return rows[np.array(list({key: row for row, key in enumerate(_keys(rows))}.values()), int)]


def _unstored(state: State, rows: Rows) -> State:
    gone = set(_keys(rows))
    return _keeping(state, np.array([key not in gone for key in _keys(state.memory.rows)], bool))


def _without_stored(state: State, labels: list[int] | np.ndarray) -> State:
    return _keeping(state, ~np.isin(state.memory.rows.labels, labels))


def _keeping(state: State, kept: np.ndarray) -> State:
    return state.replace(memory=state.memory.holding(state.memory.rows[kept]))
