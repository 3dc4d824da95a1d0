"""What a version of a model of documents makes of sentences and their pairs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from cl_jax.learner.loading import verifier
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.documents.passes import Part
from cl_jax.runtime.documents.reader import DocumentReader
from cl_jax.runtime.documents.words import WordReader
from cl_jax.runtime.records.record import Record

if TYPE_CHECKING:
    from cl_jax.learner.kinds.documents.encoder import DocumentsEncoder

_SENTENCES_AT_ONCE = 64


def reader(version: Version, encoder: Encoder) -> DocumentReader:
    network, settings = encoder.network, version.settings.kind_settings
    if encoder.trains:
        in_jax = cast("DocumentsEncoder", encoder.in_jax)
        network = in_jax.network_of(in_jax.trained(version))
    return DocumentReader.of(
        network,
        encoder.template.tokenizer,
        settings["reading"],
        version.rule,
        lambda: verifier.load(settings["verifier"]) if "verifier" in settings else None,
    )


def pair_parts(encoder: Encoder) -> list[Part]:
    return [Part(*part) for part in encoder.description["parts"]]


def read(
    version: Version, encoder: Encoder, sentences: Sequence[Record], pairs: Sequence[Record]
) -> list[np.ndarray]:
    """Gives each sentence's words and then each pair's feature, in float16."""
    by_text: dict[str, list[int]] = {}
    records = [*sentences, *pairs]
    for place, record in enumerate(records):
        by_text.setdefault(record.text, []).append(place)
    groups, found, documents = list(by_text.values()), {}, reader(version, encoder)
    for start in range(0, len(groups), _SENTENCES_AT_ONCE):
        places = [n for group in groups[start : start + _SENTENCES_AT_ONCE] for n in group]
        of_sentences = [place for place in places if place < len(sentences)]
        of_pairs = [place for place in places if place >= len(sentences)]
        passes = documents.remembering().passes
        words = WordReader(passes, documents.tokenizer, passes.network.window)
        arrays = words.states([records[place].text for place in of_sentences])
        if rows := encoder.tokens([records[place] for place in of_pairs]):
            arrays += list(passes.of_rows(rows))
        for place, array in zip(of_sentences + of_pairs, arrays, strict=True):
            found[place] = array.astype(np.float16)
    return [found[place] for place in range(len(records))]
