"""From records to answers: tokens, then a feature, then scores, then the decision."""

import abc
import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from . import explanation, mail, passages
from .answers import Answer, AnswerOptions, Evidence, Neighbour, Passage
from .documents.passes import Passes
from .documents.verifier import Verifier
from .documents.words import WordReader
from .entity_types import TypeRules
from .errors import UserError
from .limits import DIGITS
from .records.documents import Mention
from .records.parsing import wrong_kind
from .records.record import Record
from .rules.rule import Inputs, Rule
from .tokens.templates import Template, TokenRow, TooLong

EMPTY = "the text is empty"
UNREADABLE = "the encoder can read none of the text"
MISFIT = "no relation joins entities of these types"
_BYTES_REMEMBERED = 2**27


@dataclasses.dataclass(frozen=True)
class Assessment:
    """What the model makes of some rows. A row that was not encoded has zeros.

    Attributes:
      texts: what was read of each row: of an e-mail, the part that decided.
      reasons: why a row is to have no label, or None.
      hard_to_read: `[n]`, whether the tokenizer could not read a row well.
      features: `[n, width]`.
      scores, probabilities: `[n, classes]`.
    """

    texts: list[str]
    reasons: list[str | None]
    hard_to_read: np.ndarray
    features: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray

    def __getitem__(self, rows: list[int] | slice) -> "Assessment":
        if isinstance(rows, slice):
            rows = list(range(len(self.reasons))[rows])
        arrays = self.hard_to_read, self.features, self.scores, self.probabilities
        texts, reasons = [self.texts[row] for row in rows], [self.reasons[row] for row in rows]
        return Assessment(texts, reasons, *(array[rows] for array in arrays))


