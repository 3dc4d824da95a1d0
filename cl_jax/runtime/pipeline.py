"""From records to answers: tokens, then a feature, then scores, then the decision."""

import abc
import copy
import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from . import explanation, mail
from .answers import Answer, AnswerOptions, Evidence, Neighbour, Passage
from .decision import Decision, SeveralLabels
from .entity_types import TypeRules
from .errors import UserError
from .limits import DIGITS
from .one_pass.finder import TaughtFinder
from .one_pass.passes import Passes
from .one_pass.words import WordReader
from .records.documents import Mention
from .records.parsing import wrong_kind
from .records.record import Record
from .tokens.templates import Template, TokenRow, TooLong

EMPTY = "the text is empty"
UNREADABLE = "the encoder can read none of the text"
MISFIT = "no relation joins entities of these types"
# An earlier message decides only if its best score, times this, beats all of the sender's own.
_QUOTED_WEIGHT = 0.45
_BYTES_REMEMBERED = 2**27


@dataclasses.dataclass(frozen=True)
class Assessment:
    """What the model makes of some rows. A row that was not encoded has zeros.

    Attributes:
      reasons: why a row is to have no label, or None.
      hard_to_read: `[n]`, whether the tokenizer could not read a row well.
      features: `[n, width]`.
      scores, probabilities: `[n, classes]`.
    """

    reasons: list[str | None]
    hard_to_read: np.ndarray
    features: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray

    def __getitem__(self, rows: list[int] | slice) -> "Assessment":
        if isinstance(rows, slice):
            rows = list(range(len(self.reasons))[rows])
        arrays = self.hard_to_read, self.features, self.scores, self.probabilities
        return Assessment([self.reasons[row] for row in rows], *(array[rows] for array in arrays))


