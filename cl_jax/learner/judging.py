"""From records to answers, for a model and for an export alike. An export holds a copy."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cl_jax._util.errors import UserError
from cl_jax._util.limits import DIGITS
from cl_jax.data.readers.records import Record, require_kind
from cl_jax.data.templates import Template, TokenRow
from cl_jax.learner.joins import Joins
from cl_jax.learner.results import Answer, Scored

EMPTY = "the text is empty"
UNREADABLE = "the encoder can read none of the text"
MISFIT = "no relation joins entities of these types"


class Asked(NamedTuple):
    """What an answer is to hold. `Learner.stream` describes each."""

    top_k: int | None = None
    abstain: bool = True
    threshold: float | None = None

    def check(self) -> "Asked":
        if self.top_k is not None and self.top_k < 1:
            raise UserError(f"top_k must be at least 1, not {self.top_k}.")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise UserError(f"The threshold must be from 0 to 1, not {self.threshold}.")
        return self


class Judged(NamedTuple):
    """What the model makes of some rows. A row that was not read has zeros.

    Attributes:
      reasons: why a row is to have no answer, or None.
      hard: the origins of the rows that the tokenizer could not read well.
    """

    reasons: list[str | None]
    hard: list[str]
    features: np.ndarray
    scores: np.ndarray
    chances: np.ndarray


class Judge(abc.ABC):
    """Nothing changes it, so many threads can use it at once.

    Attributes:
      labels: the classes, in order of name.
      pairs: whether it reads entity pairs.
      most_tokens: of one row, in all its windows.
      knows_none: whether it was taught rows of no class.
    """

    labels: Sequence[str]
    threshold: float
    joins: Joins
    pairs: bool
    template: Template
    most_tokens: int
    width: int
    knows_none: bool

    @abc.abstractmethod
    def encode(self, rows: Sequence[TokenRow]) -> np.ndarray:
        """`[n, width]`."""

    @abc.abstractmethod
    def score(
        self, features: np.ndarray, gaps: np.ndarray, fits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The raw scores and the calibrated chances, both `[n, classes]`."""

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Does now whatever would make a first answer slow."""

    def judge(
        self, records: Sequence[Record], abstain: bool = True, like: Judged | None = None
    ) -> Judged:
        """`like` is these rows as a model with the same encoder judged them, to save work."""
        present = [number for number, record in enumerate(records) if record.text]
        require_kind(some := [records[number] for number in present], self.pairs)
        tokens = dict(zip(present, self.template.rows(some, self.most_tokens), strict=True))
        fits = self.joins.fits(self.labels, (record.types for record in records))
        reasons: list[str | None] = [EMPTY] * len(records)
        for number, row in tokens.items():
            misfit = None if fits[number].any() else MISFIT
            reasons[number] = UNREADABLE if row.legibility == "none" else misfit
        hard = [records[n].origin for n, row in tokens.items() if row.legibility != "good"]
        read = [number for number in present if not (abstain and reasons[number])]
        features = np.zeros((len(records), self.width), np.float32)
        scores, chances = np.zeros((2, *fits.shape), np.float32)
        if read:
            known = like is not None and like.reasons == reasons
            features[read] = (
                like.features[read] if like and known else self.encode([tokens[n] for n in read])
            )
            gaps = np.array([records[number].gap() for number in read], np.float32)
            scores[read], chances[read] = self.score(features[read], gaps, fits[read])
        return Judged(reasons, hard, features, scores, chances)

    def answers(
        self, records: Sequence[Record], asked: Asked, judged: Judged | None = None, first: int = 0
    ) -> list[Answer]:
        """If the records are `judged` already, they are its rows from `first` on."""
        judged, own = (
            judged or self.judge(records, asked.abstain),
            slice(first, first + len(records)),
        )
        scores, top_k = judged.scores[own], asked.top_k
        ranked = (
            np.argsort(-scores, 1, kind="stable")[:, :top_k] if top_k else scores.argmax(1)[:, None]
        )
        shown = np.take_along_axis(judged.chances[own], ranked, 1).astype(float).round(DIGITS)
        threshold = self.threshold if asked.threshold is None else asked.threshold
        answers = []
        for record, reason, best, chances in zip(
            records, judged.reasons[own], ranked.tolist(), shown.tolist(), strict=True
        ):
            top = [
                Scored(label=self.labels[c], score=s) for c, s in zip(best, chances, strict=True)
            ]
            if reason and (asked.abstain or reason == EMPTY):
                answer, top = Answer(label=None, score=0.0, reason=reason), []
            else:
                unsure = asked.abstain and chances[0] < threshold
                answer = Answer(label=None if unsure else top[0]["label"], score=chances[0])
            if top_k:
                answer["top"] = top
            answers.append(answer if record.id is None else Answer({"id": record.id, **answer}))
        return answers
