"""A saved model's encoder, ready to run. Under the default method on a CPU, it needs no JAX."""

import functools
import json
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tokenizers

from cl_jax.data import names as spelling
from cl_jax.learner.loading import programs
from cl_jax.learner.storage.classes import ClassEntry
from cl_jax.learner.storage.version import Settings, Version
from cl_jax.runtime import export, passages
from cl_jax.runtime.courtesy import Courtesies
from cl_jax.runtime.legibility import warn_if_hard_to_read
from cl_jax.runtime.network import Network, OnnxNetwork
from cl_jax.runtime.records.parsing import require_kind
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.tokens.templates import Template, TokenRow

if TYPE_CHECKING:
    from cl_jax.learner.loading.jax_encoder import JaxEncoder

# A new model embeds so much of a text. On training rows, more made no data set more accurate, and
# half as much helped on issues but cost 20 Newsgroups over half a point.
TEXT_TOKENS = 512
_DECIDING = "kind", "pairs", "encoder", "method", "kind_settings"
_DESCRIPTION = "description.json"


class Encoder:
    """The tokenizer and the network that all versions of a model share.

    Attributes:
      description: `JaxEncoder.description`.
      lock: for changes of a model, which one thread makes at a time.
    """

    def __init__(self, settings: Settings, load: Callable[[], "JaxEncoder"]) -> None:
        self.settings, self._load, self.lock = settings, load, threading.RLock()
        self._folder = None
        if settings.is_analytic:
            kind_settings = {k: x for k, x in settings.kind_settings.items() if k != "verifier"}
            files, recipe = sorted(settings.encoder.sha256.items()), settings.encoder.recipe
            identity = settings.kind, settings.pairs, files, recipe, sorted(kind_settings.items())
            self._folder = programs.kept(identity, self._write)
        self.description: dict[str, Any]
        self.template: Template
        if self._folder:
            self.description = json.loads((self._folder / _DESCRIPTION).read_bytes())
            backend = tokenizers.Tokenizer.from_file(str(self._folder / "tokenizer.json"))
            self.template = export.template_of(self.description, backend)
        else:
            self.description, self.template = self.in_jax.description(), self.in_jax.template
        self.width: int = self.description["width"]
        self.most_tokens: int = self.description["most_tokens"]

    @functools.cached_property
    def in_jax(self) -> "JaxEncoder":
        """Loading it imports the settings' method, so the user must have named one of their own."""
        return self._load()

    @functools.cached_property
    def network(self) -> Network:
        """It has the pretrained weights, and so serves only a method that trains none."""
        if not self._folder:
            return self.in_jax.network
        network = OnnxNetwork(self._folder / programs.PROGRAM, self.description["window"])
        network.lead = self.template.lead
        return network

    @property
    def trains(self) -> bool:
        return bool(self.description["trains"])

    def serves(self, settings: Settings) -> bool:
        return all(getattr(settings, key) == getattr(self.settings, key) for key in _DECIDING)

    def tokens(self, records: Sequence[Record]) -> list[TokenRow]:
        require_kind(records, self.settings.pairs)
        return self.template.rows(records, self.most_tokens)

    def features(self, records: Sequence[Record], version: Version) -> np.ndarray:
        """Gives `[n, width]` for rows that are to be taught, and warns if many are hard to read."""
        if not records:
            return np.zeros((0, self.width), np.float32)
        if self.settings.pairs:
            return self.network.features(self.readable(records, self.tokens(records)))
        boilerplate, is_mail = version.table.boilerplate, version.settings.email
        mixtures = [passages.mixture(passages.read(x.text, boilerplate, is_mail)) for x in records]
        texts = passages.texts(mixtures)
        tokens = dict(zip(texts, self.tokens(list(map(Record.of_text, texts))), strict=True))
        self.readable(records, [tokens[parts[0][0]] for parts in mixtures])
        found = self.network.features(list(tokens.values()))
        by_text = dict(zip(texts, found, strict=True))
        return passages.mixed(mixtures, by_text, lambda x: self._courtesies.substance(x))

    @functools.cached_property
    def _courtesies(self) -> Courtesies:
        return Courtesies.of(self.network, self.template)

    def readable(self, records: Sequence[Record], rows: list[TokenRow]) -> list[TokenRow]:
        """Passes the records' tokens on, after any warning."""
        is_hard = [row.legibility != "good" for row in rows]
        warn_if_hard_to_read(records, is_hard, self.template.tokenizer)
        return rows

    def names(self, classes: Sequence[ClassEntry]) -> list[TokenRow]:
        """Gives a row for each class that spells its name, and its description if it has one."""
        named = [(entry.name, entry.description) for entry in classes]
        return spelling.rows(named, self.settings.pairs, self.template, self.description["window"])

    def _write(self, folder: Path) -> None:
        from cl_jax.learner.translation import networks

        networks.write(self.in_jax.network, folder / programs.PROGRAM)
        self.in_jax.template.tokenizer.backend.save(str(folder / "tokenizer.json"), pretty=False)
        (folder / _DESCRIPTION).write_text(json.dumps(self.in_jax.description()))
        del self.in_jax  # Its weights would only take memory.
