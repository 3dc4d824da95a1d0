"""From documents to triples: each pair of entities in a sentence is a row to answer."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from .answers import Answer, AnswerOptions, Entity, Extraction, Scored, Triple
from .chunks import chunks
from .documents import boundaries, grammar
from .errors import UserError, quote, warn
from .limits import DIGITS
from .markup import Plain
from .names import NameFinder
from .pipeline import Pipeline
from .records import sentences
from .records.documents import Document, Mention, in_order
from .records.entities import Span
from .records.record import EntityTypes, Record
from .records.references import References
from .tokens.templates import TooLong

# From sentences to the entities of each, in order of their starts.
EntityFinder = Callable[[Sequence[str]], list[list[Mention]]]
Pause = Callable[[], None]
Item = TypeVar("Item")
_DOCUMENTS_AT_ONCE = 64
_PAIRS_AT_ONCE = 1024
_BETWEEN_PAUSES = 16
_SENTENCES_AT_ONCE = 64
_MOST_TYPES_NOTICED = 20
_MOST_TYPE_PAIRS_KEPT = 10_000
_LOW = "its score is under the threshold"
_VETOED = "the verifier does not find it in the sentence"
_OF_ANOTHER = "the sentence says that of another entity"


@dataclasses.dataclass(frozen=True)
class Finding:
    """How entities are found in a document that lists none.

    Attributes:
      find: the user's tagger or names, or else what serves a model that has no taught finder.
      taught: whether a taught finder works `alone`, `beside` that, or `never`.
      types: from an entity type that is found to the taught one that it stands for.
    """

    find: EntityFinder
    taught: Literal["alone", "beside", "never"] = "alone"
    types: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def mentions(self, pipeline: Pipeline, sentences: Sequence[str]) -> list[list[Mention]]:
        if not (pipeline.documents and pipeline.documents.recognizer) or self.taught == "never":
            return self.find(sentences)
        taught = pipeline.documents.entities(sentences)
        if self.taught == "alone":
            return taught
        return list(map(_with_taught, self.find(sentences), taught))


class Analysis(NamedTuple):
    """A document's entities, given or found, under their taught types; and its triples."""

    mentions: list[Mention]
    extraction: Extraction


class _Sentence(NamedTuple):
    """Its mentions count the document's characters, and are None if still to be found."""

    number: int
    document: Document
    span: Span
    mentions: list[Mention] | None


class _Candidate(NamedTuple):
    document: int
    head: Mention
    tail: Mention
    record: Record
    evidence: str


class _Doubt(NamedTuple):
    """A pair's likeliest relation, and why it is not given, if it is not."""

    best: Scored
    reason: str


