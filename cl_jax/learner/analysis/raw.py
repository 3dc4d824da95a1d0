"""`evaluate --raw`: the figures of extraction, with the entities found rather than given."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator

from cl_jax.learner.analysis import evaluation
from cl_jax.learner.analysis.evaluation import Label, Retrieval
from cl_jax.learner.results import Evaluation
from cl_jax.runtime.answers import Entity, Extraction
from cl_jax.runtime.chunks import chunks
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.extraction import Extractor
from cl_jax.runtime.records.documents import Document, Mention
from cl_jax.runtime.records.record import Record

_DOCUMENTS_AT_ONCE = 64


def evaluate(
    extractor: Extractor,
    documents: Iterable[Document],
    taught: Collection[str],
    threshold: float | None,
) -> Evaluation:
    """An entity is right if its characters and its type are, and a triple if both entities are."""
    rows: list[tuple[Record, Label]] = []
    entities = Retrieval(hits=0, answered=0, in_scope=0)
    for chunk in chunks(documents, _DOCUMENTS_AT_ONCE):
        bare = [dataclasses.replace(item, mentions=None, relations=()) for item in chunk]
        found = extractor.with_entities(bare, None)
        for gold, ours, result in zip(
            chunk, found, extractor.extract(found, threshold), strict=True
        ):
            if gold.mentions is None:
                raise UserError(f"{gold.origin}: --raw needs documents that list their entities.")
            wanted = {_plain(mention) for mention in gold.mentions}
            given = {_plain(mention) for mention in ours.mentions or ()}
            entities = Retrieval(
                hits=entities.hits + len(wanted & given),
                answered=entities.answered + len(given),
                in_scope=entities.in_scope + len(wanted),
            )
            rows += _rows(gold, result)
    if not rows:
        raise UserError("These documents have no relation, and the model found none.")
    figures = evaluation.evaluation(rows, taught)
    figures["entity_f1"] = entities.f1
    return figures


def _rows(gold: Document, result: Extraction) -> Iterator[tuple[Record, Label]]:
    """Yields a row for each annotated relation, and for each triple between other entities."""
    answers = {(_found(t["head"]), _found(t["tail"])): t["relation"] for t in result["triples"]}
    relations = {(_plain(r.head), _plain(r.tail), r.name) for r in gold.relations}
    for head, tail, name in relations:
        yield Record("", None, name, None, gold.origin, annotated=True), answers.get((head, tail))
    for pair in answers.keys() - {(head, tail) for head, tail, _ in relations}:
        yield Record("", None, "", None, gold.origin, annotated=True), answers[pair]


def _plain(mention: Mention) -> Mention:
    return mention._replace(id=None)


def _found(entity: Entity) -> Mention:
    return Mention(entity["start"], entity["end"], entity["type"])