class Pipeline(abc.ABC):
    """One version of a model. A subclass supplies the two networks, in JAX or in ONNX.

    Nothing changes it, so many threads can use it at once.

    Attributes:
      labels: the classes, in order of name.
      pairs: whether it reads entity pairs.
      most_tokens: of one row, in all its windows.
      width: of a feature.
      knows_out_of_scope: whether it was taught rows of no class.
      text_columns: those that were joined into each taught text, if there were several.
      email: whether a text is an e-mail, of which the best passage decides.
      passes: what reads the sentences of a model of documents, which needs no `encode`.
      finder: the one that its documents taught.
    """

    labels: Sequence[str]
    decision: Decision
    type_rules: TypeRules
    pairs: bool
    template: Template
    most_tokens: int
    width: int
    knows_out_of_scope: bool
    text_columns: Sequence[str]
    email: bool
    passes: Passes | None = None
    finder: TaughtFinder | None = None

    @property
    def several_labels(self) -> bool:
        return isinstance(self.decision, SeveralLabels)

    @property
    def threshold(self) -> float:
        return self.decision.threshold

    @abc.abstractmethod
    def encode(self, rows: Sequence[TokenRow]) -> np.ndarray:
        """Gives `[n, width]` features, from a pass over each row."""

    @abc.abstractmethod
    def score(
        self, features: np.ndarray, gaps: np.ndarray, fits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Runs the head and `Decision.probabilities`, which describes the arguments."""

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Does now whatever would make a first answer slow."""

    def remembering(self) -> Self:
        """Gives a copy, for one thread, that reads a sentence once for its entities and pairs."""
        pipeline = copy.copy(self)
        pipeline.passes = self.passes and self.passes.remembering(_BYTES_REMEMBERED)
        return pipeline

    def find_entities(self, sentences: Sequence[str]) -> list[list[Mention]]:
        """Runs the taught `finder`."""
        assert self.finder and self.passes
        reader = WordReader(self.passes, self.template.tokenizer, self.most_tokens)
        return self.finder.find(reader, sentences)

    def features_of(self, rows: Sequence[TokenRow]) -> np.ndarray:
        """Gives `[n, width]` for one row or more."""
        if self.passes is None:
            return self.encode(rows)
        sentences = [tuple(row.tokens) for row in rows]
        return self.passes.pair_features(sentences, [row.entities for row in rows])

    def require_classes(self) -> None:
        if not self.labels:
            raise UserError("The model knows only entity types so far. Teach it a relation first.")

    def nearest(self, feature: np.ndarray, label: str | None = None) -> list[Neighbour]:
        """Lists the most alike of the taught rows, or of one class's, if their texts are kept."""
        return []

    def assess(
        self, records: Sequence[Record], abstain: bool = True, reuse: Assessment | None = None
    ) -> Assessment:
        """Encodes and scores the records.

        Args:
          abstain: if false, a row that has a reason to get no label is encoded all the same.
          reuse: these rows as a version with the same encoder assessed them, to save work.
        """
        if self.email:
            return self._assess_mail(records, abstain)[1]
        return self.assess_whole(records, abstain, reuse)

    def assess_whole(
        self, records: Sequence[Record], abstain: bool, reuse: Assessment | None = None
    ) -> Assessment:
        """Does the work of `assess`, and takes no text for an e-mail."""
        tokens = self._tokens(records)
        fits = self.type_rules.fits(self.labels, (record.types for record in records))
        reasons: list[str | None] = [record.fault or EMPTY for record in records]
        hard_to_read = np.zeros(len(records), bool)
        for place, row in tokens.items():
            hard_to_read[place] = row.legibility != "good"
            misfit = None if fits[place].any() else MISFIT
            reasons[place] = UNREADABLE if row.legibility == "none" else misfit

        features = np.zeros((len(records), self.width), np.float32)
        scores, probabilities = np.zeros((2, *fits.shape), np.float32)
        wanted = [place for place in tokens if not (abstain and reasons[place])]
        if wanted and self.labels:
            if reuse is not None and reuse.reasons == reasons:
                features[wanted] = reuse.features[wanted]
            else:
                features[wanted] = self.features_of([tokens[place] for place in wanted])
            gaps = np.array([records[place].gap() for place in wanted], np.float32)
            scores[wanted], probabilities[wanted] = self.score(features[wanted], gaps, fits[wanted])
        return Assessment(reasons, hard_to_read, features, scores, probabilities)

    def answers(
        self, records: Sequence[Record], options: AnswerOptions, assessed: Assessment | None = None
    ) -> list[Answer]:
        if not self.labels:
            return [_without_label(MISFIT, options) for _ in records]
        assessed = assessed or self.assess(records, options.abstain)
        decided = self.decision.answers(
            self.labels, assessed.scores, assessed.probabilities, options
        )
        answers = []
        for place, (record, answer) in enumerate(zip(records, decided, strict=True)):
            reason = assessed.reasons[place]
            if reason and (options.abstain or not record.text):
                answer = _without_label(reason, options)
                if self.several_labels:
                    answer["labels"] = []
            elif options.explain:
                answer["nearest"] = self.nearest(assessed.features[place])
                answer["evidence"] = self._evidence(record, assessed[[place]])
            answers.append(answer if record.id is None else Answer({"id": record.id, **answer}))
        return answers

    def with_faults_marked(self, records: Sequence[Record]) -> list[Record]:
        """Turns each row that `assess` would refuse into an empty one with a `fault`."""

        def checked(record: Record) -> Record:
            try:
                if record.entities or self.pairs:
                    self._tokens([record])
            except (TooLong, _WrongKind) as error:
                fault = str(error).removesuffix(".")
                return dataclasses.replace(record, text="", entities=None, fault=fault)
            return record

        return [checked(record) for record in records]

    def _tokens(self, records: Sequence[Record]) -> dict[int, TokenRow]:
        """Gives the tokens of each record that has a text, by its place."""
        present = {place: record for place, record in enumerate(records) if record.text}
        for record in present.values():
            if cause := wrong_kind(record, self.pairs):
                raise _WrongKind(f"{record.origin}: {cause}.")
        rows = self.template.rows(list(present.values()), self.most_tokens)
        return dict(zip(present, rows, strict=True))

    def _assess_mail(
        self, records: Sequence[Record], abstain: bool
    ) -> tuple[list[Record], Assessment]:
        """Gives each e-mail's best passage, and its assessment. Each label may have its own."""
        cut = [mail.passages(record.text) for record in records]
        parts = [
            dataclasses.replace(record, text=passage.text)
            for record, passages in zip(records, cut, strict=True)
            for passage in passages
        ]
        distinct = list({part.text or part.origin: part for part in parts}.values())
        place_of = {part.text or part.origin: place for place, part in enumerate(distinct)}
        of_distinct = self.assess_whole(distinct, abstain)
        assessed = of_distinct[[place_of[part.text or part.origin] for part in parts]]

        is_quoted = np.array([passage.quoted for passages in cut for passage in passages], bool)
        merits = assessed.scores.max(axis=1, initial=0) * np.where(is_quoted, _QUOTED_WEIGHT, 1)
        merits -= [reason is not None for reason in assessed.reasons]
        ends = np.cumsum([len(passages) for passages in cut], dtype=int)
        groups = [np.arange(end - len(found), end) for end, found in zip(ends, cut, strict=True)]
        best = [int(group[merits[group].argmax()]) for group in groups]
        if self.several_labels:
            for place, group in zip(best, groups, strict=True):
                alike = group[is_quoted[group] == is_quoted[place]]
                assessed.scores[place] = assessed.scores[alike].max(axis=0)
                assessed.probabilities[place] = assessed.probabilities[alike].max(axis=0)
        return [parts[place] for place in best], assessed[best]

    def _evidence(self, record: Record, assessed: Assessment) -> Evidence:
        best = int(assessed.scores[0].argmax())
        label = self.labels[best]

        def fall_without(variants: Sequence[Record]) -> np.ndarray:
            return assessed.scores[0, best] - self.assess(variants, abstain=False).scores[:, best]

        if self.email:
            ((paragraph,), _) = self._assess_mail([record], abstain=False)
            weight = round(float(assessed.scores[0, best]), DIGITS)
            passages = [Passage(text=paragraph.text, weight=weight)]
        else:
            passages = explanation.deciding_passages(record, fall_without)
        rows = self.nearest(assessed.features[0], label)
        return Evidence(label=label, rows=rows, passages=passages)


class _WrongKind(UserError):
    """A plain text was given to a model of entity pairs, or the other way round."""


def _without_label(reason: str, options: AnswerOptions) -> Answer:
    answer = Answer(label=None, score=0.0, reason=reason)
    if options.top_k:
        answer["top"] = []
    if options.explain:
        answer["nearest"] = []
    return answer
