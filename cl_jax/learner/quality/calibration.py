"""`calibrate`: the lowest threshold that keeps a precision on some judged rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from cl_jax.learner.fitting import precision as testing
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.quality import levels
from cl_jax.learner.quality.judged import JudgedRow
from cl_jax.learner.storage.table import context_of
from cl_jax.learner.storage.version import Version
from cl_jax.runtime import passages
from cl_jax.runtime.errors import UserError, plural, warn
from cl_jax.runtime.records import sentences
from cl_jax.runtime.records.documents import Document
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.rules.rule import PrecisionTarget

_LOWER_PRECISIONS = 99, 98, 95, 92, 90, 85, 80, 75, 70, 60, 50


def new_rows(records: Iterable[Record], version: Version) -> list[Record]:
    """A taught row would flatter the model, and a copy of a row is no further evidence."""
    table, is_text = version.table, not version.settings.pairs
    groups = {record: passages.group(record, table.boilerplate) for record in records}
    contexts = {row.context for row in table.values()} if is_text else set()
    new = {
        r: x for r, x in groups.items() if r.digest() not in table and context_of(x) not in contexts
    }
    if seen := [record for record in groups if record not in new]:
        warn(
            f"{plural(len(seen), 'row')} that the model was taught cannot test it, and "
            f"{'is' if len(seen) == 1 else 'are'} left out; see {seen[0].origin}."
        )
    distinct = {(group, record.label, record.labels): record for record, group in new.items()}
    if len(distinct) < len(new):
        warn(f"Copies of another row, which count once: {len(new) - len(distinct):,}.")
    return list(distinct.values())


def new_documents(documents: Iterable[Document], version: Version) -> list[Document]:
    """Does the same for documents."""

    def is_taught(document: Document) -> bool:
        pairs = list(sentences.records(document))
        texts = (document.text[start:end] for start, end in sentences.split(document))
        rows = [*pairs, *(Record(text, None, "", None, "") for text in texts)]
        return any(row.digest() in version.table for row in rows)

    documents = list(documents)
    new = [document for document in documents if not is_taught(document)]
    if len(new) < len(documents):
        warn(f"Documents that were taught, and are left out: {len(documents) - len(new):,}.")
    return list({passages.spelling(d.text): d for d in new}.values())


def target(
    rows: Sequence[JudgedRow],
    precision: float,
    confidence: float,
    source: str,
    of_paths: ModelPipeline | None = None,
) -> tuple[PrecisionTarget, float]:
    """Also gives the precision that the rows show at it. Every label that is given is an answer.

    Where labels are paths, it may be that only parents can keep the promise.
    """
    needed = testing.rows_needed(precision / 100, confidence / 100)
    if len(rows) < needed:
        raise UserError(
            f"{source} has {plural(len(rows), 'row')} that the model was not taught. A "
            f"precision of {precision:g}% at {confidence:g}% confidence needs at least "
            f"{needed}, even if all are answered rightly. Label about {10 * needed:,}."
        )
    units = [unit for row in rows for unit in row.units if unit.given]
    scores = np.array([unit.score for unit in units])
    is_right = np.array([unit.given == unit.gold for unit in units], bool)
    promise = precision / 100, confidence / 100
    threshold = testing.threshold(scores, is_right, *promise)
    of_labels = levels.BEYOND if threshold is None else threshold
    of_parents = levels.thresholds(rows, of_paths, of_labels, promise) if of_paths else []
    if min([of_labels, *of_parents]) == levels.BEYOND:
        raise UserError(_no_threshold(source, scores, is_right, precision, confidence))
    if threshold is None:
        warn("No label is sure enough for that precision, so the model now gives only parents.")
    answered = sum(any(u.given and u.score >= of_labels for u in row.units) for row in rows)
    coverage = round(100 * answered / len(rows), 2)
    given = is_right[scores >= of_labels]
    observed = round(100 * int(given.sum()) / max(len(given), 1), 2)
    found = PrecisionTarget(of_labels, precision, confidence, len(rows), coverage)
    return found._replace(of_parents=tuple(of_parents)), observed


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
