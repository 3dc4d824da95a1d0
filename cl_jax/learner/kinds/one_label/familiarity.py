"""Setting up `Familiarity`, and trying it on held-out rows."""

from typing import NamedTuple

import numpy as np

from cl_jax.models.heads.whitening import Space
from cl_jax.runtime.rules.familiarity import RIDGE, Familiarity
from cl_jax.runtime.vectors import unit

_RIVALS = 64  # The rest add nothing to a softmax.
_LEAST_SQUARE = 1e-12  # An axis with less is rounding, and explains nothing.


class Trials(NamedTuple):
    """Rows with known classes, scored as if they had not been taught. All but two are `[n]`.

    Hiding a row's class makes it a stranger: a stand-in for a row of a class that was not taught.

    Attributes:
      gold_score: for the row's class.
      rival_scores, rival_columns: `[n, k]`, for the best other classes, the best last.
      familiarity, stranger_familiarity: with all classes, and with the row's class hidden.
      mistaken_for: the column of the class that it is taken for as a stranger.
      gold_cosine, mistaken_cosine: to its class, and to that one.
    """

    gold_score: np.ndarray
    rival_scores: np.ndarray
    rival_columns: np.ndarray
    familiarity: np.ndarray
    stranger_familiarity: np.ndarray
    mistaken_for: np.ndarray
    gold_cosine: np.ndarray
    mistaken_cosine: np.ndarray

    def with_scores(self, scores: np.ndarray, gold: np.ndarray) -> "Trials":
        """Takes `[n, classes]` scores in place of the geometry's."""
        return Trials(*_gold_and_rivals(scores, gold), *self[3:])


def of_classes(space: Space, ids: np.ndarray) -> Familiarity:
    """The listed classes become the columns 0, 1, ... in that order.

    With directions D = U diag(s) Vᵀ, a ridge regression on them explains the share
    s² / (s² + RIDGE) of each axis of V.
    """
    prototypes = np.asarray(space.prototypes, np.float64)[ids]
    directions = unit(prototypes)
    if len(ids) > directions.shape[1]:
        eigenvalues, axes = np.linalg.eigh(directions.T @ directions)
        span = axes.T
        squares = eigenvalues.clip(0)
    else:
        eigenvalues, mixtures = np.linalg.eigh(directions @ directions.T)
        squares = eigenvalues.clip(_LEAST_SQUARE)
        span = (mixtures / np.sqrt(squares)).T @ directions
    return Familiarity(
        center=space.center,
        whitener=None if space.whitener is None else np.asarray(space.whitener, np.float64),
        directions=directions,
        gains=np.asarray(space.gains)[ids],
        span=span,
        explained=squares / (squares + RIDGE),
    )


def trials(
    familiarity: Familiarity, features: np.ndarray, gold: np.ndarray, caps: np.ndarray | None = None
) -> Trials:
    """`gold` has columns. `caps` are the most that each row's cosine to its class may be."""
    rows = np.arange(len(gold))
    placed = familiarity.place(features.astype(np.float64))
    cosines = unit(placed) @ familiarity.directions.T  # [n, classes]
    on_axes = unit(placed) @ familiarity.span.T  # [n, k]
    blend = on_axes**2 @ familiarity.explained
    blend_as_stranger = blend - _explained_by_class(familiarity, on_axes, gold)
    if caps is not None:
        capped = np.minimum(cosines[rows, gold], caps)
        blend = blend - (cosines[rows, gold] ** 2 - capped**2) / (1 + RIDGE)
        cosines[rows, gold] = capped

    without_gold = cosines.copy()
    without_gold[rows, gold] = -np.inf
    mistaken_for = (without_gold * familiarity.gains).argmax(axis=1)
    return Trials(
        *_gold_and_rivals(cosines * familiarity.gains, gold),
        familiarity=familiarity.of_parts(placed, cosines, blend),
        stranger_familiarity=familiarity.of_parts(placed, without_gold, blend_as_stranger),
        mistaken_for=mistaken_for,
        gold_cosine=cosines[rows, gold],
        mistaken_cosine=without_gold[rows, mistaken_for],
    )


def _explained_by_class(
    familiarity: Familiarity, on_axes: np.ndarray, gold: np.ndarray
) -> np.ndarray:
    """Gives what a row z's blend loses without its class's direction d, by Sherman-Morrison.

    With R the projection on what the regression leaves unexplained, that is
    (dᵀ R z)² / (RIDGE - dᵀ R d).
    """
    unexplained = 1 - familiarity.explained
    direction = familiarity.directions[gold] @ familiarity.span.T  # [n, k]
    with_row = (direction * on_axes) @ unexplained
    with_itself = direction**2 @ unexplained
    return with_row**2 / (RIDGE - with_itself).clip(1e-9)


def _gold_and_rivals(
    scores: np.ndarray, gold: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows = np.arange(len(gold))
    others = np.array(scores, np.float64)
    others[rows, gold] = -np.inf
    best = np.argpartition(others, -min(_RIVALS, others.shape[1]), axis=1)[:, -_RIVALS:]
    best = np.take_along_axis(best, np.take_along_axis(others, best, axis=1).argsort(), axis=1)
    return scores[rows, gold], np.take_along_axis(others, best, axis=1), best
