"""A ridge regression that scores each label by a row's best token.

Every token of a row without the label counts against it. A row with the label does not say which
of its tokens carry it, so it lends them by their scores, and the fit is repeated.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy

from cl_jax._util import blas
from cl_jax.core.groups import by_class
from cl_jax.runtime import cores

_RIDGE = 0.1
_WEIGHT_AGAINST = 0.1
_TEMPERATURE = 0.1
_ROUNDS = 3
_FOLDS = 5


class Tokens:
    """The tokens of some rows, end to end, each with a last column of ones for the offset."""

    def __init__(self, rows: Sequence[np.ndarray]) -> None:
        states = np.concatenate(rows, dtype=np.float32)
        self.states = np.pad(states, ((0, 0), (0, 1)), constant_values=1)
        self.lengths = np.array([len(row) for row in rows])
        self.owners = np.arange(len(rows)).repeat(self.lengths)

    def best_scores(self, weights: np.ndarray) -> np.ndarray:
        """Gives `[rows, labels]`."""
        return np.maximum.reduceat(self.states @ weights, _starts(self.lengths))


def fit(
    tokens: Tokens, applies: np.ndarray, counts: np.ndarray, tested: int
) -> tuple[np.ndarray, np.ndarray]:
    """Gives `[width + 1, labels]` weights, of which the last row is the offsets.

    It also scores each of the first `tested` rows as if it had not been taught.

    Args:
      applies, counts: `[rows, labels]`, whether a row has a label, and how much that counts.
    """
    scores = np.zeros((tested, applies.shape[1]), np.float32)

    def hold_out(fold: int) -> None:
        left_out = np.arange(fold, tested, _FOLDS)
        without = counts.copy()
        without[left_out] = 0
        scores[left_out] = tokens.best_scores(_weights(tokens, applies, without))[left_out]

    with blas.one_thread(), ThreadPoolExecutor(cores.available()) as pool:
        of_all = pool.submit(_weights, tokens, applies, counts)
        list(pool.map(hold_out, range(min(_FOLDS, tested))))
        return of_all.result(), scores


def _weights(tokens: Tokens, applies: np.ndarray, counts: np.ndarray) -> np.ndarray:
    states = tokens.states
    weights = np.zeros((states.shape[1], applies.shape[1]), np.float32)
    ridge = _RIDGE * np.eye(states.shape[1], dtype=np.float32)
    _, group_of_label = np.unique(counts, axis=1, return_inverse=True)
    for labels in by_class(group_of_label.ravel()).values():
        row_counts = counts[:, labels[0]].astype(np.float32)
        against = _WEIGHT_AGAINST * row_counts[tokens.owners]
        all_against = _gram(states, against) + ridge
        for label in labels:
            rows = applies[:, label] & (row_counts > 0)
            if rows.any():
                lent = rows[tokens.owners]
                weights[:, label] = _fit_label(
                    states[lent], tokens.lengths[rows], row_counts[rows], all_against
                )
    return weights


def _fit_label(
    states: np.ndarray, lengths: np.ndarray, row_counts: np.ndarray, all_against: np.ndarray
) -> np.ndarray:
    """Minimizes Σ share (x·w - 1)² over these rows' tokens, + c Σ (x·w)² over the others', + λ w².

    `all_against` is c XᵀX + λI over all tokens, from which these are taken out again.
    """
    starts = _starts(lengths)
    counts = row_counts.repeat(lengths)
    scores = np.zeros(len(states), np.float32)
    others_against = all_against - _gram(states, _WEIGHT_AGAINST * counts)
    for _ in range(_ROUNDS):
        highest = np.maximum.reduceat(scores, starts).repeat(lengths)
        ratios = np.exp((scores - highest) / _TEMPERATURE)
        shares = counts * ratios / np.add.reduceat(ratios, starts).repeat(lengths)
        gram = others_against + _gram(states, shares)
        # NumPy would solve in float64, which takes most of the time.
        _, weights, failure = scipy.linalg.lapack.sposv(
            gram.T, shares @ states, lower=True, overwrite_a=True
        )
        assert not failure, "The ridge is far larger than any rounding."
        scores = states @ weights
    return weights


def _gram(states: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Gives Σ share x xᵀ, as a product of one array with itself, which costs half."""
    scaled = states * np.sqrt(shares, dtype=np.float32)[:, None]
    return scaled.T @ scaled


def _starts(lengths: np.ndarray) -> np.ndarray:
    return lengths.cumsum() - lengths
