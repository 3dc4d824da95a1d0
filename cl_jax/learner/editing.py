"""Changing what a method's state knows: exactly where its head allows, or else by learning again.

A trained encoder keeps its past either way. `sample` is always the sample of what stays taught.
"""

import dataclasses

import jax
import numpy as np

from cl_jax.core.arrays import rank_in_class
from cl_jax.core.rows import Rows
from cl_jax.heads.head import Head
from cl_jax.learner.predictor import has_own_rule
from cl_jax.learner.snapshot import Sample
from cl_jax.method import Method, State, Task, with_rows_added
from cl_jax.training import loop
from cl_jax.training.trainer import Trainer


def is_opaque(method: Method, state: State) -> bool:
    """Whether the scores may rest on arrays that only the method can edit."""
    own = None if isinstance(state.extra, Head) else state.extra, state.auxiliary
    return has_own_rule(method) and bool(jax.tree.leaves(own))


def learn(trainer: Trainer, state: State, task: Task, sample: Sample) -> State:
    """If the head does not accumulate, an old class is learnt again, with its rows at hand too."""
    if not state.head.accumulates:
        again = np.unique(task.rows.labels)
        rows = _distinct(task.rows + _at_hand(state, sample, again))
        state, task = _without_stored(state, again), dataclasses.replace(task, rows=rows)
    return loop.learn(trainer, trainer.reset_optimizers(state), task)  # Optimizers are never saved.


def unlearn(trainer: Trainer, state: State, task: Task, sample: Sample) -> State:
    """Takes out the task's rows. Each of their classes keeps at least one other."""
    rows, stored = task.rows, state.memory.rows
    gone = set(_keys(rows))
    state = _holding(state, stored[np.array([key not in gone for key in _keys(stored)], bool)])
    if state.head.accumulates:
        # A class that loses its last stored row takes another from the sample.
        lost = np.setdiff1d(stored.labels, state.memory.rows.labels)
        if len(spare := sample.rows[np.isin(sample.rows.labels, lost)]):
            state = _holding(state, state.memory.rows + spare[rank_in_class(spare.labels) == 0])
        return state.with_head(
            state.head.remove(trainer.encoder.features(state, rows), rows.labels)
        )
    if not len(left := _at_hand(state, sample, rows.labels)):
        return state
    if is_opaque(trainer.method, state):
        return learn(trainer, state, dataclasses.replace(task, rows=left), sample)
    return with_rows_added(trainer.encoder, state, left)


def forget(state: State, labels: np.ndarray) -> State:
    state = _without_stored(state, labels).replace(prototypes=state.prototypes.forget(labels))
    return state.with_head(state.head.forget(labels))


def rename(trainer: Trainer, state: State, names: Rows) -> State:
    return state.with_head(state.head.named(trainer.encoder.features(state, names), names.labels))


def merge(trainer: Trainer, state: State, source: int, task: Task, sample: Sample) -> State:
    """Gives a class's rows to the one class of `task.names`."""
    target, gone = int(task.names.labels[0]), np.array([source])
    if state.head.accumulates:
        return forget(state.with_head(state.head.merge(source, target)), gone)
    rows = _at_hand(state, sample, np.array([source, target]))
    rows = dataclasses.replace(rows, labels=np.full_like(rows.labels, target))
    return learn(trainer, forget(state, gone), dataclasses.replace(task, rows=rows), sample)


def _at_hand(state: State, sample: Sample, labels: np.ndarray) -> Rows:
    rows = state.memory.rows + sample.rows
    return _distinct(rows[np.isin(rows.labels, labels)])


def _keys(rows: Rows) -> list[tuple[bytes, int]]:
    return list(zip(rows.identities(), rows.labels.tolist(), strict=True))


def _distinct(rows: Rows) -> Rows:
    return rows[np.array(list({key: row for row, key in enumerate(_keys(rows))}.values()), int)]


def _without_stored(state: State, labels: np.ndarray) -> State:
    return _holding(state, state.memory.rows[~np.isin(state.memory.rows.labels, labels)])


def _holding(state: State, rows: Rows) -> State:
    return state.replace(memory=state.memory.holding(rows))
