"""What plain texts add to a head's scores: their words, their classes' sizes, and their subject.

Held-out rows say how much each counts. The constants were chosen on training rows of two projects'
issues, 20 Newsgroups, HINT3 and Banking77.
"""

import numpy as np
import scipy

from cl_jax.learner.fitting import curve, ridge
from cl_jax.learner.kinds.kind import Edit
from cl_jax.learner.kinds.one_label.familiarity import Trials
from cl_jax.learner.kinds.one_label.heads import FittedHead
from cl_jax.learner.kinds.one_label.sampling import Sample
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import Version
from cl_jax.models.heads.whitening import FEWEST_ROWS_FOR_GAIN
from cl_jax.runtime.rules import words
from cl_jax.runtime.rules.nearness import Nearness
from cl_jax.runtime.rules.one_label import Calibration, OneLabelRule
from cl_jax.runtime.rules.words import Words
from cl_jax.runtime.vectors import unit

_TERMS = "terms"
_NO_TERMS = np.zeros(0, np.uint32)
_FEWEST_TERMS = 64  # A shorter text keeps none.
_FEWEST_SHARING = 3
_MOST_ROWS = 2400
_FEWEST_A_CLASS = 5
_PENALTY = 0.3
_SCORE_WITHOUT_WORDS = 0.5  # Of a class that has only a name, or only rows of an old format.
_WEIGHT_OF_FEATURE = 0.3
# How far the factors of the head's scores, of the words' and of the sizes may usually stray.
_SPREAD = 15.0, 10.0, 10.0
_LEAST_FACTOR_OF_WORDS = 0.1
# A far text is under both these shares of held-out rows' cosines: of their median, and of their
# third percentile.
_FAR_SHARES = np.array([0.42, 0.8])


def with_terms(version: Version, edit: Edit) -> Version:
    """A row keeps only the terms that several rows share, since rare ones would give it away."""
    table = version.table
    bags = {digest: table[digest].arrays[_TERMS] for digest in table.having(_TERMS, table)}
    new = {d: words.terms(r.text) for d, r in edit.lacking(_TERMS).items()}
    bags |= {digest: bag if len(bag) >= _FEWEST_TERMS else bag[:0] for digest, bag in new.items()}
    by_group = {table[digest].context: bag for digest, bag in bags.items() if len(bag)}
    terms, counts = np.unique(np.concatenate([_NO_TERMS, *by_group.values()]), return_counts=True)
    shared = terms[counts >= _FEWEST_SHARING]
    kept = {d: shared[words.places_in(shared, bag)] if len(bag) else bag for d, bag in bags.items()}
    changed = ((d, bag) for d, bag in kept.items() if d in new or len(bag) != len(bags[d]))
    return version.replace(table=table.with_arrays(_TERMS, changed))


def fit(
    version: Version, head: FittedHead, tried: Sample, trials: Trials
) -> tuple[OneLabelRule, Trials]:
    """Gives a rule that has only these additions, and the trials with them in their scores."""
    assert head.counts is not None
    counts = head.counts
    smallness = np.maximum(counts, max(counts[counts > 0].min(), FEWEST_ROWS_FOR_GAIN)) ** -0.5
    smallness -= smallness.min()
    by_words, of_words = _words(version, head, tried) or (None, np.zeros((len(tried.digests), 1)))
    columns = np.column_stack([tried.columns, trials.rival_columns])
    parts = np.stack(
        [
            np.column_stack([trials.gold_score, trials.rival_scores]),
            np.take_along_axis(of_words, columns * (by_words is not None), axis=1),
            smallness[columns],
        ],
        axis=-1,
    )
    usual = Calibration().sharpness, 0.0, 0.0
    factors = curve.mixture(parts, usual, _SPREAD, balancing(tried.columns), lowest=(1, 0, 0))
    factors[1] *= factors[1] >= _LEAST_FACTOR_OF_WORDS
    _, of_words_factor, of_size = (factors := (factors / factors[0]).round(4)).tolist()
    rule = OneLabelRule(offsets=of_size * smallness if of_size else None)
    if by_words and of_words_factor:
        scaled = (np.float32(of_words_factor * part) for part in by_words[2:])
        rule = rule.replace(words=Words(*by_words[:2], *map(np.asarray, scaled)))
    scores = np.where(np.isfinite(parts[..., 0]), np.nan_to_num(parts) @ factors, -np.inf)
    trials = trials._replace(gold_score=scores[:, 0], rival_scores=np.sort(scores[:, 1:]))
    return rule, trials


