"""From documents to triples: each pair of entities in a sentence is a row to answer."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from .answers import Answer, AnswerOptions, Entity, Extraction, Triple
from .chunks import chunks
from .errors import UserError, quote, warn
from .pipeline import Pipeline
from .records import sentences
from .records.documents import Document, Mention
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
_SENTENCES_AT_ONCE = 256
_MOST_TYPES_NOTICED = 20


class _Candidate(NamedTuple):
    document: int
    head: Mention
    tail: Mention
    record: Record


class Extractor:
    """`types` maps an entity type that is found to the taught one that it stands for."""

    def __init__(
        self, pipeline: Pipeline, find: EntityFinder, types: Mapping[str, str] | None = None
    ) -> None:
        if not pipeline.pairs:
            raise UserError(
                "extract needs a model of entity pairs, but this one reads plain texts."
            )
        self._pipeline = pipeline
        self._rules = pipeline.type_rules
        self._find = find
        self._types = dict(types or {})
        self._noticed_types: set[str] = set()
        for kind in self._types.values():
            if not self._rules.matching(kind):
                taught = ", ".join(self._rules.seen) or "none"
                raise UserError(f"{kind!r} is not a taught type. The model has: {taught}.")
        if not pipeline.knows_out_of_scope:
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
        """With a `pause`, it works in small steps and calls that between them."""
        options = AnswerOptions(threshold=threshold).checked()
        results = list(map(_without_triples, documents))
        for step in _steps(self._candidates(documents, pause), _PAIRS_AT_ONCE, pause):
            answers = self._answers([candidate.record for candidate in step], options)
            for (number, head, tail, record), answer in zip(step, answers, strict=True):
                if answer["label"] is not None:
                    text = documents[number].text
                    triple = Triple(
                        head=_entity(text, head),
                        relation=answer["label"],
                        tail=_entity(text, tail),
                        score=answer["score"],
                        sentence=record.text,
                    )
                    results[number]["triples"].append(triple)
        return results

    def with_entities(self, documents: Sequence[Document], pause: Pause | None) -> list[Document]:
        """Finds the entities of documents that list none, and gives all their taught types."""
        spans = [sentences.split(document) for document in documents]
        found = zip(documents, self._mentions(documents, spans, pause), strict=True)
        return [dataclasses.replace(item, mentions=tuple(mentions)) for item, mentions in found]

    def _answers(self, records: Sequence[Record], options: AnswerOptions) -> list[Answer]:
        """A pair whose entities are too long for the encoder is left out."""
        try:
            return self._pipeline.answers(records, options)
        except TooLong:
            records = self._pipeline.with_faults_marked(records)
        for origin in {record.origin for record in records if record.fault}:
            warn(f"{origin}: a pair of entities is too long to read, and is left out.")
        return self._pipeline.answers(records, options)

    def _candidates(
        self, documents: Sequence[Document], pause: Pause | None
    ) -> Iterator[_Candidate]:
        fitting: dict[EntityTypes, bool] = {}

        def fit(head: Mention, tail: Mention) -> bool:
            types = head.type, tail.type
            if types not in fitting:
                fitting[types] = bool(self._rules.fits(self._pipeline.labels, [types]).any())
            return fitting[types]

        spans = [sentences.split(document) for document in documents]
        for number, mentions in enumerate(self._mentions(documents, spans, pause)):
            document = documents[number]
            for sentence, pair in sentences.pairs(document, spans[number], mentions, fit):
                yield _Candidate(number, *pair, sentences.record(document, sentence, pair))

    def _mentions(
        self, documents: Sequence[Document], spans: Sequence[Sequence[Span]], pause: Pause | None
    ) -> list[list[Mention]]:
        """Gives each document's listed entities, or else those that the finder finds."""
        mentions = [list(document.mentions or ()) for document in documents]
        raw_sentences = [
            (number, start, end)
            for number, document in enumerate(documents)
            if document.mentions is None
            for start, end in spans[number]
        ]
        for batch in _steps(raw_sentences, _SENTENCES_AT_ONCE, pause):
            found = self._find([documents[number].text[start:end] for number, start, end in batch])
            for (number, start, _), inside in zip(batch, found, strict=True):
                mentions[number] += [
                    m._replace(start=start + m.start, end=start + m.end) for m in inside
                ]
        return [list(map(self._with_taught_type, listed)) for listed in mentions]

    def _with_taught_type(self, mention: Mention) -> Mention:
        if mention.type is None:
            return mention
        kind = self._types.get(mention.type, mention.type)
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
