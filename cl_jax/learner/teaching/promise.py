"""`calibrate`: a version with the same head, and a threshold that keeps a precision."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cl_jax.data import readers
from cl_jax.data.readers import Record, Source
from cl_jax.decision import precision as testing
from cl_jax.learner import inputs, prediction
from cl_jax.learner.analysis import raw
from cl_jax.learner.folder import ModelFolder
from cl_jax.learner.results import Calibrated
from cl_jax.learner.teaching import entities
from cl_jax.runtime.answers import AnswerOptions, Scored
from cl_jax.runtime.decision import Promise
from cl_jax.runtime.errors import UserError, plural, warn
from cl_jax.runtime.extraction import Extractor, Finding
from cl_jax.runtime.records import sentences
from cl_jax.runtime.records.documents import Document
from cl_jax.storage.index import Change
from cl_jax.storage.version import Version

_LOWER_PRECISIONS = 99, 98, 95, 92, 90, 85, 80, 75, 70, 60, 50
_LOWEST_OF_SEVERAL = 0.05


class _Tried(NamedTuple):
    """Each answer that could be given: its row's number, its score, and whether it is right."""

    rows: np.ndarray
    scores: np.ndarray
    is_right: np.ndarray
    row_count: int


def calibrate(
    folder: ModelFolder,
    data: Source,
    precision: float,
    confidence: float,
    finding: Finding | None,
    options: inputs.Options,
) -> Calibrated:
    """Both shares are in percent. With a `finding`, the rows are the pairs that it leads to."""
    for name, value in (("precision", precision), ("confidence", confidence)):
        if not 50 <= value < 100:
            raise UserError(f"The {name} is in percent, from 50 to under 100, not {value:g}.")
    with folder.writing():
        version = folder.version()
        source = readers.describe(data)
        if finding:
            tried = _tried_raw(folder, data, version, finding, options)
        else:
            records = _untaught(list(inputs.labelled(data, options, version)), version)
            tried = _tried(folder, records, version)
            if version.settings.pairs and any(record.annotated for record in records):
                warn("This promise is for given entities. For triples from raw text, give --raw.")
        rows, scores, is_right, row_count = tried
        needed = testing.rows_needed(precision / 100, confidence / 100)
        if row_count < needed:
            raise UserError(
                f"{source} has {plural(row_count, 'row')} that the model was not taught. A "
                f"precision of {precision:g}% at {confidence:g}% confidence needs at least "
                f"{needed}, even if all are answered rightly. Label about {10 * needed:,}."
            )
        threshold = testing.threshold(scores, is_right, precision / 100, confidence / 100)
        if threshold is None:
            raise UserError(_no_threshold(source, scores, is_right, precision, confidence))
        answered = scores >= threshold
        coverage = round(100 * len(set(rows[answered].tolist())) / row_count, 2)
        promise = Promise(threshold, precision, confidence, row_count, coverage)
        name = inputs.file_name(data)
        summary = f"calibrate {name}: precision {precision:g}% at the threshold {threshold:g}"
        result = _saved(
            folder, version, promise, Change(kind="calibrate", summary=summary, file=name)
        )
    result["precision"] = precision
    result["confidence"] = confidence
    result["calibration_rows"] = row_count
    result["coverage"] = coverage
    result["observed_precision"] = round(100 * float(is_right[answered].mean()), 2)
    return result


def set_threshold(folder: ModelFolder, threshold: float | None) -> Calibrated:
    """Stores the user's threshold. None goes back to the fitted one."""
    AnswerOptions(threshold=threshold).checked()
    promise = None if threshold is None else Promise(threshold)
    summary = "calibrate: the fitted threshold" if promise is None else f"calibrate: {threshold:g}"
    with folder.writing():
        return _saved(folder, folder.version(), promise, Change(kind="calibrate", summary=summary))