class Extractor:
    """With `explain`, a result also has the `entities` and the pairs that were `turned_down`."""

    def __init__(
        self, pipeline: Pipeline, finding: Finding, *, verify: bool = True, explain: bool = False
    ) -> None:
        if not pipeline.pairs:
            raise UserError(
                "extract needs a model of entity pairs, but this one reads plain texts."
            )
        self._pipeline = pipeline
        self._rules = pipeline.type_rules
        self._finding, self._verify, self._explain = finding, verify, explain
        self._fitting: dict[EntityTypes, bool] = {}
        self._noticed_types: set[str] = set()
        for kind in self._finding.types.values():
            if not self._rules.matching(kind):
                taught = ", ".join(self._rules.seen) or "none"
                raise UserError(f"{kind!r} is not a taught type. The model has: {taught}.")
        if not pipeline.rule.knows_out_of_scope:
            warn(
                "The model has seen no pair without a relation, so many triples will be false. "
                "Teach it annotated documents, or rows with --none."
            )

    def stream(
        self, documents: Iterable[Document], threshold: float | None = None, *, live: bool = False
    ) -> Iterator[Extraction]:
        """Yields one result a document, in order."""
        for chunk in chunks(documents, _DOCUMENTS_AT_ONCE, live=live):
            yield from self.extract(chunk, threshold)

    def extract(
        self, documents: Sequence[Document], threshold: float | None, pause: Pause | None = None
    ) -> list[Extraction]:
        return [analysis.extraction for analysis in self.analyse(documents, threshold, pause)]

    def analyse(
        self, documents: Sequence[Document], threshold: float | None, pause: Pause | None = None
    ) -> list[Analysis]:
        """With a `pause`, it works in small steps and calls that between them."""
        options = AnswerOptions(threshold=threshold).checked()
        results = [Analysis([], _without_triples(document)) for document in documents]
        # Offsets of listed entities count the text as it is.
        prepared = [Plain(d.text, as_it_is=d.mentions is not None) for d in documents]
        references = [References(plain.text) for plain in prepared]
        for document in (
            d for d, plain in zip(documents, prepared, strict=True) if plain.has_table
        ):
            warn(f"{document.origin}: a table is read cell by cell, so no fact joins two cells.")
        for result in results if self._explain else ():
            result.extraction["entities"], result.extraction["turned_down"] = [], []
        for some in _steps(self._sentences(documents, prepared), _SENTENCES_AT_ONCE, pause):
            pipeline = copy.copy(self._pipeline)
            pipeline.documents = pipeline.documents and pipeline.documents.remembering()
            by_sentence = []
            for sentence, mentions in zip(some, self._mentions(pipeline, some), strict=True):
                plain, result = prepared[sentence.number], results[sentence.number]
                result.mentions.extend(map(plain.in_original, mentions))
                if self._explain:
                    result.extraction["entities"] += [_entity(plain, m) for m in mentions]
                by_sentence.append(
                    self._candidates(sentence, mentions, references[sentence.number])
                )
            for step in _whole_sentences(by_sentence, _BETWEEN_PAUSES if pause else _PAIRS_AT_ONCE):
                records = [candidate.record for candidate in step]
                answers = _answers(pipeline, records, options, self._verify)
                for candidate, (answer, doubt) in zip(step, answers, strict=False):
                    plain, found = (
                        prepared[candidate.document],
                        results[candidate.document].extraction,
                    )
                    found["triples"] += (_triple(plain, candidate, x) for x in _relations(answer))
                    if self._explain and not answer["label"]:
                        triple = _triple(plain, candidate, doubt.best)
                        found["turned_down"].append({**triple, "reason": doubt.reason})
                if pause:
                    pause()
        return results

    def _sentences(
        self, documents: Sequence[Document], prepared: Sequence[Plain]
    ) -> Iterator[_Sentence]:
        find = self._finding.find
        for number, (document, cleaned) in enumerate(zip(documents, prepared, strict=True)):
            if document.mentions is not None:
                listed = sentences.with_mentions(document)
                yield from (_Sentence(number, document, *sentence) for sentence in listed)
                continue
            plain = dataclasses.replace(document, text=cleaned.text)
            names = find([cleaned.text])[0] if isinstance(find, NameFinder) else ()
            yield from (_Sentence(number, plain, s, None) for s in boundaries.split(plain, names))

    def _mentions(self, pipeline: Pipeline, some: Sequence[_Sentence]) -> Iterator[list[Mention]]:
        """Yields each sentence's listed entities, or else those that are found."""
        texts = [s.document.text[slice(*s.span)] for s in some if s.mentions is None]
        found = iter(self._finding.mentions(pipeline, texts) if texts else ())
        for _, _, (start, _), mentions in some:
            if mentions is None:
                mentions = [
                    m._replace(start=start + m.start, end=start + m.end) for m in next(found)
                ]
            yield list(map(self._with_taught_type, mentions))

    def _candidates(
        self, sentence: _Sentence, mentions: Sequence[Mention], references: References
    ) -> list[_Candidate]:
        number, document, span, _ = sentence
        if not (reference := references.next(span, mentions)):
            pairs = sentences.pairs(document.origin, mentions, self._fit)
            records = ((pair, sentences.record(document, span, pair)) for pair in pairs)
            return [_Candidate(number, *pair, record, record.text) for pair, record in records]

        def candidate(pair: sentences.Pair) -> _Candidate:
            head, tail = (reference.entity if m == reference.stand_in else m for m in pair)
            shown = [reference.sentence] * (reference.stand_in in pair) + [span]
            evidence = " ".join(document.text[slice(*part)] for part in shown)
            record = sentences.with_name(document, span, pair, reference)
            return _Candidate(number, head, tail, record, evidence)

        mentions = in_order([*mentions, reference.stand_in])
        return list(map(candidate, sentences.pairs(document.origin, mentions, self._fit)))

    def _fit(self, head: Mention, tail: Mention) -> bool:
        types = head.type, tail.type
        if types in self._fitting:
            return self._fitting[types]
        fits = bool(self._rules.fits(self._pipeline.labels, [types]).any())
        if len(self._fitting) < _MOST_TYPE_PAIRS_KEPT:
            self._fitting[types] = fits
        return fits

    def _with_taught_type(self, mention: Mention) -> Mention:
        if mention.type is None:
            return mention
        kind = self._finding.types.get(mention.type, mention.type)
        matching = self._rules.matching(kind)
        if self._rules.joins and not matching:
            self._notice(kind)
        return mention._replace(type=matching[0] if len(matching) == 1 else kind)

    def _notice(self, kind: str) -> None:
        if kind not in self._noticed_types and len(self._noticed_types) < _MOST_TYPES_NOTICED:
            self._noticed_types.add(kind)
            warn(
                f"The entity type {quote(kind)} is none of the taught ones "
                f"({', '.join(self._rules.seen)}), so its pairs are left out. If it stands for "
                f"one, give --type {quote(kind)[1:-1]}=TAUGHT."
            )


