"""Which taught rows go to another class when they are held out."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from cl_jax.core.arrays import rank_in_class
from cl_jax.learner.kinds.kind import Doubt
from cl_jax.learner.kinds.one_label import scoring
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import Version
from cl_jax.models.heads.discriminant import Discriminant
from cl_jax.runtime.errors import warn
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.vectors import unit

_FOLDS = 10
_ROWS_AT_ONCE = 1024
_MOST_NAMED = 10
_GUESSES = 3


def doubts(
    version: Version, pipeline: ModelPipeline, given: Mapping[bytes, Record]
) -> Iterator[Doubt]:
    table, ids = version.table, version.classes.ids()
    taught = [(digest, name) for digest in sorted(given) for name in table[digest].labels]
    if not taught:
        return
    digests = [digest for digest, _ in taught]
    labels = np.array([ids[name] for _, name in taught])
    encoder = pipeline.encoder
    head = None if encoder.trains else scoring.state_of(version, encoder).head
    if head and len(table.having(FEATURE, digests)) == len(digests):
        features = table.stacked(FEATURE, digests, pipeline.width)
    else:
        features = pipeline.features([given[digest] for digest in digests])
    if not isinstance(head, Discriminant):  # It must be one that these very features can leave.
        empty = Discriminant.empty(version.classes.ids_issued, len(labels), pipeline.width)
        head = empty.add(features, labels)

    names = {label: name for name, label in ids.items()}
    can_check = head.counts[labels] > 1
    if alone := sorted({names[label] for label in labels[~can_check]}):
        warn(f"A class of one row cannot be checked: {', '.join(map(repr, alone[:_MOST_NAMED]))}.")
    numbers = np.where(can_check, rank_in_class(labels) % _FOLDS, -1)
    folds = [np.flatnonzero(numbers == number) for number in np.unique(numbers[can_check])]
    geometries = head.geometries_without([(features[f], labels[f]) for f in folds], exact=True)
    for fold, geometry in zip(folds, geometries if folds else (), strict=True):
        for rows in np.array_split(fold, math.ceil(len(fold) / _ROWS_AT_ONCE)):
            cosines = unit(geometry.place(features[rows])) @ unit(geometry.prototypes).T
            scores = np.where(np.asarray(geometry.gains) > 0, cosines * geometry.gains, -np.inf)
            for row, of_row in zip(rows.tolist(), scores, strict=True):
                if (margin := of_row.max() - of_row[labels[row]]) > 0:
                    best = np.argsort(-of_row, kind="stable")[:_GUESSES]
                    guesses = [names[label] for label in best if of_row[label] > -np.inf]
                    yield Doubt(given[digests[row]], taught[row][1], guesses, float(margin))
