"""Changing what a method's state knows: exactly where its head allows, or else by learning again.

A trained encoder keeps its past either way. `sampled` is always the sample of what stays taught.
"""

import dataclasses

import jax
import numpy as np

from cl_jax.core.groups import rank_in_class
from cl_jax.core.rows import Rows
from cl_jax.learner.loading.jax_encoder import JaxEncoder
from cl_jax.method import Method, State, Task, with_rows_added
from cl_jax.training import loop


def has_scoring_rule(method: Method) -> bool:
    return type(method).scores is not Method.scores


def is_opaque(encoder: JaxEncoder, state: State) -> bool:
    """Says whether the scores may rest on arrays that only the method can edit."""
    beside_head = None if state.head is state.extra else state.extra, state.auxiliary
    return has_scoring_rule(encoder.method) and bool(jax.tree.leaves(beside_head))


def learn(encoder: JaxEncoder, state: State, task: Task, sampled: Rows) -> State:
    """If the head does not accumulate, an old class is learnt again, with its rows at hand too."""
    if not state.head.accumulates:
        labels = np.unique(task.rows.labels)
        rows = _distinct(task.rows + _at_hand(state, sampled, labels))
        task = dataclasses.replace(task, rows=rows)
        state = _without_memory_of(state, labels)
    state = encoder.trainer.reset_optimizers(state)  # Optimizers are never saved.
    return loop.learn(encoder.trainer, state, task)


def unlearn(encoder: JaxEncoder, state: State, task: Task, sampled: Rows) -> State:
    """Takes out the task's rows. Each of their classes keeps at least one other."""
    leaving = task.rows
    memory = state.memory.rows
    gone = set(_keys(leaving))
    state = _with_memory(state, memory[np.array([key not in gone for key in _keys(memory)], bool)])
    if state.head.accumulates:
        # A class that loses its last row in the memory takes another from the sample.
        emptied = np.setdiff1d(memory.labels, state.memory.rows.labels)
        spare = sampled[np.isin(sampled.labels, emptied)]
        if len(spare):
            state = _with_memory(state, state.memory.rows + spare[rank_in_class(spare.labels) == 0])
        features = encoder.trainer.encoder.features(state, leaving)
        return state.with_head(state.head.remove(features, leaving.labels))
    remaining = _at_hand(state, sampled, leaving.labels)
    if not len(remaining):
        return state
    if is_opaque(encoder, state):
        return learn(encoder, state, dataclasses.replace(task, rows=remaining), sampled)
    return with_rows_added(encoder.trainer.encoder, state, remaining)


def forget(state: State, labels: np.ndarray) -> State:
    state = _without_memory_of(state, labels).replace(prototypes=state.prototypes.forget(labels))
    return state.with_head(state.head.forget(labels))


def merge(encoder: JaxEncoder, state: State, source: int, task: Task, sampled: Rows) -> State:
    """Gives a class's rows to the one class of `task.names`."""
    target = int(task.names.labels[0])
    if state.head.accumulates:
        return forget(state.with_head(state.head.merge(source, target)), np.array([source]))
    rows = _at_hand(state, sampled, np.array([source, target]))
    rows = dataclasses.replace(rows, labels=np.full_like(rows.labels, target))
    state = forget(state, np.array([source]))
    return learn(encoder, state, dataclasses.replace(task, rows=rows), sampled)


def _at_hand(state: State, sampled: Rows, labels: np.ndarray) -> Rows:
    rows = state.memory.rows + sampled
    return _distinct(rows[np.isin(rows.labels, labels)])


def _keys(rows: Rows) -> list[tuple[bytes, int]]:
    return list(zip(rows.identities(), rows.labels.tolist(), strict=True))


def _distinct(rows: Rows) -> Rows:
    places = {key: place for place, key in enumerate(_keys(rows))}
    return rows[np.array(list(places.values()), int)]


def _without_memory_of(state: State, labels: np.ndarray) -> State:
    return _with_memory(state, state.memory.rows[~np.isin(state.memory.rows.labels, labels)])


def _with_memory(state: State, rows: Rows) -> State:
    return state.replace(memory=state.memory.holding(rows))
