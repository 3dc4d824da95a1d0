"""An export against its model, on rows that are made up, since the taught ones may be gone."""

import math
import re
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from cl_jax.runtime.errors import UserError
from cl_jax.runtime.pipeline import Pipeline
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.vectors import unit

_ROWS = 100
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
    agreement: float
    score_difference: float
    cosine: float


def compare(model: Pipeline, export: Pipeline, *, int8: bool) -> Check:
    records = _made_up(model.labels, model.pairs)
    expected = model.assess_whole(records, abstain=False)
    found = export.assess_whole(records, abstain=False)
    cosine = float((unit(expected.features) * unit(found.features)).sum(axis=1).min())
    difference = float(np.abs(expected.probabilities - found.probabilities).max())
    # Given the same features, the heads must agree closely even in int8.
    head_alone = export.assess_whole(records, abstain=False, reuse=expected)
    is_faithful = (
        np.abs(head_alone.probabilities - expected.probabilities).max() <= _LARGEST_DIFFERENCE
    )
    if int8:
        is_faithful &= cosine >= _LOWEST_COSINE_IN_INT8
    else:
        is_faithful &= cosine >= _LOWEST_COSINE and difference <= _LARGEST_DIFFERENCE
    if not is_faithful:
        hint = " This encoder does not suit --int8." if int8 else ""
        raise UserError(
            f"The export differs from the model, and was not kept: its features have a cosine of "
            f"{cosine:.4f} to the model's, and its scores differ by {difference:.4f}.{hint}"
        )
    agreeing = expected.scores.argmax(axis=1) == found.scores.argmax(axis=1)
    return {
        "rows": len(records),
        "agreement": round(100 * float(agreeing.mean()), 2),
        "score_difference": round(difference, 4),
        "cosine": round(min(cosine, 1.0), 4),
    }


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