def nearness(sample: Sample, classes: int, lower_width: int) -> Nearness | None:
    points = unit(sample.features[:, lower_width:].astype(np.float64))
    sums = np.zeros((classes, points.shape[1]))
    np.add.at(sums, sample.columns, points)
    tested = np.flatnonzero(np.bincount(sample.columns)[sample.columns] > 1)[:_MOST_ROWS]
    if not len(tested):
        return None
    points, gold = points[tested], sample.columns[tested]
    cosines = points @ unit(sums).T
    cosines[np.arange(len(gold)), gold] = (points * unit(sums[gold] - points)).sum(axis=1)
    limit = (_FAR_SHARES * np.percentile(cosines.max(axis=1), [50, 3])).min()
    return Nearness(unit(sums).astype(np.float32), np.array(limit)) if limit > 0 else None


def _words(version: Version, head: FittedHead, tried: Sample) -> tuple[Words, np.ndarray] | None:
    """Fits a ridge regression if most texts are long. Also gives `tried`'s held-out scores."""
    table, names = version.table, version.classes.names()
    most = _MOST_ROWS // len(names)
    members = [table.having(_TERMS, head.members.get(name, ())) for name in names]
    rows = sorted((d, column) for column, of_class in enumerate(members) for d in of_class[:most])
    bags = [table[digest].arrays[_TERMS] for digest, _ in rows]
    are_long = 2 * sum(map(np.any, bags)) > len(bags)
    if not (are_long and sum(map(bool, members)) > 1 and most >= _FEWEST_A_CLASS):
        return None
    digests, classes = [digest for digest, _ in rows], np.array([column for _, column in rows])
    features = np.zeros((len(rows), tried.features.shape[1]), np.float32)
    if table.having(FEATURE, digests) == digests:  # A trained encoder keeps only a few.
        features = table.stacked(FEATURE, digests, features.shape[1])
    vocabulary, columns, counts = np.unique(
        np.concatenate(bags), return_inverse=True, return_counts=True
    )
    rarity = (np.log((1 + len(bags)) / (1 + counts)) + 1).astype(np.float32)
    owners = np.arange(len(bags)).repeat(list(map(len, bags)))
    lengths = np.sqrt(np.bincount(owners, rarity[columns] ** 2, len(bags)))
    shape = len(bags), len(vocabulary)
    vectors = scipy.sparse.csr_array((rarity[columns] / lengths[owners], (owners, columns)), shape)
    gram = (vectors @ vectors.T).toarray() + _WEIGHT_OF_FEATURE * features @ features.T
    weights = balancing(classes)[:, None].repeat(len(names), axis=1)
    fitted = ridge.fit_dual(gram, np.eye(len(names))[classes], weights, _PENALTY)
    unseen = [not of_class for of_class in members]
    fitted.offsets[unseen] = fitted.held_out[:, unseen] = _SCORE_WITHOUT_WORDS
    dual = fitted.weights.astype(np.float32)
    found = Words(
        vocabulary,
        rarity,
        (vectors.T @ dual).astype(np.float32),
        _WEIGHT_OF_FEATURE * features.T @ dual,
        fitted.offsets,
    )

    scores = found.scores(
        [table[digest].arrays.get(_TERMS, _NO_TERMS) for digest in tried.digests], tried.features
    )
    held_out = dict(zip(digests, fitted.held_out, strict=True))
    return found, np.array([held_out.get(d, x) for d, x in zip(tried.digests, scores, strict=True)])


def balancing(columns: np.ndarray) -> np.ndarray:
    """Gives weights with a mean of one, under which all classes count alike."""
    weights = 1 / np.bincount(columns)[columns]
    return weights / weights.mean()
