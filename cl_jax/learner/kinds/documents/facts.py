"""What annotated documents say: of each sentence's entities, and of each pair's relations."""

import bisect
import collections
import itertools
from collections.abc import Iterator, Sequence

from cl_jax.learner.kinds import labelled
from cl_jax.learner.kinds.kind import Lesson, Statement
from cl_jax.learner.storage.facts import Fact
from cl_jax.learner.storage.table import contexts_of
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.documents import words
from cl_jax.runtime.documents.words import WordSpan
from cl_jax.runtime.errors import UserError, plural, warn
from cl_jax.runtime.records import sentences
from cl_jax.runtime.records.documents import Document
from cl_jax.runtime.records.record import Record


def statements(lesson: Lesson, version: Version) -> list[Statement]:
    """A file's sentences are checked for the entity types that any of them has."""
    documents = lesson.documents
    used = {m.type for document in documents for m in document.mentions or () if m.type}
    types = frozenset(used.union(*(document.checked_types for document in documents)))
    of_sentences = list(_of_sentences(documents, types, lesson.corrects)) if types else []
    if _is_about_entities(lesson, version, used, of_sentences):
        return of_sentences
    learnable = _learnable(lesson)
    if len(learnable) < len(lesson.records) and not any(record.label for record in learnable):
        return of_sentences
    of_pairs = labelled.statements(lesson._replace(records=learnable), version)
    stale = _of_stale_pairs(of_sentences, of_pairs, version) if lesson.corrects else ()
    return [*of_sentences, *of_pairs, *stale]


def _of_sentences(
    documents: Sequence[Document], types: frozenset[str], corrects: bool
) -> Iterator[Statement]:
    """An entity that ends inside a word takes all of it."""
    listed: dict[bytes, set[WordSpan]] = collections.defaultdict(set)
    records = {}
    widened = []
    for document in (item for item in documents if item.mentions is not None):
        for (start, end), mentions in sentences.with_mentions(document):
            record = Record(document.text[start:end], None, "", None, document.origin)
            spans = words.spans(record.text)
            starts, ends = ([start + span[side] for span in spans] for side in (0, 1))
            if spans:
                records[digest := record.digest()] = record
            for mention in (m for m in mentions if m.type):
                first = bisect.bisect(ends, mention.start)
                last = bisect.bisect_left(starts, mention.end) - 1
                if first <= last:
                    listed[digest].add(WordSpan(first, last, str(mention.type)))
                    if starts[first] < mention.start or mention.end < ends[last]:
                        widened.append(document.origin)
    if widened:
        warn(
            f"{plural(len(widened), 'entity lies', 'entities lie')} inside a word; see "
            f"{widened[0]}. The model finds only whole words, so it learns the whole word for each."
        )
    withdrawn = types if corrects else frozenset()
    for digest, record in records.items():
        yield Statement(
            digest, Fact(frozenset(listed[digest]), types, withdraws=withdrawn), record, True
        )


def _is_about_entities(
    lesson: Lesson, version: Version, used: set[str], of_sentences: Sequence[Statement]
) -> bool:
    """Documents without any relation are negative examples, unless they are about entities.

    They are that if they say nothing of relations, have no pair that a relation could join, bring
    a new type, or were all taught before.
    """
    documents = lesson.documents
    if not documents or lesson.offered or any(document.relations for document in documents):
        return False
    if not (version.classes or of_sentences):
        raise UserError(f"{documents[0].origin}: no document has a relation or a typed entity.")
    kinds = {mention.type for document in documents for mention in document.mentions or ()}
    could_relate = version.type_rules.fits(version.classes.names(), itertools.product(kinds, kinds))
    is_known = [statement.digest in version.table for statement in of_sentences]
    return (
        not any(document.lists_relations for document in documents)
        or not could_relate.any()
        or not used <= version.table.entity_counts.keys()
        or (bool(is_known) and all(is_known) and not lesson.corrects)
    )


def _learnable(lesson: Lesson) -> list[Record]:
    """Leaves out relations across sentences, which `extract` never looks for."""
    across = [record for record in lesson.records if record.across_sentences]
    if across:
        warn(
            f"{plural(len(across), 'relation joins', 'relations join')} entities of different "
            f"sentences; see {across[0].origin}. `extract` follows only a pronoun to another "
            "sentence, so those are not taught."
        )
    return [record for record in lesson.records if not record.across_sentences]


def _of_stale_pairs(
    of_sentences: Sequence[Statement], of_pairs: Sequence[Statement], version: Version
) -> Iterator[Statement]:
    """A corrected sentence loses the pairs of entities that it no longer lists."""
    if not of_sentences:
        return
    contexts = {c for s in of_sentences if s.record for c in contexts_of(s.record.text)}
    types = of_sentences[0].fact.checked
    relations = frozenset().union(*(statement.fact.withdraws for statement in of_pairs))
    listed = {statement.digest for statement in of_pairs}
    for digest, row in version.table.items():
        is_gone = row.context in contexts and not row.is_sentence and digest not in listed
        if is_gone and types.issuperset(filter(None, row.types)):
            withdrawn = (relations or frozenset(version.classes.by_name)) | (
                row.verdict.checked - row.verdict.has
            )
            yield Statement(digest, Fact(withdraws=frozenset(map(str, withdrawn))), None)
