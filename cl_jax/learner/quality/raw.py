"""The figures of extraction, with the entities found rather than given.

An entity is right if its characters and its type are, and a triple if both entities are too.
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from cl_jax.learner.fitting import precision
from cl_jax.learner.kinds.kind import Judged
from cl_jax.learner.quality import evaluation
from cl_jax.learner.quality.evaluation import Retrieval
from cl_jax.learner.quality.judged import NO_RELATION, JudgedRow
from cl_jax.learner.quality.results import Difference, EntityChange, Evaluation
from cl_jax.runtime.answers import Entity, Triple
from cl_jax.runtime.chunks import chunks
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.extraction import Analysis, Extractor, Finding
from cl_jax.runtime.pipeline import Pipeline
from cl_jax.runtime.records.documents import Document, Mention, Relation
from cl_jax.runtime.records.record import Record

_DOCUMENTS_AT_ONCE = 64


def analysed(
    extractor: Extractor, documents: Iterable[Document], threshold: float | None
) -> Iterator[tuple[Document, Analysis]]:
    """Yields each annotated document with what is found in its bare text."""
    for chunk in chunks(documents, _DOCUMENTS_AT_ONCE):
        for document in (item for item in chunk if item.mentions is None):
            raise UserError(f"{document.origin}: --raw needs documents that list their entities.")
        bare = [dataclasses.replace(item, mentions=None, relations=()) for item in chunk]
        yield from zip(chunk, extractor.analyse(bare, threshold), strict=True)


def evaluate(
    results: Iterable[tuple[Document, Analysis]],
    taught: Collection[str],
    renamed: Mapping[str, str],
) -> Evaluation:
    results = list(results)
    rows, entities = list(judged(results, renamed)), _Entities.of(results)
    if not entities.annotated_types() and not rows:
        raise UserError("These documents have no relation or typed entity, and none was found.")
    # Without any relation, annotated or found, the file is one row that rightly has none.
    figures = evaluation.evaluation(rows or [_row("", Judged(None, None, 0.0))], taught)
    figures["entity_f1"] = entities.f1()
    figures["entity_types"] = {kind: entities.f1(kind) for kind in entities.annotated_types()}
    return figures


def judged(
    results: Iterable[tuple[Document, Analysis]], renamed: Mapping[str, str]
) -> Iterator[JudgedRow]:
    """Yields a row for each annotated relation, and for each triple that is none of them."""
    for gold, (_, extraction) in results:
        wanted = _annotated(gold, renamed)
        given = {_as_relation(triple): triple["score"] for triple in extraction["triples"]}
        wrong = [relation for relation in given if relation not in wanted]
        for relation in sorted(wanted, key=lambda x: (x.head.span, x.tail.span, x.name)):
            answer: Relation | None = relation
            if relation not in given:
                answer = next((other for other in wrong if other[:2] == relation[:2]), None)
                wrong = [other for other in wrong if other != answer]
            name, score = (answer.name, given[answer]) if answer else (None, 0.0)
            yield _row(gold.origin, Judged(relation.name, name, score))
        yield from (_row(gold.origin, Judged(None, x.name, given[x])) for x in wrong)


def add_entity_changes(
    result: Difference, pipelines: Sequence[Pipeline], documents: Sequence[Document]
) -> None:
    """Adds what each of two versions' recognizers makes of the documents' bare texts."""
    listing = [document for document in documents if document.mentions is not None]
    finding = Finding(lambda sentences: [[] for _ in sentences])
    before, after = (
        _Entities.of(list(analysed(Extractor(pipeline, finding), listing, 1.0)))
        for pipeline in pipelines
    )

    def change(kind: str) -> EntityChange:
        old, new = before.mistakes(kind), after.mistakes(kind)
        f1 = (before.f1(kind) + after.f1(kind)) / 200

        def count(mistakes: set[tuple[int, Mention]]) -> int:
            """A false entity moves an F1 less than a missed one does."""
            missed = len(mistakes & after.wanted)
            return missed + round((len(mistakes) - missed) * f1 / (2 - f1))

        return EntityChange(
            f1_before=before.f1(kind),
            f1_after=after.f1(kind),
            change=round(after.f1(kind) - before.f1(kind), 2),
            confidence=precision.confidence_of_drop(count(new - old), count(old - new)),
        )

    changes = {kind: change(kind) for kind in after.annotated_types()}
    result["entity_f1_before"], result["entity_f1_after"] = before.f1(), after.f1()
    result["entity_types"] = dict(sorted(changes.items(), key=lambda item: item[1]["change"]))


@dataclasses.dataclass(frozen=True)
class _Entities:
    """The annotated and the found ones, each with its document's number."""

    wanted: set[tuple[int, Mention]]
    found: set[tuple[int, Mention]]

    @classmethod
    def of(cls, results: Sequence[tuple[Document, Analysis]]) -> "_Entities":
        return cls(
            {(n, _plain(m)) for n, (gold, _) in enumerate(results) for m in gold.mentions or ()},
            {(n, _plain(m)) for n, (_, found) in enumerate(results) for m in found.mentions},
        )

    def annotated_types(self) -> list[str]:
        return sorted({mention.type for _, mention in self.wanted if mention.type})

    def mistakes(self, kind: str) -> set[tuple[int, Mention]]:
        return {entity for entity in self.wanted ^ self.found if entity[1].type == kind}

    def f1(self, kind: str | None = None) -> float:
        """Gives one type's, or else that of all the types that are annotated."""
        kinds = {kind} if kind else {mention.type for _, mention in self.wanted}
        groups = self.wanted & self.found, self.found, self.wanted
        return Retrieval(*(sum(m.type in kinds for _, m in group) for group in groups)).f1


def _annotated(gold: Document, renamed: Mapping[str, str]) -> set[Relation]:
    return {
        Relation(_plain(head), _plain(tail), renamed.get(name, name))
        for head, tail, name in gold.relations
    }


def _as_relation(triple: Triple) -> Relation:
    def mention(entity: Entity) -> Mention:
        return Mention(entity["start"], entity["end"], entity["type"])

    return Relation(mention(triple["head"]), mention(triple["tail"]), triple["relation"])


def _row(origin: str, unit: Judged) -> JudgedRow:
    record = Record("", None, unit.gold or "", None, origin, annotated=True)
    return JudgedRow(record, [unit], unit.gold or NO_RELATION)


def _plain(mention: Mention) -> Mention:
    return mention._replace(id=None)
