"""The encoder of a model of documents, which reads a sentence once for its entities and pairs."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cl_jax.core.arrays import Params
from cl_jax.learner.loading.encoder import LONGEST_WINDOW, LoadedEncoder
from cl_jax.learner.storage.version import Version
from cl_jax.methods.agckd_plus import AgckdPlus
from cl_jax.models.pretrained import Pretrained
from cl_jax.models.sentences import SentenceModel
from cl_jax.runtime.documents.reading import Reading
from cl_jax.runtime.documents.words import WordReader
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.tokens.templates import SENTENCE_ALONE, Prompt
from cl_jax.runtime.tokens.tokenizer import Tokenizer
from cl_jax.training import stored, weights
from cl_jax.training.devices import Devices
from cl_jax.training.engine import Weights
from cl_jax.training.sentences import SentenceEngine

_DROPOUT = 0.1
_SENTENCES_AT_ONCE = 128
_BYTES_REMEMBERED = 2**29


class DocumentsEncoder(LoadedEncoder):
    model: SentenceModel
    engine: SentenceEngine

    def prompt(self) -> Prompt:
        return Prompt(SENTENCE_ALONE)

    def window(self) -> int:
        return LONGEST_WINDOW

    def reading_through(self, tokenizer: Tokenizer) -> Tokenizer:
        self.reading = Reading.of(self.settings.own["reading"], tokenizer)
        return self.reading.tokenizer

    def view(self, model: Pretrained) -> SentenceModel:
        trains = isinstance(self.method, AgckdPlus)
        blueprint = dataclasses.replace(model.blueprint, dropout=_DROPOUT * trains)
        model = dataclasses.replace(model, blueprint=blueprint)
        return SentenceModel.of(model, self.reading, trains=trains)

    def new_engine(self) -> SentenceEngine:
        return SentenceEngine(self.model, Devices(), self.reading)

    def trained(self, version: Version) -> Params:
        """Gives the weights that train, as this version has them."""
        pretrained = self.blank.weights
        return stored.fill(pretrained, version.state, "weights") if version.state else pretrained

    def weights_of(self, version: Version) -> Weights:
        if not self.trains:
            return self.frozen
        trained = self.engine.devices.replicate(self.trained(version))
        return Weights(weights.merge(trained, self.frozen.params))

    def read(
        self, version: Version, sentences: Sequence[Record], pairs: Sequence[Record]
    ) -> list[np.ndarray]:
        """Gives each sentence's words and then each pair's feature, in float16."""
        params = self.weights_of(version).params
        by_text: dict[str, list[int]] = {}
        records = [*sentences, *pairs]
        for place, record in enumerate(records):
            by_text.setdefault(record.text, []).append(place)
        groups, found = list(by_text.values()), {}
        for start in range(0, len(groups), _SENTENCES_AT_ONCE):
            places = [n for group in groups[start : start + _SENTENCES_AT_ONCE] for n in group]
            of_sentences = [place for place in places if place < len(sentences)]
            of_pairs = [place for place in places if place >= len(sentences)]
            passes = self.engine.passes(params, packed=False)
            passes = passes.remembering(_BYTES_REMEMBERED)
            reader = WordReader(passes, self.template.tokenizer, self.model.window)
            arrays = reader.states([records[place].text for place in of_sentences])
            if rows := self.tokens([records[place] for place in of_pairs]):
                arrays += list(passes.of_rows(rows))
            for place, array in zip(of_sentences + of_pairs, arrays, strict=True):
                found[place] = array.astype(np.float16)
        return [found[place] for place in range(len(records))]
