"""From a user's source to records, and from those to each version's answers."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cl_jax._util.errors import UserError, warn
from cl_jax.data import readers, writing
from cl_jax.data.readers import Reading, ReadOptions, Record, Source
from cl_jax.learner import notices
from cl_jax.learner.advice import Neighbours
from cl_jax.learner.chunks import chunks, rows_at_once
from cl_jax.learner.judging import Asked
from cl_jax.learner.predictor import Predictor
from cl_jax.learner.results import Advice, Answer

Output = str | os.PathLike[str] | None


def read(
    data: Source,
    options: Mapping[str, Any],
    labelled: bool = True,
    reading: Reading | None = None,
    pairs: bool = False,
) -> Iterator[Record]:
    record = None
    for record in readers.read(data, ReadOptions.of(options), labelled, reading, pairs):
        yield record
    if record is None:
        message = f"There are no rows in {readers.describe(data)}."
        if labelled:
            raise UserError(message)
        if isinstance(data, str | os.PathLike):
            warn(message)


def taught_texts(data: Source, options: Mapping[str, Any], pairs: bool) -> Iterator[Record]:
    """Rows whose labels do not matter. A file without a header needs them to show its columns."""
    if isinstance(data, str | os.PathLike) and data != "-":
        with contextlib.suppress(UserError), warnings.catch_warnings(action="ignore"):
            return iter(list(read(data, options)))
    return read(data, options, labelled=False, pairs=pairs)


def answers(
    predictors: Sequence[Predictor],
    records: Iterator[Record],
    data: Source,
    asked: Asked,
    neighbours: Neighbours | None = None,
) -> Iterator[tuple[Record, tuple[Answer, ...]]]:
    """Each record, with each version's answer."""
    first, classes = predictors[0], max(len(predictor.labels) for predictor in predictors)
    warned = False
    for chunk in chunks(records, rows_at_once(classes), live=isinstance(data, str) and data == "-"):
        judged = [first.judge(chunk, asked.abstain)]
        for other in predictors[1:]:
            like = judged[0] if other.reader is first.reader else None
            judged.append(other.judge(chunk, asked.abstain, like))
        warned = warned or notices.hard_to_read(judged[-1].hard, len(chunk))
        found = [p.answers(chunk, asked, own) for p, own in zip(predictors, judged, strict=True)]
        for answer, feature in zip(found[0], judged[0].features, strict=True) if neighbours else ():
            answer["nearest"] = neighbours.nearest(feature) if neighbours and feature.any() else []
        yield from zip(chunk, zip(*found, strict=True), strict=True)


def features(predictor: Predictor, records: Sequence[Record]) -> np.ndarray:
    """Of any number of records, a chunk at a time."""
    return np.concatenate(
        [predictor.features(some) for some in chunks(records, rows_at_once(1), live=False)]
    )


def written(
    rows: Iterable[tuple[Record, tuple[Answer, ...]]],
    output: Output,
    data: Source,
    extra: Sequence[str],
) -> Iterator[Answer]:
    """Passes the answers on. After the last, `output` has the user's table with them beside it."""
    if output is None:
        yield from (answer for _, (answer,) in rows)
        return
    with writing.table(output, ["prediction", "score", *extra], data) as add:
        for record, (answer,) in rows:
            add(record.cells(), [answer.get(key) for key in ("label", "score", *extra)])
            yield answer


def advised(rows: Iterable[Advice], output: Output, data: Source | None) -> list[Advice]:
    """The same for advice, which `rows` need not work out until `output` has been checked."""
    if output is None:
        return list(rows)
    with writing.table(output, keys := ("text", "label", "suggested", "score"), data) as add:
        for row in (found := list(rows)):
            add([("id", row["id"])] if "id" in row else [], [row.get(key) for key in keys])
    return found
