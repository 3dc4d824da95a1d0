"""From a user's source to records, and from those to each version's answers."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cl_jax._util.errors import UserError, warn
from cl_jax.data import readers, writing
from cl_jax.data.readers import Reading, ReadOptions, Record, Source
from cl_jax.learner.advice import Neighbours
from cl_jax.learner.chunks import chunks
from cl_jax.learner.predictor import Predictor
from cl_jax.learner.results import Advice, Answer

Output = str | os.PathLike[str] | None


def read(
    data: Source, options: Mapping[str, Any], labelled: bool = True, reading: Reading | None = None
) -> Iterator[Record]:
    record = None
    for record in readers.read(data, ReadOptions.of(options), labelled, reading):
        yield record
    if record is None:
        message = f"There are no rows in {readers.describe(data)}."
        if labelled:
            raise UserError(message)
        if isinstance(data, str | os.PathLike):
            warn(message)


def answers(
    predictors: Sequence[Predictor],
    records: Iterator[Record],
    data: Source,
    abstain: bool,
    threshold: float | None,
    top_k: int | None = None,
    neighbours: Neighbours | None = None,
) -> Iterator[tuple[Record, tuple[Answer, ...]]]:
    """Each record, with each version's answer."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise UserError(f"The threshold must be from 0 to 1, not {threshold}.")
    first, classes = predictors[0], max(len(predictor.labels) for predictor in predictors)
    for chunk in chunks(records, classes, live=isinstance(data, str) and data == "-"):
        texts, lowest = [record for record in chunk if record.text], threshold if abstain else 0.0
        features = first.features(texts)
        found = [
            p.answers(texts, lowest, top_k, features if p.reads_like(first) else None)
            for p in predictors
        ]
        for answer, feature in zip(found[0], features, strict=True):
            if neighbours:
                answer["nearest"] = neighbours.nearest(feature)
        together = zip(*found, strict=True)
        for record in chunk:
            yield (
                record,
                next(together) if record.text else (_no_answer(record, top_k, neighbours),),
            )


def _no_answer(record: Record, top_k: int | None, neighbours: Neighbours | None) -> Answer:
    answer = Answer(label=None, score=0.0, reason="the text is empty")
    if top_k:
        answer["top"] = []
    if neighbours:
        answer["nearest"] = []
    return answer if record.id is None else Answer({"id": record.id, **answer})


def features(predictor: Predictor, records: Sequence[Record]) -> np.ndarray:
    """Of any number of records, a chunk at a time."""
    return np.concatenate([predictor.features(some) for some in chunks(records, 1, live=False)])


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
