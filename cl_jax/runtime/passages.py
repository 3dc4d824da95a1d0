"""Which passage of an e-mail decides, for a model that was taught short texts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .mail import Letter

_MOST_OWN = 16
_MOST_QUOTED = 8
# An earlier message decides only if its strength, times this, beats all of the sender's own.
_QUOTED_WEIGHT = 0.45
# A class that is given to one of these stands for a courtesy, which a request beats.
COURTESIES = (
    *("Hello", "Good morning", "Dear Sir or Madam", "I hope you are well", "Thank you"),
    *("Thanks in advance for your help", "Best regards", "Goodbye"),
)
_COURTESY_WEIGHT = 0.2


class Candidate(NamedTuple):
    text: str
    quoted: bool = False


def candidates(letter: Letter) -> list[Candidate]:
    own = map(Candidate, letter.own[:_MOST_OWN])
    quoted = (Candidate(text, quoted=True) for text in letter.quoted[:_MOST_QUOTED])
    return [*own, *quoted] or [Candidate(letter.message)]


def courtesy_classes(chances: np.ndarray) -> np.ndarray:
    """Takes the `[phrases, classes]` chances of the `COURTESIES`, and marks classes."""
    return chances.max(axis=0) > 0.5


def deciding(
    found: Sequence[Candidate], strengths: np.ndarray, is_courtesy: np.ndarray
) -> np.ndarray:
    """Gives the place of the best passage, and then those of the others by the same writer."""
    order = np.argsort(-strengths * np.where(is_courtesy, _COURTESY_WEIGHT, 1), kind="stable")
    is_quoted = np.array([found[place].quoted for place in order])
    own, quoted = order[~is_quoted], order[is_quoted]
    if not (len(own) and len(quoted)):
        return order
    is_forwarded = _QUOTED_WEIGHT * strengths[quoted[0]] > strengths[own[0]]
    return quoted if is_forwarded else own
