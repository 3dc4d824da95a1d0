"""From documents to triples: each pair of entities in a sentence is a row to answer."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

from .answers import Answer, AnswerOptions, Entity, Extraction, Triple
from .chunks import chunks
from .errors import UserError, quote, warn
from .pipeline import Pipeline
from .records import sentences
from .records.documents import Document, Mention, in_order
from .records.entities import Span
from .records.record import EntityTypes, Record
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
        if pipeline.rule.recognizer is None or self.taught == "never":
            return self.find(sentences)
        taught = pipeline.find_entities(sentences)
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


class Extractor:
    def __init__(self, pipeline: Pipeline, finding: Finding) -> None:
        if not pipeline.pairs:
            raise UserError(
                "extract needs a model of entity pairs, but this one reads plain texts."
            )
        self._pipeline = pipeline
        self._rules = pipeline.type_rules
        self._finding = finding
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
        for some in _steps(_sentences(documents), _SENTENCES_AT_ONCE, pause):
            pipeline = self._pipeline.remembering()
            candidates = []
            for sentence, mentions in zip(some, self._mentions(pipeline, some), strict=True):
                results[sentence.number].mentions.extend(mentions)
                candidates += self._candidates(sentence, mentions)
            for step in _steps(candidates, _PAIRS_AT_ONCE, pause):
                answers = _answers(pipeline, [candidate.record for candidate in step], options)
                for candidate, answer in zip(step, answers, strict=True):
                    text = documents[candidate.document].text
                    triples = results[candidate.document].extraction["triples"]
                    if answer["label"] is not None:
                        triples.append(_triple(text, candidate, answer["label"], answer["score"]))
        return results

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

    def _candidates(self, sentence: _Sentence, mentions: Sequence[Mention]) -> list[_Candidate]:
        number, document, span, _ = sentence
        return [
            _Candidate(number, *pair, sentences.record(document, span, pair))
            for pair in sentences.pairs(document.origin, mentions, self._fit)
        ]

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


def _sentences(documents: Sequence[Document]) -> Iterator[_Sentence]:
    for number, document in enumerate(documents):
        for span, listed in sentences.with_mentions(document):
            yield _Sentence(number, document, span, None if document.mentions is None else listed)


def _with_taught(named: Sequence[Mention], taught: Sequence[Mention]) -> list[Mention]:
    """A name wins over a taught entity that it overlaps, and takes its type if it has none."""
    types = {mention.span: mention.type for mention in taught}
    typed = [name._replace(type=name.type or types.get(name.span)) for name in named]
    apart = [m for m in taught if all(m.end <= n.start or n.end <= m.start for n in named)]
    return list(in_order(typed + apart))


def _answers(pipeline: Pipeline, records: Sequence[Record], options: AnswerOptions) -> list[Answer]:
    """A pair whose entities are too long for the encoder is left out."""
    try:
        return pipeline.answers(records, options)
    except TooLong:
        records = pipeline.with_faults_marked(records)
    for origin in {record.origin for record in records if record.fault}:
        warn(f"{origin}: a pair of entities is too long to read, and is left out.")
    return pipeline.answers(records, options)


def _triple(text: str, candidate: _Candidate, relation: str, score: float) -> Triple:
    return Triple(
        head=_entity(text, candidate.head),
        relation=relation,
        tail=_entity(text, candidate.tail),
        score=score,
        sentence=candidate.record.text,
    )


def _steps(items: Iterable[Item], size: int, pause: Pause | None) -> Iterator[list[Item]]:
    items = iter(items)
    while step := list(itertools.islice(items, _BETWEEN_PAUSES if pause else size)):
        yield step
        if pause:
            pause()


def _entity(text: str, mention: Mention) -> Entity:
    start, end = mention.span
    entity = Entity(text=text[start:end], start=start, end=end, type=mention.type)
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
