"""From documents to triples."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cl_jax._util.errors import UserError, warn
from cl_jax.data import writing
from cl_jax.data.readers import Record, Source, sentences
from cl_jax.data.readers.annotated import Document, Mention
from cl_jax.data.readers.entities import Span
from cl_jax.data.templates import TooLong
from cl_jax.learner.chunks import chunks
from cl_jax.learner.finders import Finders, Names
from cl_jax.learner.judging import Asked, Judge
from cl_jax.learner.results import Answer, Entity, Extraction, Triple

_DOCUMENTS, _PAIRS, _SENTENCES, _NOTICES = 64, 1024, 256, 20
_COLUMNS = (
    "head",
    "head_type",
    "head_start",
    "head_end",
    "relation",
    "tail",
    "tail_type",
    "tail_start",
    "tail_end",
    "score",
)


class Extractor:
    """`Learner.extract` describes the arguments."""

    def __init__(
        self,
        judge: Judge,
        finders: Finders,
        tagger: str | os.PathLike[str] | None = None,
        names: Names | None = None,
        types: Mapping[str, str] | None = None,
    ) -> None:
        if not judge.pairs:
            raise UserError(
                "extract needs a model of entity pairs, but this one reads plain texts."
            )
        self._judge, self._find, self._types = (
            judge,
            finders.choose(tagger, names),
            dict(types or {}),
        )
        if unknown := [own for own in self._types.values() if not judge.joins.matching(own)]:
            taught = ", ".join(judge.joins.seen) or "none"
            raise UserError(f"{unknown[0]!r} is not a taught type. The model has: {taught}.")
        if not judge.knows_none:
            warn(
                "The model has seen no pair without a relation, so many triples will be false. "
                "Teach it annotated documents, or rows with --none."
            )
        self._noticed: set[str] = set()

    def stream(
        self, documents: Iterable[Document], threshold: float | None = None, live: bool = False
    ) -> Iterator[Extraction]:
        """One result a document, in order."""
        asked = Asked(threshold=threshold).check()
        for some in chunks(documents, _DOCUMENTS, live):
            found: list[list[Triple]] = [[] for _ in some]
            candidates = self._candidates(some)
            while batch := list(itertools.islice(candidates, _PAIRS)):
                answers = self._answers([record for *_, record in batch], asked)
                for (number, pair, _), answer in zip(batch, answers, strict=True):
                    if (relation := answer["label"]) is not None:
                        head, tail = (_entity(some[number].text, own) for own in pair)
                        found[number].append(
                            Triple(head=head, relation=relation, tail=tail, score=answer["score"])
                        )
            for document, triples in zip(some, found, strict=True):
                own = Extraction(triples=triples)
                yield own if document.id is None else Extraction({"id": document.id, **own})

    def _answers(self, records: Sequence[Record], asked: Asked) -> list[Answer]:
        """A pair whose entities are too long for the encoder is left out."""
        try:
            return self._judge.answers(records, asked)
        except TooLong:
            if len(records) > 1:
                halves = records[: len(records) // 2], records[len(records) // 2 :]
                return [answer for half in halves for answer in self._answers(half, asked)]
        warn(f"{records[0].origin}: a pair of entities is too long to read, and is left out.")
        return [Answer(label=None, score=0.0)]

    def _candidates(
        self, documents: Sequence[Document]
    ) -> Iterator[tuple[int, sentences.Pair, Record]]:
        spans = [sentences.split(document) for document in documents]
        judge, fits = self._judge, dict[tuple[str | None, str | None], bool]()

        def fit(head: Mention, tail: Mention) -> bool:
            if (types := (head.type, tail.type)) not in fits:
                fits[types] = bool(judge.joins.fits(judge.labels, [types]).any())
            return fits[types]

        for number, mentions in enumerate(self._mentions(documents, spans)):
            document, typed = documents[number], [self._typed(own) for own in mentions]
            for sentence, pair in sentences.pairs(document, spans[number], typed, fit):
                yield number, pair, sentences.record(document, sentence, pair)

    def _mentions(
        self, documents: Sequence[Document], spans: Sequence[Sequence[Span]]
    ) -> list[list[Mention]]:
        found = [list(document.mentions or ()) for document in documents]
        raw = [
            (n, at) for n, own in enumerate(documents) if own.mentions is None for at in spans[n]
        ]
        for first in range(0, len(raw), _SENTENCES):
            some = raw[first : first + _SENTENCES]
            texts = [documents[number].text[slice(*at)] for number, at in some]
            for (number, (start, _)), own in zip(some, self._find(texts), strict=True):
                found[number] += [Mention(start + m.start, start + m.end, m.type) for m in own]
        return found

    def _typed(self, mention: Mention) -> Mention:
        """With the taught type that it stands for, if there is just one."""
        if mention.type is None:
            return mention
        kind, joins = self._types.get(mention.type, mention.type), self._judge.joins
        news = joins.ends and kind not in self._noticed and len(self._noticed) < _NOTICES
        if not (matching := joins.matching(kind)) and news:
            self._noticed.add(kind)
            warn(
                f"The entity type {kind!r} is none of the taught ones ({', '.join(joins.seen)}), "
                f"so its pairs are left out. If it stands for one, give --type {kind}=TAUGHT."
            )
        return mention._replace(type=matching[0] if len(matching) == 1 else kind)


def _entity(text: str, mention: Mention) -> Entity:
    start, end, kind = mention
    return Entity(text=text[start:end], start=start, end=end, type=kind)


def written(
    found: Iterable[Extraction], output: str | os.PathLike[str] | None, data: Source
) -> Iterator[Extraction]:
    """Passes the results on. After the last, `output` has a row for each triple."""
    if output is None:
        yield from found
        return
    with writing.table(output, ("document", *_COLUMNS), data) as add:
        for number, document in enumerate(found, 1):
            for own in document["triples"]:
                head, tail = (
                    [e["text"], e["type"], e["start"], e["end"]] for e in (own["head"], own["tail"])
                )
                add([], [document.get("id", number), *head, own["relation"], *tail, own["score"]])
            yield document
