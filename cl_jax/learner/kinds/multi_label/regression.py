"""Fitting the rule for several labels a row: ridge regressions for each label.

A label learns only from the rows that were checked for it. Its name counts as one more row.
"""

import itertools
from typing import NamedTuple

import numpy as np

from cl_jax._util import blas
from cl_jax.learner.fitting import curve, ridge
from cl_jax.learner.fitting.ridge import Ridge
from cl_jax.learner.fitting.threshold import CANDIDATES, Tried
from cl_jax.learner.kinds.multi_label import best_token
from cl_jax.learner.kinds.names import Names
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.rules import MultiLabelRule
from cl_jax.runtime.rules.rule import Expected
from cl_jax.runtime.vectors import logistic, unit

TOKEN_STATES = "token_states"
_RIDGE = 0.1
# Names that are codes mislead. The weight that does best on held-out rows is kept.
_NAME_WEIGHTS = 1.0, 0.1
# A label that was taught from its own rows alone would be given to every text. Only for such a
# label, the unchecked rows count against it, each with this weight.
_UNCHECKED_WEIGHT = 0.1
_FEWEST_OF_EACH = 5
# The regressions learn from the first so many rows, and from the first so many of each label.
_MOST_ROWS = 6000
_MOST_ROWS_A_LABEL = 200
# That for tokens learns from fewer.
_MOST_TOKENS = 60_000
_ROWS_A_LABEL_BY_TOKEN = 5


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

    rule: MultiLabelRule
    examples: Examples
    held_out: np.ndarray


def fit(version: Version, names: Names) -> Fitted:
    examples = _examples(version, names.features.shape[1])
    checked = examples.checked
    applies = examples.applies[checked]
    can_tune = min(applies.sum(), (~applies).sum()) >= _FEWEST_OF_EACH
    weights = _NAME_WEIGHTS if can_tune else _NAME_WEIGHTS[:1]
    ridges = {
        weight: _row_ridge(examples, unit(names.features.astype(np.float64)), weight)
        for weight in weights
    }
    name_weight = max(
        ridges, key=lambda w: Tried(ridges[w].held_out[checked], applies).f1s(CANDIDATES).max()
    )
    by_row = ridges[name_weight]
    rule = MultiLabelRule(
        fitted_threshold=0.5,
        weights=by_row.weights.astype(np.float32),
        offsets=by_row.offsets.astype(np.float32),
    )
    scores = by_row.held_out
    if can_tune and (by_token := _token_ridge(version, examples, names, name_weight)):
        rule = rule.replace(token_weights=by_token.weights, token_offsets=by_token.offsets)
        scores = (scores + np.where(np.isnan(by_token.held_out), scores, by_token.held_out)) / 2
    if can_tune:
        rule = _calibrated(rule, scores[checked], applies).replace(held_out_rows=len(scores))
    chances = logistic(rule.slope * (scores - rule.midpoint))
    expected = Expected.f1(checked & (chances >= rule.threshold), examples.applies)
    return Fitted(rule.replace(expected=expected if can_tune else None), examples, chances)


def _examples(version: Version, width: int) -> Examples:
    table = version.table
    chosen = set(table.having(FEATURE, table)[:_MOST_ROWS])
    for members in table.members.values():
        chosen.update(table.having(FEATURE, members)[:_MOST_ROWS_A_LABEL])
    digests = table.distinct([d for d in sorted(chosen) if table[d].verdict.says_anything])
    features = unit(table.stacked(FEATURE, digests, width).astype(np.float64))
    return Examples(digests, features, *table.known(digests, version.classes.names()))


def _with_names(examples: Examples, name_weight: float) -> tuple[np.ndarray, np.ndarray]:
    """Gives `[n + classes, classes]` twice: whether a label applies, and how much that counts."""
    classes = examples.applies.shape[1]
    is_never_absent = ~(examples.checked & ~examples.applies).any(axis=0)
    counts = np.where(examples.checked, 1.0, _UNCHECKED_WEIGHT * is_never_absent)
    applies = np.concatenate([examples.applies, np.eye(classes, dtype=bool)])
    return applies, np.concatenate([counts, np.full((classes, classes), name_weight)])


def _row_ridge(examples: Examples, names: np.ndarray, name_weight: float) -> Ridge:
    rows = np.concatenate([examples.features, names])
    with blas.one_thread():
        fitted = ridge.fit(rows, *_with_names(examples, name_weight), _RIDGE)
    return fitted._replace(held_out=fitted.held_out[: len(examples.features)])


def _token_ridge(
    version: Version, examples: Examples, names: Names, name_weight: float
) -> Ridge | None:
    """A row that has no token states gets NaN. If most have none, there is no such regression."""
    states = [version.table[digest].arrays.get(TOKEN_STATES) for digest in examples.digests]
    rows = [row for row in states if row is not None]
    has_states = np.array([row is not None for row in states])
    if 2 * len(rows) <= len(states):
        return None
    applies, counts = (
        values[np.append(has_states, [True] * len(names.lengths))]
        for values in _with_names(examples, name_weight)
    )
    is_early = np.cumsum([len(row) for row in rows]) <= _MOST_TOKENS
    of_rows = applies[: len(rows)]
    is_needed = (of_rows & (of_rows.cumsum(axis=0) <= _ROWS_A_LABEL_BY_TOKEN)).any(axis=1)
    is_taught = is_early | is_needed
    taught = np.append(is_taught, [True] * len(names.lengths))
    tokens = best_token.Tokens([*itertools.compress(rows, is_taught), *names.tokens])
    weights, tested = best_token.fit(tokens, applies[taught], counts[taught], int(is_taught.sum()))
    held_out = np.full(examples.applies.shape, np.nan)
    places = np.flatnonzero(has_states)
    held_out[places[is_taught]] = tested
    for place, row in itertools.compress(zip(places, rows, strict=True), ~is_taught):
        held_out[place] = best_token.Tokens([row]).best_scores(weights)[0]
    return Ridge(weights[:-1], weights[-1], held_out)


def _calibrated(rule: MultiLabelRule, scores: np.ndarray, applies: np.ndarray) -> MultiLabelRule:
    inputs = np.column_stack([scores - rule.midpoint, np.ones(len(scores))])
    spread = rule.slope / 2, rule.slope * rule.midpoint / 2
    slope, bias = curve.fit(inputs, applies, (rule.slope, 0), spread, lowest=(1, -np.inf))
    good = Tried(logistic(inputs @ (slope, bias)), applies).nearly_best(0.99)
    return rule.replace(
        slope=round(float(slope), DIGITS),
        midpoint=round(float(rule.midpoint - bias / slope), DIGITS),
        fitted_threshold=round(float(np.median(good)), DIGITS),
    )
