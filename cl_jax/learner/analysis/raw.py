"""The figures of extraction, with the entities found rather than given.

An entity is right if its characters and its type are, and a triple if both entities are too.
"""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping

from cl_jax.learner.analysis import evaluation
from cl_jax.learner.analysis.evaluation import Label, Retrieval
from cl_jax.learner.results import Evaluation
from cl_jax.runtime.answers import Entity, Triple
from cl_jax.runtime.chunks import chunks
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.extraction import Analysis, Extractor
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
    rows: list[tuple[Record, Label]] = []
    entities = EntityTally()
    for gold, (mentions, extraction) in results:
        entities.add(gold, mentions)
        rows += _rows(gold.origin, annotated(gold, renamed), extraction["triples"])
    if not entities.annotated_types() and not rows:
        raise UserError("These documents have no relation or typed entity, and none was found.")
    # Without any relation, annotated or found, the file is one row that rightly has none.
    rows = rows or [(Record("", None, "", None, "", annotated=True), None)]
    figures = evaluation.evaluation(rows, taught)
    figures["entity_f1"] = entities.f1()
    figures["entity_types"] = {kind: entities.f1(kind) for kind in entities.annotated_types()}
    return figures


class EntityTally:
    """Counts annotated, found and rightly found entities, by type."""

    def __init__(self) -> None:
        self._annotated: collections.Counter[str | None] = collections.Counter()
        self._found: collections.Counter[str | None] = collections.Counter()
        self._right: collections.Counter[str | None] = collections.Counter()

    def add(self, gold: Document, mentions: Iterable[Mention]) -> None:
        wanted = set(map(_plain, gold.mentions or ()))
        found = set(map(_plain, mentions))
        self._annotated.update(mention.type for mention in wanted)
        self._found.update(mention.type for mention in found)
        self._right.update(mention.type for mention in wanted & found)

    def annotated_types(self) -> list[str]:
        return sorted(filter(None, self._annotated))

    def f1(self, kind: str | None = None) -> float:
        """Gives one type's, or else that of all the types that are annotated."""
        kinds = [kind] if kind else list(self._annotated)
        counters = self._right, self._found, self._annotated
        hits, answered, in_scope = (sum(counter[k] for k in kinds) for counter in counters)
        return Retrieval(hits=hits, answered=answered, in_scope=in_scope).f1


def annotated(gold: Document, renamed: Mapping[str, str]) -> set[Relation]:
    return {
        Relation(_plain(head), _plain(tail), renamed.get(name, name))
        for head, tail, name in gold.relations
    }


def as_relation(triple: Triple) -> Relation:
    def mention(entity: Entity) -> Mention:
        return Mention(entity["start"], entity["end"], entity["type"])

    return Relation(mention(triple["head"]), mention(triple["tail"]), triple["relation"])


def _rows(
    origin: str, relations: Collection[Relation], triples: Iterable[Triple]
) -> Iterator[tuple[Record, Label]]:
    """Yields a row for each annotated relation, and for each triple between other entities."""
    answers = {(head, tail): name for head, tail, name in map(as_relation, triples)}
    for head, tail, name in relations:
        yield Record("", None, name, None, origin, annotated=True), answers.get((head, tail))
    for pair in answers.keys() - {(head, tail) for head, tail, _ in relations}:
        yield Record("", None, "", None, origin, annotated=True), answers[pair]


def _plain(mention: Mention) -> Mention:
    return mention._replace(id=None)