def _saved(
    folder: ModelFolder, version: Version, promise: Promise | None, change: Change
) -> Calibrated:
    changed = promise != version.decision.promise
    decision = dataclasses.replace(version.decision, promise=promise)
    if changed:
        folder.save(dataclasses.replace(version, decision=decision), change)
    entry = folder.store.find()
    return Calibrated(
        version=entry.number,
        changed=changed,
        action=entry.action,
        classes=entry.classes,
        rows=entry.rows,
        threshold=decision.threshold,
    )


def _untaught(records: Sequence[Record], version: Version) -> list[Record]:
    """A taught row would flatter the model."""
    taught = version.digests()
    seen = [record for record in records if record.digest() in taught]
    if seen:
        warn(
            f"{plural(len(seen), 'row')} that the model was taught cannot test it, and "
            f"{'is' if len(seen) == 1 else 'are'} left out; see {seen[0].origin}."
        )
    return [record for record in records if record.digest() not in taught]


def _tried_raw(
    folder: ModelFolder, data: Source, version: Version, finding: Finding, options: inputs.Options
) -> _Tried:
    documents = list(readers.read_documents(data, readers.ReadOptions.of(options)))
    taught = version.digests()

    def is_untaught(document: Document) -> bool:
        pairs = map(Record.digest, sentences.records(document))
        texts = map(entities.digest_of, entities.texts_of([document]))
        return taught.isdisjoint(pairs) and version.entities.sentences.keys().isdisjoint(texts)

    untaught = list(filter(is_untaught, documents))
    if len(untaught) < len(documents):
        warn(f"Documents that were taught, and are left out: {len(documents) - len(untaught):,}.")
    scores = []
    is_right = []
    for gold, analysis in raw.analysed(Extractor(folder.pipeline(), finding), untaught, 0.0):
        relations = raw.annotated(gold, version.classes.renamed)
        for triple in analysis.extraction["triples"]:
            scores.append(triple["score"])
            is_right.append(raw.as_relation(triple) in relations)
    return _Tried(np.arange(len(scores)), np.array(scores), np.array(is_right, bool), len(scores))


def _tried(folder: ModelFolder, records: Sequence[Record], version: Version) -> _Tried:
    """With several labels a row, each label that could be given is an answer."""
    lowest = _LOWEST_OF_SEVERAL if version.settings.several_labels else 0.0
    answered = prediction.answers([folder.pipeline()], records, AnswerOptions(threshold=lowest))
    rows = []
    scores = []
    is_right = []
    for row, (record, (answer,)) in enumerate(answered):
        if answer["label"] is None:
            continue
        gold = {version.classes.renamed.get(name, name) for name in record.labels or [record.label]}
        best = Scored(label=answer["label"], score=answer["score"])
        for guess in answer.get("labels", [best]):
            rows.append(row)
            scores.append(guess["score"])
            is_right.append(guess["label"] in gold)
    return _Tried(np.array(rows, int), np.array(scores), np.array(is_right, bool), len(records))


def _no_threshold(
    source: str, scores: np.ndarray, is_right: np.ndarray, precision: float, confidence: float
) -> str:
    message = (
        f"No threshold shows a precision of {precision:g}% at {confidence:g}% confidence on "
        f"{source}. Nothing was changed."
    )
    surest = is_right[np.argsort(-scores, kind="stable")][: max(len(scores) // 5, 1)]
    errors = int((~surest).sum())
    message += f" Of the {len(surest):,} rows that score highest, {errors} are wrong."
    if len(surest) and errors / len(surest) < 1 - precision / 100:
        needed = 5 * testing.rows_needed(precision / 100, confidence / 100, 2 * errors + 1)
        message += f" That is too few to tell: label at least {needed:,} rows."
    else:
        message += " Mend their labels if those are wrong, or teach more rows."
    for lower in (value for value in _LOWER_PRECISIONS if value < precision):
        if testing.threshold(scores, is_right, lower / 100, confidence / 100) is not None:
            return f"{message} These rows would show {lower}%."
    return message
