"""Fitting the rule for the pairs of a model of documents.

A relation learns from every related pair, and from the unrelated ones that were checked for it.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cl_jax.learner.fitting import curve
from cl_jax.learner.fitting.threshold import Tried
from cl_jax.learner.kinds import labelled
from cl_jax.learner.kinds.documents import quadratic
from cl_jax.learner.kinds.documents.quadratic import FEWEST_UNSEEN, TRAINED, Problem
from cl_jax.learner.kinds.documents.wordings import STATED
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.documents.passes import Part
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.rules import DocumentsRule
from cl_jax.runtime.rules.rule import Expected
from cl_jax.runtime.vectors import logistic

_PENALTY = 0.3
# Until held-out pairs say otherwise, the log-odds are -3.5 + 10 score.
_USUAL_CURVE = -3.5, 10.0
_CURVE_SPREAD = 4.5, 3.2
_LEAST_SLOPE = 1.0
# The first stage learns from the first so many pairs, and from the first so many of each relation.
_SAMPLED_PAIRS = 2500
_SAMPLED_A_RELATION = 30
_MOST_PAIRS = 100_000


class Pairs(NamedTuple):
    """Taught pairs, in order of digest.

    Attributes:
      holds, checked: `[n, classes]`, whether a relation holds, and whether that is known.
      fits: `[n, classes]`, whether an unrelated pair has the types that a relation joins.
    """

    digests: list[bytes]
    holds: np.ndarray
    checked: np.ndarray
    fits: np.ndarray

    @classmethod
    def of(cls, version: Version, digests: list[bytes]) -> "Pairs":
        names = version.classes.names()
        holds, checked = version.table.known(digests, names)
        is_related = holds.any(axis=1, keepdims=True)
        fits = version.type_rules.fits(names, (version.table[digest].types for digest in digests))
        return cls(digests, holds, checked | is_related, fits | is_related)

    def problem(self, version: Version, center: np.ndarray, scale: np.ndarray) -> Problem:
        """After the pairs come some related ones again, in their relation's plain wording."""
        table = version.table
        stated = [n for n, digest in enumerate(self.digests) if STATED in table[digest].arrays]
        again = table.stacked(STATED, [self.digests[n] for n in stated], len(center))
        rows = np.concatenate([table.stacked(FEATURE, self.digests, len(center)), again])
        places = [*range(len(self.digests)), *stated]
        sentences = np.array([table[self.digests[n]].context for n in places])
        return Problem((rows - center) * scale, self.holds[places], self.checked[places], sentences)


def fit(version: Version, parts: Sequence[Part], earlier: DocumentsRule) -> DocumentsRule:
    """`parts` describes a pair's feature. The first stage of an `earlier` rule may serve again."""
    every, sample = taught_pairs(version)
    if not sample.holds.any():
        return DocumentsRule()
    share = np.array(version.settings.none_share or 0)
    stated = version.table.having(STATED, sample.digests)
    checksum = quadratic.checksum(*sample.digests, *stated, *sample[1:], share)
    if earlier.relations and earlier.sample == checksum:
        rule = earlier.replace(relations=quadratic.only_first_stage(earlier.relations))
    else:
        rule = first_stage(version, sample, parts)[0].replace(sample=checksum)
    assert rule.relations
    if len(every.digests) > len(sample.digests):
        problem = every.problem(version, *rule.relations[:2])
        rule = rule.replace(relations=quadratic.with_second_stage(rule.relations, problem))
    sets = {tuple(np.flatnonzero(row).tolist()) for row in every.holds[every.holds.sum(axis=1) > 1]}
    together = sorted({pair for columns in sets for pair in itertools.combinations(columns, 2)})
    return rule.replace(together=list(map(list, together)), target=None)


def taught_pairs(version: Version) -> tuple[Pairs, Pairs]:
    """Gives all that are worth learning from, and the first stage's sample of those."""
    table = version.table
    members = [table.having(FEATURE, digests) for digests in table.members.values()]
    every = worth_learning(version, table.having(FEATURE, table))
    every.sort(key=lambda digest: TRAINED in table[digest].arrays)
    of_each = {digest for digests in members for digest in digests[:_SAMPLED_A_RELATION]}
    sizes = _MOST_PAIRS, _SAMPLED_PAIRS
    all_pairs, sample = (Pairs.of(version, sorted(of_each.union(every[:n]))) for n in sizes)
    return all_pairs, sample


def worth_learning(version: Version, digests: Sequence[bytes]) -> list[bytes]:
    """Keeps the related pairs, and the unrelated ones that are of use."""
    table = version.table
    unrelated = labelled.useful_negatives(version, [d for d in digests if table[d].is_negative])
    return sorted([*unrelated, *(digest for digest in digests if table[digest].labels)])


def first_stage(
    version: Version, pairs: Pairs, parts: Sequence[Part]
) -> tuple[DocumentsRule, np.ndarray]:
    """Also gives each pair's held-out scores."""
    features = version.table.stacked(FEATURE, pairs.digests, sum(part.size for part in parts))
    center, scale = quadratic.standardizer(features, parts)
    # Pairs of the wrong types teach direction, but must not make a usual relation seem doubtful.
    possible = pairs.checked & pairs.fits
    is_usual = 2 * pairs.holds.sum(axis=0) > possible.sum(axis=0)
    typical = np.where(is_usual, possible, pairs.checked)
    offsets = pairs.holds.sum(axis=0) / np.maximum(typical.sum(axis=0), 1)
    problem = pairs.problem(version, center, scale)
    scorer, held_out = quadratic.first_stage(problem, (center, scale), offsets, _PENALTY)
    held_out = held_out[: len(pairs.digests)]

    # Each pair is tried on its best relation, as when it is answered.
    is_unseen = np.array([TRAINED not in version.table[digest].arrays for digest in pairs.digests])
    tells = is_unseen if pairs.holds[is_unseen].sum() >= FEWEST_UNSEEN else True
    tried = np.flatnonzero(possible.any(axis=1) & tells)
    best = np.where(possible, held_out, -np.inf)[tried].argmax(axis=1)
    scores, is_right = held_out[tried, best].astype(np.float64), pairs.holds[tried, best]
    is_related = pairs.holds[tried].sum(axis=1) > 0
    weights = _at_share(is_related, version.settings.none_share)
    inputs = np.column_stack([np.ones_like(scores), scores])
    bias, slope = curve.fit(
        inputs,
        is_right,
        _USUAL_CURVE,
        _CURVE_SPREAD,
        weights=weights,
        lowest=(-np.inf, _LEAST_SLOPE),
    )
    answers = Tried(logistic(bias + slope * scores), is_right, weights, weights[is_related].sum())
    rule = DocumentsRule(
        relations=scorer,
        slope=float(slope),
        midpoint=float(-bias / slope),
        fitted_threshold=round(answers.best_f1() / 2, DIGITS),
        held_out_rows=len(tried),
    )
    given = np.eye(pairs.holds.shape[1], dtype=bool)[best]
    given &= (answers.scores >= rule.threshold)[:, None]
    expected = Expected.f1(given, pairs.holds[tried])._replace(measure="F1 for given entities")
    return rule.replace(expected=expected), held_out


def _at_share(is_related: np.ndarray, share: float | None) -> np.ndarray:
    """Weighs the unrelated pairs to be this share of all. Without one, they keep their own."""
    if share is None or is_related.all():
        return np.ones(len(is_related))
    wanted = is_related.sum() * share / (1 - share)
    return np.where(is_related, 1.0, wanted / (~is_related).sum())
