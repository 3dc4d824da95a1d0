"""The encoder of a model of documents, which reads a sentence once for its entities and pairs."""

import dataclasses
from typing import Any

from cl_jax.core.arrays import Params
from cl_jax.learner.loading.jax_encoder import LONGEST_WINDOW, JaxEncoder
from cl_jax.learner.storage.version import Version
from cl_jax.methods.agckd_plus import AgckdPlus
from cl_jax.models.pretrained import Pretrained
from cl_jax.models.sentences import SentenceModel
from cl_jax.runtime.documents.reading import Reading
from cl_jax.runtime.tokens.templates import SENTENCE_ALONE, Prompt
from cl_jax.runtime.tokens.tokenizer import Tokenizer
from cl_jax.training import stored

_DROPOUT = 0.1


class DocumentsEncoder(JaxEncoder):
    model: SentenceModel

    def prompt(self) -> Prompt:
        return Prompt(SENTENCE_ALONE)

    def window(self) -> int:
        return LONGEST_WINDOW

    def reading_through(self, tokenizer: Tokenizer) -> Tokenizer:
        self.reading = Reading.of(self.settings.kind_settings["reading"], tokenizer)
        return self.reading.tokenizer

    def view(self, model: Pretrained) -> SentenceModel:
        trains = isinstance(self.method, AgckdPlus)
        blueprint = dataclasses.replace(model.blueprint, dropout=_DROPOUT * trains)
        model = dataclasses.replace(model, blueprint=blueprint)
        return SentenceModel.of(model, self.reading, trains=trains)

    def description(self) -> dict[str, Any]:
        return super().description() | {
            "parts": self.model.parts,
            "word_width": self.model.word_width,
        }

    def trained(self, version: Version) -> Params:
        """Gives the weights that train, as this version has them."""
        pretrained = self.blank.weights
        return stored.fill(pretrained, version.state, "weights") if version.state else pretrained
