"""The second reader: an entailment model, which says whether a sentence states a triple."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tokenizers

from ..network import Network
from ..records.record import Record
from ..tokens.templates import TokenRow
from ..vectors import logistic

WINDOW = 128
# A long sentence is read from so many characters before its pair to so many after it.
_CONTEXT = 160
_SLOT = re.compile(r"\{(head|tail)\}")
_QUESTION = re.compile(r"[?\uff1f\u061f]\W*$")
_ODDS_OF_QUESTION = -8.0
# These were chosen on training sentences of CoNLL04 and SciERC.
_LEAST_CHANCE_CHECKED = 0.1
_CLEARLY_MORE = 2.0


class Wording(NamedTuple):
    """How a relation is said, such as `{head} work for {tail}.`, and what an answer is worth.

    Log-odds of entailment e under the midpoint take slope (midpoint - e) from a triple's own.
    """

    text: str
    slope: float
    midpoint: float


class Verifier(NamedTuple):
    """Many threads can use it at once.

    Attributes:
      network: a row's feature is its first token's state.
      head: the classifier's two layers. Its first output is entailment.
    """

    tokenizer: tokenizers.Tokenizer
    network: Network
    head: Mapping[str, np.ndarray]

    def entailment(self, claims: Sequence[tuple[Record, str]]) -> np.ndarray:
        """Gives the log-odds that each pair's sentence says the wording, or NaN if it is long."""
        encoded = self.tokenizer.encode_batch([_premise_and_claim(*claim) for claim in claims])
        fitting = {n: pair.ids for n, pair in enumerate(encoded) if len(pair.ids) <= WINDOW}
        odds = np.full(len(claims), np.nan)
        if fitting:
            rows = [TokenRow(x, 0, len(x), ((0, 0), (0, 0)), "good") for x in fitting.values()]
            hidden = np.tanh(
                self.network.features(rows) @ self.head["hidden"] + self.head["hidden_bias"]
            )
            logits = hidden @ self.head["output"] + self.head["output_bias"]
            odds[list(fitting)] = logits[:, 0] - np.logaddexp.reduce(logits[:, 1:], axis=1)
        return odds

    def checked(
        self,
        pairs: Sequence[Record],
        chances: np.ndarray,
        fits: np.ndarray,
        wordings: Sequence[Wording | None],
    ) -> np.ndarray:
        """Lowers `[pairs, relations]` chances. A sentence's pairs must come together.

        If the sentence clearly says a triple the other way round, that pair takes its chance.
        """
        place_of = {(pair.text, pair.entities): n for n, pair in enumerate(pairs)}
        mirrors = [place_of.get((p.text, p.entities and p.entities[::-1]), -1) for p in pairs]
        mirror = np.where(np.array(mirrors) < 0, np.arange(len(pairs)), mirrors)
        is_likely = chances >= _LEAST_CHANCE_CHECKED
        is_asked = (is_likely | is_likely[mirror]) & fits & list(map(bool, wordings))
        known = [wording or Wording("", 0.0, 0.0) for wording in wordings]
        said = np.full(chances.shape, np.nan)
        said[is_asked] = self.entailment(
            [(pairs[row], known[column].text) for row, column in np.argwhere(is_asked)]
        )

        before = np.log(chances.clip(1e-9)) - np.log((1 - chances).clip(1e-9))
        lead = said - said[mirror]
        odds = np.where(lead > _CLEARLY_MORE, np.maximum(before, before[mirror]), before)
        slopes, midpoints = np.array([wording[1:] for wording in known]).T
        evidence = said - midpoints + np.where(lead < -_CLEARLY_MORE, 2 * lead, 0)
        odds += np.minimum(slopes * evidence, 0)
        # Few relations hold both ways, so a doubtful triple loses by as much as its mirror leads.
        odds -= np.where((odds < 0) & (odds[mirror] > 0), odds[mirror] - odds, 0)
        revised = np.where(np.isnan(said), chances, logistic(np.nan_to_num(odds)))
        is_question = np.array([[bool(_QUESTION.search(pair.text[-8:]))] for pair in pairs])
        return np.where(is_question, logistic(before + _ODDS_OF_QUESTION) * fits, revised)


def has_slots(text: str) -> bool:
    return set(_SLOT.findall(text)) == {"head", "tail"}


def stated(pair: Record, wording: str) -> Record:
    """Gives the pair in a sentence that says the wording, and nothing else."""
    assert pair.entities
    names = dict(zip(("head", "tail"), (pair.text[slice(*e)] for e in pair.entities), strict=True))
    text, spans = "", {}
    for number, part in enumerate(_SLOT.split(wording)):
        if number % 2:
            spans[part] = len(text), len(text) + len(names[part])
        text += names[part] if number % 2 else part
    return dataclasses.replace(pair, text=text, entities=(spans["head"], spans["tail"]))


def _premise_and_claim(pair: Record, wording: str) -> tuple[str, str]:
    assert pair.entities
    start, end = min(pair.entities)[0], max(end for _, end in pair.entities)
    premise = pair.text[max(start - _CONTEXT, 0) : end + _CONTEXT]
    return " ".join(premise.split()), " ".join(stated(pair, wording).text.split())
