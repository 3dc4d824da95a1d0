"""An export against its model, on rows that are made up, since the taught ones may be gone."""

import re
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from cl_jax._util.errors import UserError
from cl_jax.core.arrays import unit
from cl_jax.data.readers import Record
from cl_jax.learner.judging import Judge

_ROWS = 100
_FRAMES = (
    "{}",
    "I have a question about {}.",
    "Could you help me with {} please? It is urgent.",
    "Nobody has told us anything of {}, and Zoë asked twice 😀",
)
# The lowest cosine of features, and the largest difference of scores, in float32 and in int8.
_LIMITS = {False: (0.9999, 0.01), True: (0.95, 1.0)}


class Check(TypedDict):
    rows: int
    agreement: float
    score_difference: float
    cosine: float


def compare(model: Judge, export: Judge, int8: bool) -> Check:
    records = _made_up(model.labels, model.pairs)
    ours, theirs = (own.judge(records, abstain=False) for own in (model, export))
    cosine = float((unit(ours.features) * unit(theirs.features)).sum(axis=1).min())
    difference = float(np.abs(ours.chances - theirs.chances).max())
    # Given the same features, the heads must agree closely even in int8.
    same = export.judge(records, abstain=False, like=ours)
    lowest, largest = _LIMITS[int8]
    heads_agree = np.abs(same.chances - ours.chances).max() <= _LIMITS[False][1]
    if not (cosine >= lowest and difference <= largest and heads_agree):
        raise UserError(
            f"The export differs from the model, and was not kept: its features have a cosine of "
            f"{cosine:.4f} to the model's, and its scores differ by {difference:.4f}."
            + " This encoder does not suit --int8."
            * int8
        )
    agreeing = ours.scores.argmax(axis=1) == theirs.scores.argmax(axis=1)
    return {
        "rows": len(records),
        "agreement": round(100 * float(agreeing.mean()), 2),
        "score_difference": round(difference, 4),
        "cosine": round(min(cosine, 1.0), 4),
    }


def _made_up(labels: Sequence[str], pairs: bool) -> list[Record]:
    """The last is longer than a window."""
    names = [" ".join(re.split(r"[\W_]+", label)).strip()[:60] or "it" for label in labels]
    texts = [frame.format(name) for frame in _FRAMES for name in names]
    texts = [*texts[:: -(-len(texts) // (_ROWS - 1))], " ".join((texts * 600)[:600])[:4000]]
    if not pairs:
        return [Record(text, None, "", None, "a made-up row") for text in texts]
    wholes = [f"Ann {text} Oslo" for text in texts]
    spans = [((0, 3), (len(own) - 4, len(own))) for own in wholes]
    return [
        Record(text, both[::-1] if number % 2 else both, "", None, "a made-up row")
        for number, (text, both) in enumerate(zip(wholes, spans, strict=True))
    ]
