"""A saved model's encoder, ready to run."""

import dataclasses
import functools
import threading
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import cast

import numpy as np

from cl_jax import configs
from cl_jax.core.rows import Rows
from cl_jax.data import prompts, readers
from cl_jax.learner.loading import presets
from cl_jax.learner.loading.verifier import LoadedVerifier
from cl_jax.learner.storage.classes import ClassEntry
from cl_jax.learner.storage.version import EncoderRecord, Settings
from cl_jax.method import Method, Sizes, State
from cl_jax.models import hub, pretrained
from cl_jax.models.pretrained import Pretrained
from cl_jax.runtime import mail
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.legibility import warn_if_hard_to_read
from cl_jax.runtime.records.parsing import require_kind
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.tokens.templates import Prompt, Template, TokenRow
from cl_jax.runtime.tokens.tokenizer import Tokenizer
from cl_jax.training import states, stored, weights
from cl_jax.training.devices import Devices
from cl_jax.training.engine import Engine, Weights
from cl_jax.training.trainer import Trainer

# Stored features depend on these two, so they are part of the format.
_USUAL_WINDOW = 128
LONGEST_WINDOW = 512
# A new model embeds so much of a text. On training rows, more made no data set more accurate, and
# half as much helped on issues but cost 20 Newsgroups over half a point.
TEXT_TOKENS = 512
_SMALLEST = Sizes(classes=16, rows=256)
_DECIDING = "kind", "pairs", "encoder", "method", "email", "own"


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
    A kind that reads other features than the method's overrides `prompt` to `new_engine`.

    Attributes:
      trains: whether the method changes the encoder.
      keeps_tokens: whether the method may need a taught row's tokens again.
      lock: for the trainer, which one thread uses at a time.
    """

    def __init__(self, settings: Settings, folder: Path) -> None:
        self.settings = settings
        recipe = settings.encoder.recipe
        self.method: Method = configs.resolve({"method": settings.method}).build_method()
        prompt = dataclasses.replace(self.prompt(), prefix=recipe.prefix)
        tokenizer = self.reading_through(hub.load_tokenizer(folder, recipe.lower_case))
        self.template = Template(prompt, tokenizer)
        self._whole_model = self._load_model(folder)
        self.model = self.view(self._whole_model)
        self.engine = self.new_engine()
        self.no_rows = Rows.from_tokens([], 0, self.model.window)
        self.lock = threading.RLock()

        devices = self.engine.devices
        params = self.model.init(0, self.no_rows, devices.arithmetic)
        trainable = self.method.setup(self.model, _SMALLEST).trainable
        self._pretrained, frozen = weights.partition(params, trainable, self.model.lower)
        self.frozen = Weights(devices.replicate(frozen))
        self.trains = bool(self._pretrained)
        # A frozen encoder's features never go stale, so it may need no text again.
        self.blank = self._blank(_SMALLEST)
        accumulates = self.blank.head.accumulates
        self.keeps_tokens = self.trains or not accumulates or self.blank.memory.capacity > 0
        # A long text is read in windows, or only in its first if the model keeps tokens.
        self._has_one_window = settings.pairs or self.keeps_tokens
        self.most_tokens: int = (
            self.model.window if self._has_one_window else settings.own["text_tokens"]
        )

    def prompt(self) -> Prompt:
        return self.method.prompt()

    def window(self) -> int:
        return min(self.settings.encoder.recipe.length or _USUAL_WINDOW, LONGEST_WINDOW)

    def reading_through(self, tokenizer: Tokenizer) -> Tokenizer:
        return tokenizer

    def view(self, model: Pretrained) -> Pretrained:
        return cast(Pretrained, self.method.view(model))

    def new_engine(self) -> Engine:
        return Engine(self.model, Devices())

    @functools.cached_property
    def trainer(self) -> Trainer:
        devices = self.engine.devices
        trainer = Trainer(self._whole_model, self.method, _SMALLEST, devices, self.engine)
        trainer.encoder.frozen = self.frozen.params
        return trainer

    @functools.cached_property
    def second_reader(self) -> LoadedVerifier | None:
        stored = self.settings.own.get("verifier")
        if not stored:
            return None
        return LoadedVerifier(presets.find(EncoderRecord(**stored), pairs=True, copy=None))

    def serves(self, settings: Settings) -> bool:
        return all(getattr(settings, key) == getattr(self.settings, key) for key in _DECIDING)

    def features(self, rows: Rows) -> np.ndarray:
        """Gives `[n, width]` from an encoder that does not train. No row changes another's."""
        if not len(rows):
            return np.zeros((0, self.model.width), np.float32)
        return self.engine.features(self.frozen.params, rows)

    def weights(self, state: State) -> Weights:
        """Gives a state's whole params. All versions of a frozen encoder share theirs."""
        if not self.trains:
            return self.frozen
        return Weights(weights.merge(state.weights, self.frozen.params))

    def state(self, arrays: Mapping[str, np.ndarray], sizes: Sizes) -> State:
        """Lays out a stored state, or with no arrays a blank one, for these capacities."""
        blank = self._blank(sizes)
        try:
            return states.place(
                stored.fill(blank, arrays) if arrays else blank, self.engine.devices
            )
        except stored.Mismatch as error:
            name = self.settings.method["name"]
            raise UserError(
                f"The saved model does not fit {name} as it is now: {error}."
            ) from error

    def as_read(self, record: Record) -> Record:
        """Narrows an e-mail to its message."""
        if record.entities:
            return record
        message = mail.read(record.text, self.settings.email).message
        return record if message is record.text else dataclasses.replace(record, text=message)

    def tokens(self, records: Sequence[Record]) -> list[TokenRow]:
        require_kind(records, self.settings.pairs)
        return self.template.rows(records, self.most_tokens)

    def padded(self, tokens: Sequence[TokenRow]) -> Rows:
        if not tokens:
            return self.no_rows
        return prompts.as_rows(tokens, 0, self.model.window if self._has_one_window else None)

    def rows(self, records: Sequence[Record]) -> Rows:
        return self.padded(self.tokens(list(map(self.as_read, records))))

    def readable_rows(self, records: Sequence[Record]) -> Rows:
        """Takes rows to be taught `as_read`, and warns if many are hard to read."""
        tokens = self.tokens(records)
        warn_if_hard_to_read(
            records, [row.legibility != "good" for row in tokens], self.template.tokenizer
        )
        return self.padded(tokens)

    def unlabelled(self) -> Rows | None:
        """Gives the rows of the method's `unlabelled_file`."""
        path = self.method.unlabelled_file()
        return None if path is None else self.rows(readers.unlabelled(path, self.settings.pairs))

    def names(self, classes: Sequence[ClassEntry]) -> Rows:
        """Gives a row for each class that spells its name, and its description if it has one."""
        names = {entry.id: entry.name for entry in classes}
        descriptions = {entry.id: entry.description for entry in classes if entry.description}
        return prompts.tokenize_names(
            names, self.settings.pairs, self.template, self.model.window, descriptions
        )

    def _blank(self, sizes: Sizes) -> State:
        setup = self.method.setup(self.model, sizes)
        return states.blank(setup, sizes, self.model.width, self._pretrained, self.model.window)

    def _load_model(self, folder: Path) -> Pretrained:
        record = self.settings.encoder
        model = pretrained.load(
            folder,
            self.settings.pairs,
            self.window(),
            dropout=self.method.encoder_dropout(),
            packed=False,
            recipe=record.recipe,
            lead=self.template.lead,
        )
        # The model says which files it read, and that may include a stray `model_old.safetensors`.
        files = [name for name in sorted(record.sha256) if fnmatch(name, "model*.safetensors")]
        return dataclasses.replace(model, weight_files=tuple(files))
