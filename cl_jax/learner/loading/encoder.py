"""A saved model's encoder, ready to run."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import cast

import numpy as np

from cl_jax import configs
from cl_jax.core.rows import Rows
from cl_jax.data import prompts, readers
from cl_jax.decision.best_token import Names
from cl_jax.heads.discriminant import Discriminant
from cl_jax.heads.scorer import Geometry
from cl_jax.inference.devices import Devices
from cl_jax.inference.engine import Engine, Weights
from cl_jax.inference.probes import Prober
from cl_jax.inference.sentences import SentenceEngine
from cl_jax.method import Method, Sizes, State
from cl_jax.methods.analytic import AnalyticFromWordsUp, AnalyticInOnePass
from cl_jax.models import hub, pretrained
from cl_jax.models.pretrained import Pretrained
from cl_jax.models.sentences import SentenceModel
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.one_pass.negation import Negation
from cl_jax.runtime.one_pass.words import WordReader
from cl_jax.runtime.records.parsing import require_kind
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.tokens.templates import Template, TokenRow
from cl_jax.storage.classes import ClassEntry, ClassTable
from cl_jax.storage.version import Settings, Version
from cl_jax.training import states, stored, weights
from cl_jax.training.trainer import Trainer

# Stored features depend on these three, so they are part of the format.
_USUAL_WINDOW = 128
_LONGEST_WINDOW = 512
_TEXT_TOKENS = 4096
_SMALLEST = Sizes(classes=16, rows=256)
_DECIDING = "kind", "encoder", "method", "several_labels", "one_pass"


def capacities(classes: int, rows: int) -> Sizes:
    """Makes room for what is taught. A capacity doubles when full, so that few updates compile."""

    def power_of_two(count: int) -> int:
        return 1 << max(count - 1, 0).bit_length()

    return Sizes(
        max(power_of_two(classes), _SMALLEST.classes), max(power_of_two(rows), _SMALLEST.rows)
    )


class LoadedEncoder:
    """The tokenizer, the pretrained weights and the programs that all versions of a model share.

    Making one imports the settings' method, so a user's method must have been named by the user.

    Attributes:
      trains: whether the method changes the encoder.
      keeps_tokens: whether the method may need a taught row's tokens again.
      has_own_scores: whether the method scores in a way of its own, rather than by its head.
      lock: for the trainer, which one thread uses at a time.
    """

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._settings = settings
        recipe = settings.encoder.recipe
        self.method = configs.resolve({"method": settings.method}).build_method()
        if settings.several_labels:
            self.method = AnalyticFromWordsUp(**vars(self.method))
        if settings.one_pass:
            self.method = AnalyticInOnePass(**vars(self.method))
        self.has_own_scores = type(self.method).scores is not Method.scores
        prompt = dataclasses.replace(self.method.prompt(), prefix=recipe.prefix)
        self.template = Template(prompt, hub.load_tokenizer(folder, recipe.lower_case))
        self._whole_model = self._load_model(folder)
        self.model = cast(Pretrained, self.method.view(self._whole_model))
        self.engine = (
            SentenceEngine(self.model, Devices(), Negation.of(self.template.tokenizer))
            if isinstance(self.model, SentenceModel)
            else Engine(self.model, Devices())
        )
        self.no_rows = Rows.from_tokens([], 0, self.model.window)
        self.lock = threading.RLock()

        devices = self.engine.devices
        params = self.model.init(0, self.no_rows, devices.arithmetic)
        trainable = self.method.setup(self.model, _SMALLEST).trainable
        self._pretrained, frozen = weights.partition(params, trainable, self.model.lower)
        self._frozen = devices.replicate(frozen)
        self._frozen_weights = Weights(self._frozen)
        self.trains = bool(self._pretrained)
        # A frozen encoder's features never go stale, so it may need no text again.
        blank = self._blank(_SMALLEST)
        self.keeps_tokens = self.trains or not blank.head.accumulates or blank.memory.capacity > 0
        # A long text is read in windows, or only in its first if the model keeps tokens.
        self._has_one_window = settings.pairs or self.keeps_tokens
        self.most_tokens = self.model.window if self._has_one_window else _TEXT_TOKENS

    @functools.cached_property
    def trainer(self) -> Trainer:
        devices = self.engine.devices
        trainer = Trainer(self._whole_model, self.method, _SMALLEST, devices, self.engine)
        trainer.encoder.frozen = self._frozen
        return trainer

    @functools.cached_property
    def prober(self) -> Prober:
        return Prober(self.model, self._frozen, self.engine.devices)

    def read_names(self, classes: ClassTable, state: State) -> Names:
        """Gives the names of a model of several labels a row, whose head has their features."""
        features = np.asarray(cast(Discriminant, state.head).names)[list(classes.ids().values())]
        return Names(features, self.prober.token_states(self.names([*classes.by_name.values()])))

    def serves(self, settings: Settings) -> bool:
        return all(getattr(settings, key) == getattr(self._settings, key) for key in _DECIDING)

    @contextlib.contextmanager
    def teaching(self) -> Iterator[WordReader | None]:
        """Holds the lock. For a model of documents, it gives what reads their words."""
        with self.lock, contextlib.ExitStack() as stack:
            reader = None
            if isinstance(self.engine, SentenceEngine):
                passes = stack.enter_context(self.engine.teaching(self._frozen))
                reader = WordReader(passes, self.template.tokenizer, self.model.window)
            yield reader

    def weights(self, state: State) -> Weights:
        """Gives a state's whole params. All versions of a frozen encoder share theirs."""
        if not self.trains:
            return self._frozen_weights
        return Weights(weights.merge(state.weights, self._frozen))

    def state(self, arrays: Mapping[str, np.ndarray], sizes: Sizes) -> State:
        """Lays out a stored state, or with no arrays a blank one, for these capacities."""
        blank = self._blank(sizes)
        try:
            return states.place(
                stored.fill(blank, arrays) if arrays else blank, self.engine.devices
            )
        except stored.Mismatch as error:
            name = self._settings.method["name"]
            raise UserError(
                f"The saved model does not fit {name} as it is now: {error}."
            ) from error

    def state_of(self, version: Version) -> State:
        """Gives a version's state, which scores as it did when it was saved."""
        sizes = capacities(version.classes.ids_issued, len(version.taught.labelled))
        state = self.state(version.state, sizes)
        return state.with_head(state.head.at_revision(version.settings.revision))

    def geometry(self, state: State) -> Geometry:
        """Gives the space in which a state's rows are compared."""
        return state.head.geometry(self.method.centres(state))

    def scores_by_geometry(self, state: State) -> bool:
        return state.head.scores_by_geometry and not self.has_own_scores

    def tokens(self, records: Sequence[Record]) -> list[TokenRow]:
        require_kind(records, self._settings.pairs)
        return self.template.rows(records, self.most_tokens)

    def padded(self, tokens: Sequence[TokenRow], labels: Sequence[int] | int = 0) -> Rows:
        return prompts.as_rows(tokens, labels, self.model.window if self._has_one_window else None)

    def rows(self, records: Sequence[Record], labels: Sequence[int] | int = 0) -> Rows:
        return self.padded(self.tokens(records), labels)

    def unlabelled(self) -> Rows | None:
        """Gives the rows of the method's `unlabelled_file`."""
        path = self.method.unlabelled_file()
        return None if path is None else self.rows(readers.unlabelled(path, self._settings.pairs))

    def names(self, classes: Sequence[ClassEntry]) -> Rows:
        """Gives a row for each class that spells its name, and its description if it has one."""
        names = {entry.id: entry.name for entry in classes}
        descriptions = {entry.id: entry.description for entry in classes if entry.description}
        return prompts.tokenize_names(
            names, self._settings.pairs, self.template, self.model.window, descriptions
        )

    def _blank(self, sizes: Sizes) -> State:
        setup = self.method.setup(self.model, sizes)
        return states.blank(setup, sizes, self.model.width, self._pretrained, self.model.window)

    def _load_model(self, folder: Path) -> Pretrained:
        record = self._settings.encoder
        window = min(record.recipe.length or _USUAL_WINDOW, _LONGEST_WINDOW)
        model = pretrained.load(
            folder,
            self._settings.pairs,
            _LONGEST_WINDOW if self._settings.one_pass else window,
            dropout=self.method.encoder_dropout(),
            packed=False,
            recipe=record.recipe,
            lead=self.template.lead,
        )
        # A model in format 1 may have read a stray `model_old.safetensors` too, and says so.
        files = [name for name in sorted(record.sha256) if fnmatch(name, "model*.safetensors")]
        return dataclasses.replace(model, weight_files=tuple(files))
