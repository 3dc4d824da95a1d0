"""Fitting the margins of `Gates`: a kernel ridge regression of each relation against the rest.

The constants were tuned on training sentences of CoNLL04.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cl_jax.learner.fitting import ridge
from cl_jax.runtime.rules.gates import BAND_CENTRES, Gates, bands
from cl_jax.runtime.vectors import unit

RIDGE = 0.4
BAND_OFFSET = 0.4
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


def with_margins(
    gates: Gates, rows: GateRows, contrasts: Sequence[Contrast]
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
        knows_gaps = rows.gaps[contrast.members].all()  # An old format may not have stored them.
        row_bands = bands(rows.gaps[places] * knows_gaps, band_count)
        fitted = regression(points[places], row_bands, targets, rows.sentences[places])
        weights[column] = fitted.weights
        offsets[column] = fitted.offsets
        held_out[column] = dict(zip(places.tolist(), fitted.held_out_margins.tolist(), strict=True))
    return gates._replace(center=center, weights=weights, offsets=offsets), held_out


def regression(
    points: np.ndarray, row_bands: np.ndarray, targets: np.ndarray, sentences: np.ndarray
) -> Regression:
    """Solves a weighted kernel ridge regression, and cross-validates it by sentence.

    The kernel is K(i, j) = (xᵢ · xⱼ + BAND_OFFSET) (bᵢ · bⱼ), for points x and bands b.
    """
    kernel = (points @ points.T + BAND_OFFSET) * (row_bands @ row_bands.T)
    fitted = ridge.fit_dual(
        kernel, targets[:, None], row_weights(targets)[:, None], RIDGE, sentences
    )
    dual = fitted.weights[:, 0]
    offsets = BAND_OFFSET * dual @ row_bands
    offsets[0] += fitted.offsets[0] / row_bands[0, 0]  # The first band is a constant.
    return Regression((dual * row_bands.T) @ points, offsets, fitted.held_out[:, 0])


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
