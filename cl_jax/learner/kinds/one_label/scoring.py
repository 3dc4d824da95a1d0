"""How a method's state scores: by a geometry that NumPy can apply, or in a way of its own."""

import dataclasses

import jax
import numpy as np

from cl_jax.core.arrays import PyTree
from cl_jax.learner.loading.encoder import LoadedEncoder, capacities
from cl_jax.learner.loading.pipeline import OwnScores
from cl_jax.learner.storage.version import Version
from cl_jax.method import Method, Prototypes, State
from cl_jax.models.heads.discriminant import Discriminant
from cl_jax.models.heads.scorer import Geometry
from cl_jax.training.scoring import scorer_of


def state_of(version: Version, encoder: LoadedEncoder) -> State:
    """Gives a version's state, which scores as it did when it was saved."""
    sizes = capacities(version.classes.ids_issued, version.row_count())
    state = encoder.state(version.state, sizes)
    if isinstance(state.head, Discriminant) and version.settings.revision < 2:
        return state.with_head(dataclasses.replace(state.head, fewest_rows_for_gain=1))
    return state


def geometry(method: Method, state: State) -> Geometry:
    """Gives the space in which a state's rows are compared."""
    if isinstance(state.head, Discriminant):
        return state.head.scorer()
    return Geometry.of_centres(method.centres(state))


def is_by_geometry(method: Method, state: State) -> bool:
    head = state.head
    by_cosine = type(head) is Prototypes and head.metric == "cosine"
    return (by_cosine or type(head) is Discriminant) and not has_own_scores(method)


def has_own_scores(method: Method) -> bool:
    return type(method).scores is not Method.scores


def own_scores(method: Method, state: State, ids: np.ndarray) -> OwnScores | None:
    """`ids` are those of the classes, in order of name."""

    def scores(arrays: PyTree, features: jax.Array) -> jax.Array:
        prototypes, extra, columns = arrays
        with jax.default_matmul_precision("highest"):
            return method.scores(prototypes, extra, features)[:, columns]

    return None if is_by_geometry(method, state) else OwnScores(scores, (*scorer_of(state), ids))
