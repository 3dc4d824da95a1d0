"""From records to answers: tokens, then a feature, then scores, then the decision."""

import dataclasses
import functools
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from . import explanation, layout, passages
from .answers import Answer, AnswerOptions, Evidence, Neighbour, Passage
from .courtesy import Courtesies
from .documents.reader import DocumentReader
from .entity_types import TypeRules
from .errors import UserError
from .limits import DIGITS
from .network import Network
from .passages import Mixture
from .records.parsing import wrong_kind
from .records.record import Record
from .rules.rule import Inputs, Rule
from .tokens.templates import Template, TokenRow, TooLong

EMPTY = "the text is empty"
UNREADABLE = "the encoder can read none of the text"
MISFIT = "no relation joins entities of these types"
_SHARE_OF_BEST = 0.55  # Chosen on training rows of NLU++.
# Features that one pipeline has made, for another with the same network.
Known = dict[Hashable, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Assessment:
    """What the model makes of some rows. A row that was not encoded has zeros.

    Attributes:
      texts: what was read of each row: of an e-mail, the part that decided.
      reasons: why a row is to have no label, or None.
      hard_to_read: `[n]`, whether the tokenizer could not read a row well.
      features: `[n, width]`, or no columns if no row was encoded.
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


class Pipeline:
    """One version of a model. A subclass fills it in, from a model or from an export.

    Nothing changes it, so many threads can use it at once.

    Attributes:
      labels: the classes, in order of name.
      pairs: whether it reads entity pairs.
      most_tokens: of one row, in all its windows.
      text_columns: those that the texts were taught from, if not the usual one.
      email: whether every text is an e-mail, whatever it looks like.
      boilerplate: the keys of the passages that taught rows of several classes share.
      documents: what only a model of documents has.
    """

    labels: Sequence[str]
    rule: Rule
    type_rules: TypeRules
    pairs: bool
    template: Template
    most_tokens: int
    network: Network
    text_columns: Sequence[str]
    email: bool
    boilerplate: Collection[int]
    documents: DocumentReader | None = None

    @property
    def threshold(self) -> float:
        return self.rule.threshold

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

    def warm_up(self) -> None:
        """Does now whatever would make a first answer slow."""
        self.network.warm_up()
        if self.documents and (verifier := self.documents.verifier()):
            verifier.network.warm_up()
        pair = Record("a b", ((0, 1), (2, 3)), "", None, "")
        self.assess([pair if self.pairs else Record.of_text("a")], abstain=False)

    def encode(self, rows: Sequence[TokenRow], known: Known | None = None) -> np.ndarray:
        """Gives `[n, width]` for one row or more."""
        if self.documents:
            return self.documents.passes.of_rows(rows)
        if known is None or self.rule.probes is not None:
            return self.network.features(rows, self.rule.probes)
        keys = [(self.network, repr(row)) for row in rows]
        if new := {key: row for key, row in zip(keys, rows, strict=True) if key not in known}:
            known.update(zip(new, self.network.features(list(new.values())), strict=True))
        return np.array([known[key] for key in keys])

    def require_classes(self) -> None:
        if not self.labels:
            raise UserError("The model knows only entity types so far. Teach it a relation first.")

    def nearest(self, feature: np.ndarray, label: str | None = None) -> list[Neighbour]:
        """Lists the most alike of the taught rows, or of one class's, if their texts are kept."""
        return []

    def assess(
        self, records: Sequence[Record], abstain: bool = True, known: Known | None = None
    ) -> Assessment:
        """Encodes and scores the records.

        Args:
          abstain: if false, a row that has a reason to get no label is encoded all the same.
        """
        if self.pairs or not self.rule.by_passage:
            return self.assess_whole(records, abstain, known)
        found = (passages.read(record.text, self.boilerplate, self.email) for record in records)
        readings = list(map(passages.readings, found))
        parts = [
            dataclasses.replace(record, text=part.text) if len(weighed) > 1 else record
            for record, weighed in zip(records, readings, strict=True)
            for part in weighed
        ]
        mixtures = [[(part.text, 1.0)] for weighed in readings for part in weighed]
        assessed = self._assess(parts, mixtures, abstain, known)
        return assessed if len(parts) == len(records) else self._decided(assessed, readings)

    def assess_whole(
        self, records: Sequence[Record], abstain: bool, known: Known | None = None
    ) -> Assessment:
        """Does the work of `assess`, and scores no passage alone."""
        return self._assess(
            records, None if self.pairs else self._mixtures(records), abstain, known
        )

    def features(self, records: Sequence[Record]) -> np.ndarray:
        """Gives `[n, width]` for one record or more, as they would be taught."""
        if self.pairs:
            return self.encode(self._tokens(records))
        mixtures = self._mixtures(records)
        texts = passages.texts(mixtures)
        found = self.encode(self._tokens(list(map(Record.of_text, texts))))
        return passages.mixed(mixtures, dict(zip(texts, found, strict=True)), self._substance)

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
                if record.text and (record.entities or self.pairs):
                    self._require_kind([record])
                    self._tokens([record])
            except (TooLong, _WrongKind) as error:
                fault = str(error).removesuffix(".")
                return dataclasses.replace(record, text="", entities=None, fault=fault)
            return record

        return [checked(record) for record in records]

    def _assess(
        self,
        records: Sequence[Record],
        mixtures: Sequence[Mixture] | None,
        abstain: bool,
        known: Known | None,
    ) -> Assessment:
        """Takes a mixture for each plain text, or None for entity pairs."""
        present = [place for place, record in enumerate(records) if record.text]
        self._require_kind([records[place] for place in present])
        if mixtures is None:
            main = self._tokens([records[place] for place in present])
        else:
            texts = passages.texts(mixtures[place] for place in present)
            tokens = dict(zip(texts, self._tokens(list(map(Record.of_text, texts))), strict=True))
            main = [tokens[mixtures[place][0][0]] for place in present]
        rows = dict(zip(present, main, strict=True))

        fits = self.type_rules.fits(self.labels, (record.types for record in records))
        reasons: list[str | None] = [record.fault or EMPTY for record in records]
        hard_to_read = np.zeros(len(records), bool)
        for place, row in rows.items():
            hard_to_read[place] = row.legibility != "good"
            misfit = None if fits[place].any() else MISFIT
            reasons[place] = UNREADABLE if row.legibility == "none" else misfit

        features = np.zeros((len(records), 0), np.float32)
        scores, probabilities = np.zeros((2, *fits.shape))
        wanted = [place for place in present if not (abstain and reasons[place])]
        if wanted and self.labels:
            if mixtures is None:
                found = self.encode([rows[place] for place in wanted], known)
            else:
                texts = passages.texts(chosen := [mixtures[place] for place in wanted])
                encoded = self.encode([tokens[text] for text in texts], known)
                by_text = dict(zip(texts, encoded, strict=True))
                found = passages.mixed(chosen, by_text, self._substance)
            features = np.zeros((len(records), found.shape[1]), np.float32)
            features[wanted] = found
            scores[wanted], probabilities[wanted] = self.score([records[n] for n in wanted], found)
        texts = [record.text for record in records]
        return Assessment(texts, reasons, hard_to_read, features, scores, probabilities)

    def _decided(
        self, assessed: Assessment, readings: Sequence[dict[layout.Passage, float]]
    ) -> Assessment:
        """Lets the reading that says the most decide, with those of its role that come close."""
        strengths = assessed.scores.max(axis=1, initial=0)
        strengths *= [weight for weighed in readings for weight in weighed.values()]
        if assessed.features.size:
            strengths *= self._substance(assessed.features)
        strengths -= [reason is not None for reason in assessed.reasons]
        groups, start = [], 0
        for weighed in readings:
            roles = [part.role for part in weighed]
            order = np.argsort(-strengths[start : start + len(roles)], kind="stable").tolist()
            peers = [start + place for place in order if roles[place] is roles[order[0]]]
            least = min(_SHARE_OF_BEST * strengths[peers[0]], strengths[peers[0]])
            groups.append([place for place in peers if strengths[place] >= least])
            start += len(roles)
        result = assessed[[group[0] for group in groups]]
        for row, group in enumerate(groups):
            result.scores[row] = self.rule.of_passages(assessed.scores[group])
            result.probabilities[row] = self.rule.of_passages(assessed.probabilities[group])
        return result

    def _substance(self, features: np.ndarray) -> np.ndarray:
        return self._courtesies.substance(features)

    @functools.cached_property
    def _courtesies(self) -> Courtesies:
        return Courtesies.of(self.network, self.template)

    def _mixtures(self, records: Sequence[Record]) -> list[Mixture]:
        found = (passages.read(record.text, self.boilerplate, self.email) for record in records)
        return list(map(passages.mixture, found))

    def _require_kind(self, records: Sequence[Record]) -> None:
        for record in records:
            if cause := wrong_kind(record, self.pairs):
                raise _WrongKind(f"{record.origin}: {cause}.")

    def _tokens(self, records: Sequence[Record]) -> list[TokenRow]:
        return self.template.rows(records, self.most_tokens)

    def _evidence(self, record: Record, assessed: Assessment) -> Evidence:
        best = int(assessed.scores[0].argmax())
        label = self.labels[best]
        (text,) = assessed.texts

        def fall_without(variants: Sequence[Record]) -> np.ndarray:
            return assessed.scores[0, best] - self.assess_whole(variants, False).scores[:, best]

        if text != record.text:
            deciding = [Passage(text=text, weight=round(float(assessed.scores[0, best]), DIGITS))]
        else:
            deciding = explanation.deciding_passages(record, fall_without)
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
