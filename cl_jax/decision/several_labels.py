"""Fitting the rule for several labels a row: ridge regressions for each label.

A label learns only from the rows that were checked for it. Its name counts as one more row.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from cl_jax.decision import best_token
from cl_jax.decision.best_token import Names
from cl_jax.runtime.decision import Calibration, SeveralLabels
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.vectors import unit
from cl_jax.storage.version import Version

_RIDGE = 0.1
# Names that are codes mislead. The weight that does best on held-out rows is kept.
_NAME_WEIGHTS = 1.0, 0.1
# A label that was taught from its own rows alone would be given to every text. Only for such a
# label, the unchecked rows count against it, each with this weight.
_UNCHECKED_WEIGHT = 0.1
_USUAL_CURVE = Calibration(slope=12.0, midpoint=0.35)
_FEWEST_OF_EACH = 5
_THRESHOLDS = np.linspace(0.05, 0.95, 91)


class Examples(NamedTuple):
    """The sampled rows. Columns are the classes in order of name.

    Attributes:
      features: `[n, width]`, at length one.
      applies: `[n, classes]`, whether a row has a label.
      checked: `[n, classes]`, whether that is known.
    """

    digests: list[bytes]
    features: np.ndarray
    applies: np.ndarray
    checked: np.ndarray


class Fitted(NamedTuple):
    """`held_out` is `[n, classes]`: each probability as if its row had not been taught."""

    decision: SeveralLabels
    examples: Examples
    held_out: np.ndarray


class _Ridge(NamedTuple):
    weights: np.ndarray
    offsets: np.ndarray
    held_out: np.ndarray


def fit(version: Version, names: Names) -> Fitted:
    examples = _examples(version, names.features.shape[1])
    checked = examples.checked
    applies = examples.applies[checked]
    can_tune = min(applies.sum(), (~applies).sum()) >= _FEWEST_OF_EACH
    name_features = unit(names.features.astype(np.float64))
    ridges = {weight: _ridge(examples, name_features, weight) for weight in _NAME_WEIGHTS}
    name_weight = _NAME_WEIGHTS[0]
    if can_tune:
        name_weight = max(ridges, key=lambda w: _f1s(ridges[w].held_out[checked], applies).max())
    ridge = ridges[name_weight]
    decision = SeveralLabels(
        calibration=_USUAL_CURVE,
        fitted_threshold=0.5,
        weights=ridge.weights.astype(np.float32),
        offsets=ridge.offsets.astype(np.float32),
    )
    scores = ridge.held_out
    if can_tune and version.taught.token_states.keys() >= set(examples.digests):
        by_token = _token_ridge(version, examples, names, name_weight)
        decision = dataclasses.replace(
            decision, token_weights=by_token.weights, token_offsets=by_token.offsets
        )
        scores = (scores + by_token.held_out) / 2
    curve = _curve(scores[checked], applies) if can_tune else _USUAL_CURVE
    held_out = special.expit(curve.slope * (scores - curve.midpoint))
    if can_tune:
        decision = dataclasses.replace(
            decision,
            calibration=curve,
            fitted_threshold=_threshold(held_out[checked], applies),
            held_out_rows=len(examples.digests),
        )
    return Fitted(decision, examples, held_out)


def _threshold(probabilities: np.ndarray, applies: np.ndarray) -> float:
    """Takes the middle of those with nearly the best F1, which is steadier than the best."""
    f1s = _f1s(probabilities, applies)
    return round(float(np.median(_THRESHOLDS[f1s >= 0.99 * f1s.max()])), DIGITS)


def _token_ridge(version: Version, examples: Examples, names: Names, name_weight: float) -> _Ridge:
    rows = [version.taught.token_states[digest] for digest in examples.digests]
    tokens = best_token.Tokens([*rows, *names.tokens])
    classes = len(names.tokens)
    applies = np.concatenate([examples.applies, np.eye(classes, dtype=bool)])
    counts = np.concatenate([_counts(examples), np.full((classes, classes), name_weight)])
    weights = best_token.fit(tokens, applies, counts)
    held_out = best_token.held_out(tokens, applies, counts, len(rows))
    return _Ridge(weights[:-1], weights[-1], held_out)


def _counts(examples: Examples) -> np.ndarray:
    """Gives `[n, classes]`, how much each row counts for each label."""
    is_never_absent = ~(examples.checked & ~examples.applies).any(axis=0)
    return np.where(examples.checked, 1.0, _UNCHECKED_WEIGHT * is_never_absent)


def _examples(version: Version, width: int) -> Examples:
    by_digest: dict[bytes, np.ndarray] = {}
    for sample in (version.taught.sample, version.out_of_scope.sample):
        if sample is not None:
            by_digest.update(zip(sample.digest_list(), sample.features, strict=True))
    digests = sorted(by_digest)
    applies, absent = version.known_labels(digests)
    features = np.array([by_digest[digest] for digest in digests], np.float64).reshape(-1, width)
    return Examples(digests, unit(features), applies, applies | absent)


def _ridge(examples: Examples, names: np.ndarray, name_weight: float) -> _Ridge:
    """Solves W = (XᵀX + λI)⁻¹ XᵀY on centred X and Y, once for labels with the same rows.

    Left out, row i would score y - (y - ŷ) / (1 - h), with h = x (XᵀX + λI)⁻¹ xᵀ + 1/n.
    """
    classes, width = names.shape
    weights = np.zeros((width, classes))
    offsets = np.zeros(classes)
    held_out = np.zeros(examples.applies.shape)
    counts = _counts(examples)
    groups: dict[bytes, list[int]] = {}
    for column, of_rows in enumerate(counts.T):
        groups.setdefault(of_rows.tobytes(), []).append(column)
    for columns in groups.values():
        rows = np.flatnonzero(counts[:, columns[0]])
        x = np.concatenate([examples.features[rows], names])
        y = np.concatenate([examples.applies[rows], np.eye(classes)])[:, columns]
        row_weights = np.concatenate([counts[rows, columns[0]], np.full(classes, name_weight)])
        x_mean = np.average(x, axis=0, weights=row_weights)
        y_mean = np.average(y, axis=0, weights=row_weights)
        x = x - x_mean
        solved = np.linalg.solve((x.T * row_weights) @ x + _RIDGE * np.eye(width), x.T)
        weights[:, columns] = (solved * row_weights) @ (y - y_mean)
        offsets[columns] = y_mean - x_mean @ weights[:, columns]

        residuals = (y - y_mean - x @ weights[:, columns])[: len(rows)]
        leverages = row_weights * ((x * solved.T).sum(axis=1) + 1 / row_weights.sum())
        held_out[rows[:, None], columns] = y[: len(rows)] - residuals / (
            1 - leverages[: len(rows), None]
        )
    return _Ridge(weights, offsets, held_out)


def _f1s(scores: np.ndarray, applies: np.ndarray) -> np.ndarray:
    """Gives the micro F1 at each of the thresholds."""
    given = np.array([(scores >= threshold).sum() for threshold in _THRESHOLDS])
    hits = (scores[applies] >= _THRESHOLDS[:, None]).sum(axis=1)
    return 2 * hits / (given + applies.sum())


def _curve(scores: np.ndarray, applies: np.ndarray) -> Calibration:
    """Fits the logistic curve by likelihood, with a weak pull toward the usual one."""
    usual = np.array([_USUAL_CURVE.slope, _USUAL_CURVE.midpoint])

    def loss(values: np.ndarray) -> float:
        odds = values[0] * (scores - values[1])
        pull = (((values - usual) / (usual / 2)) ** 2).sum() / 2
        return float(np.logaddexp(0, np.where(applies, -odds, odds)).sum() + pull)

    slope, midpoint = optimize.minimize(loss, usual, bounds=[(1, 100), (0, 1)]).x
    return Calibration(slope=round(float(slope), DIGITS), midpoint=round(float(midpoint), DIGITS))