def no_tagger(sentences: Sequence[str]) -> list[list[Mention]]:
    raise UserError(
        "The export has no tagger, and was taught no entities. List each document's `entities`, or "
        "give names."
    )


def _whole_sentences(
    by_sentence: Iterable[list[_Candidate]], size: int
) -> Iterator[list[_Candidate]]:
    """Gathers about so many pairs. The verifier compares each with its mirror image."""
    step: list[_Candidate] = []
    for candidates in by_sentence:
        step += candidates
        if len(step) >= size:
            yield step
            step = []
    if step:
        yield step


def _with_taught(named: Sequence[Mention], taught: Sequence[Mention]) -> list[Mention]:
    """A name wins over a taught entity that it overlaps, and takes its type if it has none."""
    types = {mention.span: mention.type for mention in taught}
    typed = [name._replace(type=name.type or types.get(name.span)) for name in named]
    apart = [m for m in taught if all(m.end <= n.start or n.end <= m.start for n in named)]
    return list(in_order(typed + apart))


def _answers(
    pipeline: Pipeline, records: Sequence[Record], options: AnswerOptions, verify: bool
) -> Iterator[tuple[Answer, _Doubt]]:
    """A pair whose entities are too long for the encoder is left out."""
    if not pipeline.labels:
        return
    # A statement is scored as its first pair, in a sentence without its other pairs' entities.
    claims, first = list(records), np.full(len(records), -1)
    for rows, claim in grammar.statements(records):
        claims[rows[0]], first[rows] = claim, rows[0]
    try:
        assessed = pipeline.assess(claims)
    except TooLong:
        claims = pipeline.with_faults_marked(claims)
        for origin in {claim.origin for claim in claims if claim.fault}:
            warn(f"{origin}: a pair of entities is too long to read, and is left out.")
        assessed = pipeline.assess(claims)
    chances = listed = assessed.probabilities[first] * (first >= 0)[:, None]
    if pipeline.documents and verify:
        fits = pipeline.type_rules.fits(pipeline.labels, (pair.types for pair in claims))
        fits &= [[first[row] == row and not reason] for row, reason in enumerate(assessed.reasons)]
        chances = pipeline.documents.verified(claims, listed, fits)[first] * (first >= 0)[:, None]
    thresholds = pipeline.rule.thresholds_of_triples(len(pipeline.labels))
    if options.threshold is not None:
        thresholds[:] = options.threshold
    passing = np.where(chances.round(DIGITS) >= thresholds, chances, 0)
    revised = dataclasses.replace(assessed, scores=passing, probabilities=passing)
    lowest = options._replace(threshold=float(thresholds.min()))
    for row, answer in enumerate(pipeline.answers(claims, lowest, revised)):
        column = (listed if first[row] >= 0 else assessed.probabilities)[row].argmax()
        reason = _VETOED if listed[row, column] >= thresholds[column] else _LOW
        if first[row] < 0:
            answer, reason = Answer(label=None, score=0.0), _OF_ANOTHER
        best = Scored(
            label=pipeline.labels[column], score=round(float(chances[row, column]), DIGITS)
        )
        yield answer, _Doubt(best, answer.get("reason", reason))


def _relations(answer: Answer) -> list[Scored]:
    best = [Scored(label=answer["label"], score=answer["score"])] if answer["label"] else []
    return answer.get("labels", best)


def _triple(document: Plain, candidate: _Candidate, relation: Scored) -> Triple:
    return Triple(
        head=_entity(document, candidate.head),
        relation=relation["label"],
        tail=_entity(document, candidate.tail),
        score=relation["score"],
        sentence=candidate.evidence,
    )


def _steps(items: Iterable[Item], size: int, pause: Pause | None) -> Iterator[list[Item]]:
    items = iter(items)
    while step := list(itertools.islice(items, _BETWEEN_PAUSES if pause else size)):
        yield step
        if pause:
            pause()


def _entity(document: Plain, mention: Mention) -> Entity:
    start, end = document.in_original(mention).span
    entity = Entity(
        text=document.text[mention.start : mention.end], start=start, end=end, type=mention.type
    )
    if mention.id is not None:
        entity["id"] = mention.id
    return entity


def _without_triples(document: Document) -> Extraction:
    result = (
        Extraction(triples=[]) if document.id is None else Extraction(id=document.id, triples=[])
    )
    if document.columns:
        result["columns"] = dict(document.columns)
    return result
