"""Which taught rows go to another class when they are held out, each with its near copies."""

import collections
import math
from collections.abc import Iterator, Mapping

import numpy as np

from cl_jax.core.groups import rank_in_class
from cl_jax.learner.kinds.kind import Doubt
from cl_jax.learner.kinds.one_label.heads import FittedHead, TableHead
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import Version
from cl_jax.models.heads.summaries import Summaries
from cl_jax.runtime.errors import warn
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.vectors import unit

_FOLDS = 10
_ROWS_AT_ONCE = 1024
_MOST_NAMED = 10
_GUESSES = 3


def doubts(
    version: Version, head: FittedHead, pipeline: ModelPipeline, given: Mapping[bytes, Record]
) -> Iterator[Doubt]:
    table, names = version.table, version.classes.names()
    columns = {name: column for column, name in enumerate(names)}
    copies: dict[tuple[object, str], list[bytes]] = collections.defaultdict(list)
    for digest in sorted(given):
        for name in table[digest].labels:
            copies[digest if pipeline.pairs else table[digest].context, name].append(digest)
    if not copies:
        return
    groups, labels = list(copies.values()), np.array([columns[name] for _, name in copies])
    # The row that stands for a group in the head need not be among the given ones.
    counted = {(table[d].context, name): d for name, rows in head.members.items() for d in rows}
    firsts = [counted.get(key, group[0]) for key, group in copies.items()]  # type: ignore[arg-type]
    if isinstance(head, TableHead) and len(table.having(FEATURE, firsts)) == len(firsts):
        features, summaries = table.stacked(FEATURE, firsts, pipeline.encoder.width), head.summaries
    else:  # It must be a head that these very features can leave.
        features = pipeline.features([given[group[0]] for group in groups])
        summaries = Summaries.empty(len(names), *features.shape).add(features, labels)

    can_check = summaries.counts[labels] > 1
    if alone := sorted({names[label] for label in labels[~can_check]}):
        warn(f"A class of one row cannot be checked: {', '.join(map(repr, alone[:_MOST_NAMED]))}.")
    numbers = np.where(can_check, rank_in_class(labels) % _FOLDS, -1)
    folds = [np.flatnonzero(numbers == number) for number in np.unique(numbers[can_check])]
    spaces = summaries.spaces_without([(features[f], labels[f]) for f in folds], exact=True)
    for fold, space in zip(folds, spaces if folds else (), strict=True):
        for rows in np.array_split(fold, math.ceil(len(fold) / _ROWS_AT_ONCE)):
            cosines = unit(space.place(features[rows])) @ unit(space.prototypes).T
            scores = np.where(space.gains > 0, cosines * space.gains, -np.inf)
            for row, of_row in zip(rows.tolist(), scores, strict=True):
                if (margin := float(of_row.max() - of_row[labels[row]])) > 0:
                    best = np.argsort(-of_row, kind="stable")[:_GUESSES]
                    guesses = [names[label] for label in best if of_row[label] > -np.inf]
                    for digest in groups[row]:
                        yield Doubt(given[digest], names[labels[row]], guesses, margin)
