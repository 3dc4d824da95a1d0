"""Fitting a `Quadratic`, in time that grows no faster than the rows.

The first stage is a kernel ridge regression on a sample. That is a quadratic form with a direction
for each sampled row, and it is cut to the few strongest. The second stage fits what the first gets
wrong on all rows, as a plain ridge regression on those directions' squares and on the row itself.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from cl_jax.learner.fitting import ridge
from cl_jax.runtime.documents.passes import Part
from cl_jax.runtime.documents.quadratic import LINEAR_PART, Quadratic

# The array that marks a row which the encoder has trained on. Its scores are too good to go by,
# so they calibrate nothing if the other rows have at least so many entities or relations.
TRAINED = "trained"
FEWEST_UNSEEN = 10
# These were chosen on training sentences of CoNLL04 and SciERC.
_DIRECTIONS_A_TARGET = 64
_SPARE_DIRECTIONS = 16
_SECOND_PENALTY = 0.3
_WEIGHT_OF_SQUARES = 0.5
# A feature's variance is pulled toward its part's mean, as if by so many rows.
_ROWS_OF_PULL = 10


class Problem(NamedTuple):
    """Standardized rows, and what they should score.

    Attributes:
      targets, checked: `[rows, targets]`. A target learns only from the rows checked for it.
      sentences: a number that the rows of one sentence share. They are held out together.
    """

    rows: np.ndarray
    targets: np.ndarray
    checked: np.ndarray
    sentences: np.ndarray


def checksum(*parts: bytes | np.ndarray) -> str:
    contents = (part if isinstance(part, bytes) else part.tobytes() for part in parts)
    return hashlib.sha256(b"".join(contents)).hexdigest()


def standardizer(features: np.ndarray, parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    """Gives the center and scale at which rows have a length of about one, without their flags."""
    ends = np.cumsum([part.size for part in parts])
    variances = np.split(features.var(axis=0, dtype=np.float64), ends[:-1])
    pull = _ROWS_OF_PULL / (_ROWS_OF_PULL + len(features))
    total_weight = sum(part.weight for part in parts if not part.flag)

    def scale(part: Part, variance: np.ndarray) -> np.ndarray:
        if part.flag:
            return np.full(part.size, part.weight**0.5)
        steadied = (1 - pull) * variance + pull * variance.mean() + 1e-8
        return np.sqrt(part.weight / total_weight / part.size / steadied)

    center = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    return center, np.concatenate(list(map(scale, parts, variances)), dtype=np.float32)


def first_stage(
    problem: Problem,
    standardized_by: tuple[np.ndarray, np.ndarray],
    offsets: np.ndarray,
    penalty: float,
) -> tuple[Quadratic, np.ndarray]:
    """Also gives each row's held-out scores. A row that is like no taught one scores `offsets`."""
    rows, targets, checked, sentences = problem
    coefficients, held_out = np.zeros((2, *targets.shape), np.float32)
    for places, columns in ridge.alike(checked):
        part = rows[places]
        products = part @ part.T
        kernel = products * (products + 2 * LINEAR_PART) / (1 + 2 * LINEAR_PART)
        wanted = targets[np.ix_(places, columns)] - offsets[columns]
        fitted = ridge.fit_dual(
            kernel, wanted, np.ones(wanted.shape), penalty, sentences[places], offset=False
        )
        coefficients[np.ix_(places, columns)] = fitted.weights / (1 + 2 * LINEAR_PART)
        held_out[np.ix_(places, columns)] = fitted.held_out + offsets[columns]
    directions, strengths = zip(*(_strongest(rows, part) for part in coefficients.T), strict=True)
    scorer = Quadratic(
        *standardized_by,
        basis=np.hstack(directions).astype(np.float16).astype(np.float32),
        squares=scipy.linalg.block_diag(*strengths).T[None],
        linear=(2 * LINEAR_PART * rows.T @ coefficients)[None],
        offsets=offsets.astype(np.float32)[None],
    )
    return scorer, held_out


def only_first_stage(scorer: Quadratic) -> Quadratic:
    return Quadratic(*scorer[:3], *(part[:1] for part in scorer[3:]))


def with_second_stage(first: Quadratic, problem: Problem) -> Quadratic:
    rows, targets, checked, _ = problem
    width = rows.shape[1]
    inputs = np.hstack([rows, np.square(rows @ first.basis)])
    squares = inputs[:, width:]
    errors = targets - (squares @ first.squares[0] + rows @ first.linear[0] + first.offsets[0])
    factor = _WEIGHT_OF_SQUARES / max(squares.std(axis=0).mean(), 1e-12) / squares.shape[1] ** 0.5
    squares *= factor
    fitted = ridge.fit(inputs, errors, checked, _SECOND_PENALTY, hold_out=False)
    second = factor * fitted.weights[width:], fitted.weights[:width], fitted.offsets
    stages = (np.stack([old[0], new]) for old, new in zip(first[3:], second, strict=True))
    return Quadratic(*first[:3], *stages)


def _strongest(rows: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives the main eigenvectors and eigenvalues of Σ coefficient x xᵀ, by subspace iteration."""
    rows, coefficients = rows[coefficients != 0], coefficients[coefficients != 0, None]
    shape = len(rows), min(_DIRECTIONS_A_TARGET + _SPARE_DIRECTIONS, len(rows))
    placed = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(2):
        axes = np.linalg.qr(rows.T @ (coefficients * placed))[0]
        placed = rows @ axes
    values, vectors = np.linalg.eigh(placed.T @ (coefficients * placed))
    kept = np.argsort(-np.abs(values), kind="stable")[:_DIRECTIONS_A_TARGET]
    return axes @ vectors[:, kept], values[kept]
