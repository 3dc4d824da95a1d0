"""Fitting `Gates`: for each class, a kernel ridge regression against out-of-scope rows.

The constants were tuned on training sentences of CoNLL04.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cl_jax.core.arrays import by_class
from cl_jax.runtime.decision.gates import BAND_CENTRES, Gates, bands
from cl_jax.runtime.vectors import unit

RIDGE = 0.4
BAND_OFFSET = 0.4
BIAS = 0.8
_NEGATIVES_A_MEMBER = 30
_FEWEST_NEGATIVES = 200
_MOST_NEGATIVES = 1500
_FEWEST_MISFITS = 60


class GateRows(NamedTuple):
    """Rows of classes and out-of-scope rows together. `Sample` describes the columns."""

    features: np.ndarray
    gaps: np.ndarray
    sentences: np.ndarray


class Contrast(NamedTuple):
    """The places among the `GateRows` that one class's gate is fitted on.

    Attributes:
      negatives: rows that are known not to be of the class.
      misfits: the same, but of types that it does not join. A few serve for untyped rows.
    """

    members: np.ndarray
    negatives: np.ndarray
    misfits: np.ndarray


class Regression(NamedTuple):
    """One class's `[bands, width]` weights and `[bands]` offsets, and `[n]` held-out margins."""

    weights: np.ndarray
    offsets: np.ndarray
    held_out_margins: np.ndarray


def fit(
    rows: GateRows, contrasts: Sequence[Contrast], anchors: np.ndarray, opposed: np.ndarray
) -> tuple[Gates, list[dict[int, float]]]:
    """Also returns, for each class, the held-out margin of each place that it was fitted on."""
    center = rows.features.mean(axis=0, keepdims=True, dtype=np.float64).astype(np.float32)
    points = unit(rows.features - center)
    band_count = 1 + BAND_CENTRES.size if rows.gaps.any() else 1
    weights = np.zeros((len(contrasts), band_count, points.shape[1]), np.float32)
    offsets = np.zeros((len(contrasts), band_count), np.float32)
    held_out: list[dict[int, float]] = [{} for _ in contrasts]
    for column, contrast in enumerate(contrasts):
        negatives = _hardest_negatives(points, contrast)
        if not (len(contrast.members) and len(negatives)):
            continue
        places = np.append(contrast.members, negatives)
        targets = np.repeat([1.0, -1.0], [len(contrast.members), len(negatives)])
        knows_gaps = rows.gaps[contrast.members].all()  # Format 1 did not store them.
        row_bands = bands(rows.gaps[places] * knows_gaps, band_count)
        fitted = regression(points[places], row_bands, targets, rows.sentences[places])
        weights[column] = fitted.weights
        offsets[column] = fitted.offsets
        held_out[column] = dict(zip(places.tolist(), fitted.held_out_margins.tolist(), strict=True))
    active = np.array([bool(margins) for margins in held_out])
    return Gates(center, weights, offsets, active, anchors, opposed), held_out


def regression(
    points: np.ndarray, row_bands: np.ndarray, targets: np.ndarray, sentences: np.ndarray
) -> Regression:
    """Solves a weighted kernel ridge regression, and cross-validates it by sentence.

    The kernel is K(i, j) = (xᵢ · xⱼ + BAND_OFFSET) (bᵢ · bⱼ) + BIAS, for points x and bands b.
    The dual solution is a = G y with G = (K + RIDGE / w)⁻¹. Leaving out the rows S of a sentence
    gives them the margins y_S - (G_SS)⁻¹ a_S, with no need to solve again.
    """
    kernel = (points @ points.T + BAND_OFFSET) * (row_bands @ row_bands.T) + BIAS
    inverse = np.linalg.inv(kernel + np.diag(RIDGE / row_weights(targets)))
    dual = inverse @ targets

    offsets = BAND_OFFSET * dual @ row_bands
    offsets[0] += BIAS * dual.sum() / row_bands[0, 0]  # The first band is a constant.
    held_out = targets.copy()
    for sentence in by_class(sentences).values():
        held_out[sentence] -= np.linalg.solve(inverse[np.ix_(sentence, sentence)], dual[sentence])
    return Regression((dual * row_bands.T) @ points, offsets, held_out)


def row_weights(targets: np.ndarray) -> np.ndarray:
    """A row weighs one over the root of its side's size, scaled to a mean of one."""
    side_sizes = np.where(targets > 0, (targets > 0).sum(), (targets < 0).sum())
    weights = side_sizes**-0.5
    return weights / weights.mean()


def _hardest_negatives(points: np.ndarray, contrast: Contrast) -> np.ndarray:
    towards_class = points[contrast.members].sum(axis=0)

    def nearest(places: np.ndarray, most: int) -> np.ndarray:
        if len(places) <= most:
            return places
        return places[np.argsort(-points[places] @ towards_class, kind="stable")[:most]]

    wanted = _NEGATIVES_A_MEMBER * len(contrast.members)
    negatives = nearest(contrast.negatives, min(max(wanted, _FEWEST_NEGATIVES), _MOST_NEGATIVES))
    misfits = nearest(contrast.misfits, max(len(negatives) // 3, _FEWEST_MISFITS))
    return np.append(negatives, misfits)
