"""Which passage of an e-mail decides, for a model that was taught short texts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .mail import Letter

_MOST_OWN = 16
_MOST_QUOTED = 8
# An earlier message decides only if its strength, times this, beats all of the sender's own.
_QUOTED_WEIGHT = 0.45


class Candidate(NamedTuple):
    text: str
    quoted: bool = False


def candidates(letter: Letter) -> list[Candidate]:
    own = map(Candidate, letter.own[:_MOST_OWN])
    quoted = (Candidate(text, quoted=True) for text in letter.quoted[:_MOST_QUOTED])
    return [*own, *quoted] or [Candidate(letter.message)]


def deciding(found: Sequence[Candidate], strengths: np.ndarray) -> np.ndarray:
    """Gives the place of the best passage, and then those of the others by the same writer."""
    is_quoted = np.array([candidate.quoted for candidate in found])
    order = np.argsort(-strengths * np.where(is_quoted, _QUOTED_WEIGHT, 1), kind="stable")
    return order[is_quoted[order] == is_quoted[order[0]]]
