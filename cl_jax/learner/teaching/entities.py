"""The annotated sentences and the entity finder, while a version is being made."""

import bisect
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from cl_jax.decision import entities
from cl_jax.runtime.errors import UserError, plural
from cl_jax.runtime.one_pass import words
from cl_jax.runtime.one_pass.finder import WordSpan
from cl_jax.runtime.one_pass.words import WordReader
from cl_jax.runtime.records import sentences
from cl_jax.runtime.records.documents import Document
from cl_jax.runtime.records.record import Record
from cl_jax.storage.sentences import Entities, TaughtSentence

# Fitting takes time by the cube of the words, so a type learns from about so many.
_WORDS_A_TYPE = 9000
# So many sentences that have a type are kept whatever their length, lest a rare type be lost.
_SENTENCES_A_TYPE = 20
_SENTENCES_AT_ONCE = 256
_UNREAD = np.zeros((0, 0), np.float16)


class EntitiesDraft:
    """Of too many sentences, those of lowest digest are kept: a choice that no order changes."""

    def __init__(self, before: Entities, *, keeps_texts: bool) -> None:
        self._before = before
        self._keeps_texts = keeps_texts
        self._sentences = dict(before.sentences)

    @property
    def types(self) -> set[str]:
        return {e.type for sentence in self._sentences.values() for e in sentence.entities}

    @property
    def changed(self) -> bool:
        return _annotations(self._sentences) != _annotations(self._before.sentences) or any(
            sentence.states is _UNREAD for sentence in self._sentences.values()
        )

    def finished(self, reader: WordReader) -> Entities:
        """Reads the new sentences, and fits the finder."""
        if not self.changed:
            return self._before
        kept = dict(sorted(self._sentences.items()))
        unread = [digest for digest, sentence in kept.items() if sentence.states is _UNREAD]
        for start in range(0, len(unread), _SENTENCES_AT_ONCE):
            digests = unread[start : start + _SENTENCES_AT_ONCE]
            read = reader.states([kept[digest].text or "" for digest in digests])
            for digest, states in zip(digests, read, strict=True):
                text = kept[digest].text if self._keeps_texts else None
                kept[digest] = kept[digest]._replace(states=states.astype(np.float16), text=text)
        finder = entities.fit(list(kept.values()))
        return Entities(kept, finder) if finder else Entities()

    def learn(self, documents: Sequence[Document], *, replace: bool) -> None:
        """The documents are checked for the types that any of them has.

        With `replace`, a taught sentence loses its other entities of those types.
        """
        checked = _checked_by(documents)
        for text, listed in _annotated(documents) if checked else ():
            digest = digest_of(text)
            old = self._sentences.get(digest, TaughtSentence(listed, checked, _UNREAD, text))
            staying = {e for e in old.entities if not (replace and e.type in checked)}
            self._sentences[digest] = old._replace(
                entities=listed | staying, checked=old.checked | checked
            )
        self._drop_surplus()

    def unlearn(self, documents: Sequence[Document]) -> None:
        """Their sentences are no longer checked for their types, and keep any others."""
        types = _checked_by(documents)
        for digest in self._sentences.keys() & set(map(digest_of, texts_of(documents))):
            self._sentences[digest] = _without(self._sentences[digest], types)
        self._drop_surplus()

    def forget_texts(self, texts: Iterable[str]) -> int:
        """Returns how many of these sentences were taught."""
        digests = self._sentences.keys() & set(map(digest_of, texts))
        for digest in digests:
            del self._sentences[digest]
        return len(digests)

    def forget_types(self, types: Collection[str]) -> None:
        for digest, sentence in self._sentences.items():
            self._sentences[digest] = _without(sentence, types)
        self._drop_surplus()

    def read_again(self, texts: Iterable[str]) -> None:
        """Prepares for another encoder. It needs the text of each sentence that is not kept."""
        given = {digest_of(text): text for text in texts}
        lacking = [d for d, old in self._sentences.items() if not (old.text or d in given)]
        if lacking:
            raise UserError(
                f"migrate needs the annotated documents, and lacks "
                f"{plural(len(lacking), 'sentence')} of them. Name the files that hold them."
            )
        for digest, old in self._sentences.items():
            self._sentences[digest] = old._replace(states=_UNREAD, text=old.text or given[digest])

    def _drop_surplus(self) -> None:
        in_order = sorted(self._sentences.items())
        sizes = {d: len(s.states) or len(words.spans(s.text or "")) for d, s in in_order}
        kept: set[bytes] = set()
        for kind in self.types:
            with_type = [d for d, s in in_order if any(e.type == kind for e in s.entities)]
            checked = [digest for digest, sentence in in_order if kind in sentence.checked]
            fitting = (np.cumsum([sizes[digest] for digest in checked]) <= _WORDS_A_TYPE).sum()
            kept.update(with_type[:_SENTENCES_A_TYPE], checked[:fitting])
        self._sentences = {digest: sentence for digest, sentence in in_order if digest in kept}


def digest_of(text: str) -> bytes:
    return Record(text, None, "", None, "").digest()


def types_of(documents: Iterable[Document]) -> frozenset[str]:
    return frozenset(m.type for document in documents for m in document.mentions or () if m.type)


def texts_of(documents: Iterable[Document]) -> list[str]:
    return [item.text[start:end] for item in documents for start, end in sentences.split(item)]


def _checked_by(documents: Sequence[Document]) -> frozenset[str]:
    return types_of(documents).union(*(document.checked_types for document in documents))


def _without(sentence: TaughtSentence, types: Collection[str]) -> TaughtSentence:
    staying = frozenset(entity for entity in sentence.entities if entity.type not in types)
    return sentence._replace(entities=staying, checked=sentence.checked.difference(types))


def _annotated(documents: Iterable[Document]) -> Iterator[tuple[str, frozenset[WordSpan]]]:
    """Yields each sentence with its typed entities. One that ends inside a word takes all of it."""
    for document in (item for item in documents if item.mentions is not None):
        for (start, end), mentions in sentences.with_mentions(document):
            text = document.text[start:end]
            spans = words.spans(text)
            starts = [start + word_start for word_start, _ in spans]
            ends = [start + word_end for _, word_end in spans]
            listed = (
                WordSpan(
                    bisect.bisect(ends, m.start), bisect.bisect_left(starts, m.end) - 1, m.type
                )
                for m in mentions
                if m.type
            )
            if spans:
                yield text, frozenset(span for span in listed if span.first <= span.last)


def _annotations(taught: Mapping[bytes, TaughtSentence]) -> dict[bytes, object]:
    return {digest: (sentence.entities, sentence.checked) for digest, sentence in taught.items()}
