"""An export against its model, on the user's rows, or kept ones, or else on made-up ones."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.runtime.answers import Answer, AnswerOptions
from cl_jax.runtime.chunks import chunks, rows_at_once
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.pipeline import Pipeline
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.vectors import unit

_ROWS = 100
_KEPT_ROWS = 500
_FRAMES = (
    "{}",
    "I have a question about {}.",
    "Could you help me with {} please? It is urgent.",
    "Nobody has told us anything of {}, and Zoë asked twice 😀",
)
_LOWEST_COSINE = 0.9999
_LOWEST_COSINE_IN_INT8 = 0.95
_LARGEST_DIFFERENCE = 0.01


class Check(TypedDict):
    rows: int
    checked_on: str
    agreement: float
    score_difference: float
    cosine: float


def compare(
    model: ModelPipeline, export: Pipeline, given: Sequence[Record], *, int8: bool
) -> Check:
    kept = (record for row, record in model.version.table.records() if not row.is_sentence)
    records, checked_on = given, "given rows"
    if not records:
        records, checked_on = list(itertools.islice(kept, _KEPT_ROWS)), "taught rows"
    if not records:
        records, checked_on = _made_up(model.labels, model.pairs), "made-up rows"
        if int8:
            warn(
                "--int8 changes some answers, and made-up rows seldom show it. To measure that, "
                "give rows of your own with --check FILE."
            )
    cosine, difference, agreeing = 1.0, 0.0, 0
    for chunk in chunks(records, rows_at_once(len(model.labels))):
        expected, found = (pipeline.assess(chunk, abstain=False) for pipeline in (model, export))
        is_alike = [a == b and bool(a) for a, b in zip(expected.texts, found.texts, strict=True)]
        cosines = (unit(expected.features) * unit(found.features)).sum(axis=1)
        cosine = float(cosines[is_alike].min(initial=cosine))
        difference = float(
            np.abs(expected.probabilities - found.probabilities).max(initial=difference)
        )
        ours = model.answers(chunk, AnswerOptions(), expected)
        theirs = export.answers(chunk, AnswerOptions(), found)
        agreeing += sum(_labels(a) == _labels(b) for a, b in zip(ours, theirs, strict=True))
    if int8:
        is_faithful = cosine >= _LOWEST_COSINE_IN_INT8
    else:
        is_faithful = cosine >= _LOWEST_COSINE and difference <= _LARGEST_DIFFERENCE
    if not is_faithful:
        hint = " This encoder does not suit --int8." if int8 else ""
        raise UserError(
            f"The export differs from the model, and was not kept: its features have a cosine of "
            f"{cosine:.4f} to the model's, and its scores differ by {difference:.4f}.{hint}"
        )
    return {
        "rows": len(records),
        "checked_on": checked_on,
        "agreement": round(100 * agreeing / len(records), 2),
        "score_difference": round(difference, 4),
        "cosine": round(cosine, 4),
    }


def _labels(answer: Answer) -> set[str | None]:
    return {scored["label"] for scored in answer.get("labels", ())} or {answer["label"]}


def _made_up(labels: Sequence[str], pairs: bool) -> list[Record]:
    """The last is longer than a window."""
    names = [" ".join(re.split(r"[\W_]+", label)).strip()[:60] or "it" for label in labels]
    framed = [frame.format(name) for frame in _FRAMES for name in names]
    long_text = " ".join((framed * 600)[:600])[:4000]
    texts = [*framed[:: math.ceil(len(framed) / (_ROWS - 1))], long_text]
    if not pairs:
        return [Record(text, None, "", None, "a made-up row") for text in texts]
    records = []
    for number, text in enumerate(texts):
        sentence = f"Ann {text} Oslo"
        ann = 0, 3
        oslo = len(sentence) - 4, len(sentence)
        entities = (oslo, ann) if number % 2 else (ann, oslo)
        records.append(Record(sentence, entities, "", None, "a made-up row"))
    return records
