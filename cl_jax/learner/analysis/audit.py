"""`audit`: which taught rows go to another class when they are held out."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from cl_jax.core.arrays import rank_in_class
from cl_jax.data.readers import Record, Source
from cl_jax.decision.several_labels import fit as fit_several_labels
from cl_jax.heads.discriminant import Discriminant
from cl_jax.heads.head import Head
from cl_jax.learner import inputs
from cl_jax.learner.analysis import advice, several_labels
from cl_jax.learner.analysis.advice import Advised
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.vectors import unit
from cl_jax.storage.version import KeptText, Version

_FOLDS = 10
_ROWS_AT_ONCE = 1024
# Two classes overlap if so large a share of their rows is taken for the other.
_OVERLAP_SHARE = 0.2
_FEWEST_CROSSING = 3
_MOST_NAMED = 10


def audit(
    pipeline: ModelPipeline, version: Version, data: Source | None, options: inputs.Options
) -> Iterator[Advised]:
    """Yields the doubtful rows, by the widest margin first."""
    if version.settings.several_labels:
        yield from _audit_several(pipeline, version, data, options)
        return
    records = _taught_records(version, data, options)
    features = pipeline.features(records)
    labels = np.array([version.classes.by_name[record.label].id for record in records])
    names = {entry.id: entry.name for entry in version.classes.entries}
    head, counts = _exact_head(pipeline, version, features, labels)
    can_check = counts[labels] > 1
    if alone := sorted({names[label] for label in labels[~can_check]}):
        warn(f"A class of one row cannot be checked: {', '.join(map(repr, alone[:_MOST_NAMED]))}.")

    fold_numbers = np.where(can_check, rank_in_class(labels) % _FOLDS, -1)
    folds = [
        np.flatnonzero(fold_numbers == number) for number in np.unique(fold_numbers[can_check])
    ]
    geometries = head.geometries_without([(features[f], labels[f]) for f in folds], exact=True)
    margins = np.zeros(len(labels))
    guesses = {}
    for fold, geometry in zip(folds, geometries if folds and geometries else (), strict=True):
        for rows in np.array_split(fold, math.ceil(len(fold) / _ROWS_AT_ONCE)):
            cosines = unit(geometry.place(features[rows])) @ unit(geometry.prototypes).T
            scores = np.where(np.asarray(geometry.gains) > 0, cosines * geometry.gains, -np.inf)
            margins[rows] = scores.max(axis=1) - scores[np.arange(len(rows)), labels[rows]]
            for row, row_scores in zip(rows.tolist(), scores, strict=True):
                if margins[row] > 0:
                    best = np.argsort(-row_scores, kind="stable")[: advice.GUESSES]
                    guesses[row] = [names[label] for label in best if row_scores[label] > -np.inf]
    _name_overlaps(records, {row: names[0] for row, names in guesses.items()})
    for row in sorted(guesses, key=lambda row: (-margins[row], row)):
        yield advice.of(records[row], records[row].label, guesses[row], margins[row])


def _audit_several(
    pipeline: ModelPipeline, version: Version, data: Source | None, options: inputs.Options
) -> Iterator[Advised]:
    if data is None:
        _require_kept_rows(version)
        records = [
            Record(*kept, "", None, "a taught row") for kept in version.taught.texts.values()
        ]
    else:
        records = list(inputs.taught_texts(data, options, version))
    names = pipeline.encoder.read_names(version.classes, pipeline.encoder.state_of(version))
    fitted = fit_several_labels(version, names)
    return several_labels.audit(fitted, pipeline.labels, records)


def _require_kept_rows(version: Version) -> None:
    if not version.settings.keeps_rows:
        raise UserError(
            f"audit needs the taught texts. {inputs.NOT_KEPT}, or name the taught file."
        )
    if not version.taught.labelled:
        raise UserError("The model has no rows to audit yet.")


def _exact_head(
    pipeline: ModelPipeline, version: Version, features: np.ndarray, labels: np.ndarray
) -> tuple[Head, np.ndarray]:
    """Gives a head that these very features can leave, and its count of rows for each class."""
    head = None if pipeline.encoder.trains else pipeline.encoder.state_of(version).head
    if head and head.geometries_without([], exact=True) is not None:
        return head, np.bincount([label for _, label in version.taught.labelled])
    empty = Discriminant.empty(version.classes.ids_issued, len(labels), features.shape[1])
    return empty.add(features, labels), np.bincount(labels)


def _taught_records(version: Version, data: Source | None, options: inputs.Options) -> list[Record]:
    """Gives the kept rows, or those of the given ones that are taught."""
    if data is None:
        _require_kept_rows(version)
        return version.records()
    given = {row.digest(): row for row in inputs.taught_texts(data, options, version) if row.text}
    records = version.records({d: KeptText(row.text, row.entities) for d, row in given.items()})
    if not records:
        raise UserError("None of these rows was taught. `cl-jax evaluate` scores other rows.")
    if untaught := len(given.keys() - version.digests()):
        warn(f"Rows that were never taught, and are left out: {untaught:,}.")
    return [dataclasses.replace(given[record.digest()], label=record.label) for record in records]


def _name_overlaps(records: Sequence[Record], taken_for: dict[int, str]) -> None:
    sizes = collections.Counter(record.label for record in records)
    taken = collections.Counter((records[row].label, other) for row, other in taken_for.items())
    overlaps = []
    for (first, second), count in taken.items():
        crossing = count + taken[second, first]
        rows = sizes[first] + sizes[second]
        is_mutual = first < second and taken[second, first] > 0
        if is_mutual and crossing >= max(_FEWEST_CROSSING, _OVERLAP_SHARE * rows):
            overlaps.append((-crossing / rows, first, second, crossing, rows))
    for _, first, second, crossing, rows in sorted(overlaps)[:_MOST_NAMED]:
        warn(
            f"The classes {first!r} and {second!r} overlap: {crossing} of their {rows} rows are "
            "taken for the other. Merge them with `relabel`, or teach rows that tell them apart."
        )