class Pipeline(abc.ABC):
    """One version of a model. A subclass supplies the encoder, in JAX or in ONNX.

    Nothing changes it, so many threads can use it at once.

    Attributes:
      labels: the classes, in order of name.
      pairs: whether it reads entity pairs.
      most_tokens: of one row, in all its windows.
      width: of a feature.
      text_columns: those that were joined into each taught text, if there were several.
      email: whether every text is an e-mail, whatever it looks like.
      passes: what reads the sentences of a model of documents, which needs no `encode`.
    """

    labels: Sequence[str]
    rule: Rule
    type_rules: TypeRules
    pairs: bool
    template: Template
    most_tokens: int
    width: int
    text_columns: Sequence[str]
    email: bool
    passes: Passes | None = None

    @property
    def threshold(self) -> float:
        return self.rule.threshold

    @abc.abstractmethod
    def encode(self, rows: Sequence[TokenRow]) -> np.ndarray:
        """Gives `[n, width]` features, from a pass over each row."""

    def method_scores(self, features: np.ndarray) -> np.ndarray | None:
        """Gives `[n, classes]`, if the model's method scores in a way of its own."""
        return None

    def score(
        self, records: Sequence[Record], features: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Runs `Rule.probabilities`."""
        texts = [record.text for record in records]
        gaps = np.array([record.gap() for record in records], np.float32)
        fits = self.type_rules.fits(self.labels, (record.types for record in records))
        inputs = Inputs(texts, features, gaps, fits, self.method_scores(features))
        return self.rule.probabilities(inputs)

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Does now whatever would make a first answer slow."""

    def reads_like(self, other: "Pipeline") -> bool:
        """Says whether the two give every row the same feature."""
        return other is self

    def remembering(self) -> Self:
        """Gives a copy, for one thread, that reads a sentence once for its entities and pairs."""
        pipeline = copy.copy(self)
        pipeline.passes = self.passes and self.passes.remembering(_BYTES_REMEMBERED)
        return pipeline

    def find_entities(self, sentences: Sequence[str]) -> list[list[Mention]]:
        """Runs the rule's `recognizer`."""
        assert self.rule.recognizer and self.passes
        reader = WordReader(self.passes, self.template.tokenizer, self.most_tokens)
        return self.rule.recognizer.find(reader, sentences)

    def verifier(self) -> Verifier | None:
        """Gives the second reader of a model of documents, which loads when it is first needed."""
        return None

    def verified(self, pairs: Sequence[Record], assessed: Assessment) -> Assessment:
        """Takes all the pairs of some sentences."""
        if not (self.labels and (verifier := self.verifier())):
            return assessed
        fits = self.type_rules.fits(self.labels, (pair.types for pair in pairs))
        fits &= np.array([[reason is None] for reason in assessed.reasons])
        chances = self.rule.verified(verifier, pairs, assessed.probabilities, fits)
        return dataclasses.replace(assessed, scores=chances, probabilities=chances)

    def features_of(self, rows: Sequence[TokenRow]) -> np.ndarray:
        """Gives `[n, width]` for one row or more."""
        return self.passes.of_rows(rows) if self.passes else self.encode(rows)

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
        read = functools.partial(mail.read, is_mail=self.email, always_cut=self.rule.by_passage)
        letters = [
            mail.Letter(record.text) if record.entities else read(record.text) for record in records
        ]
        if self.rule.by_passage and any(letter.own or letter.quoted for letter in letters):
            return self._assess_passages(records, letters, abstain)
        messages = list(map(_with_text, records, (letter.message for letter in letters)))
        return self.assess_whole(messages, abstain, reuse)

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

        texts = [record.text for record in records]
        features = np.zeros((len(records), self.width), np.float32)
        scores, probabilities = np.zeros((2, *fits.shape))
        wanted = [place for place in tokens if not (abstain and reasons[place])]
        if wanted and self.labels:
            if reuse is not None and (reuse.texts, reuse.reasons) == (texts, reasons):
                features[wanted] = reuse.features[wanted]
            else:
                features[wanted] = self.features_of([tokens[place] for place in wanted])
            scored = self.score([records[place] for place in wanted], features[wanted])
            scores[wanted], probabilities[wanted] = scored
        return Assessment(texts, reasons, hard_to_read, features, scores, probabilities)

    def answers(
        self, records: Sequence[Record], options: AnswerOptions, assessed: Assessment | None = None
    ) -> list[Answer]:
        if not self.labels:
            return [self._without_label(MISFIT, options) for _ in records]
        assessed = assessed or self.assess(records, options.abstain)
        decided = self.rule.answers(self.labels, assessed.scores, assessed.probabilities, options)
        answers = []
        for place, (record, answer) in enumerate(zip(records, decided, strict=True)):
            reason = assessed.reasons[place]
            if reason and (options.abstain or not record.text):
                answer = self._without_label(reason, options)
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

    def _assess_passages(
        self, records: Sequence[Record], letters: Sequence[mail.Letter], abstain: bool
    ) -> Assessment:
        """Scores each passage of an e-mail alone, and lets the one that says the most decide."""
        candidates = list(map(passages.candidates, letters))
        distinct = {
            (candidate.text, record.fault): _with_text(record, candidate.text)
            for record, found in zip(records, candidates, strict=True)
            for candidate in found
        }
        assessed = self.assess_whole(list(distinct.values()), abstain)
        place_of = {key: place for place, key in enumerate(distinct)}
        strengths = assessed.scores.max(axis=1)
        is_courtesy = self._courtesy_classes[assessed.scores.argmax(axis=1)]
        strengths -= [reason is not None for reason in assessed.reasons]
        groups = []
        for record, found in zip(records, candidates, strict=True):
            places = np.array([place_of[candidate.text, record.fault] for candidate in found])
            groups.append(places[passages.deciding(found, strengths[places], is_courtesy[places])])
        result = assessed[[int(group[0]) for group in groups]]
        for row, group in enumerate(groups):
            result.scores[row] = self.rule.of_passages(assessed.scores[group])
            result.probabilities[row] = self.rule.of_passages(assessed.probabilities[group])
        return result

    @functools.cached_property
    def _courtesy_classes(self) -> np.ndarray:
        phrases = [Record(text, None, "", None, "") for text in passages.COURTESIES]
        return passages.courtesy_classes(self.assess_whole(phrases, abstain=False).probabilities)

    def _evidence(self, record: Record, assessed: Assessment) -> Evidence:
        best = int(assessed.scores[0].argmax())
        label = self.labels[best]
        (text,) = assessed.texts

        def fall_without(variants: Sequence[Record]) -> np.ndarray:
            return assessed.scores[0, best] - self.assess_whole(variants, False).scores[:, best]

        if self.rule.by_passage and text != record.text:
            deciding = [Passage(text=text, weight=round(float(assessed.scores[0, best]), DIGITS))]
        else:
            deciding = explanation.deciding_passages(_with_text(record, text), fall_without)
        rows = self.nearest(assessed.features[0], label)
        return Evidence(label=label, rows=rows, passages=deciding)

    def _without_label(self, reason: str, options: AnswerOptions) -> Answer:
        answer = self.rule.no_answer(reason)
        if options.top_k:
            answer["top"] = []
        if options.explain:
            answer["nearest"] = []
        return answer


class _WrongKind(UserError):
    """A plain text was given to a model of entity pairs, or the other way round."""


def _with_text(record: Record, text: str) -> Record:
    return record if text is record.text else dataclasses.replace(record, text=text)
