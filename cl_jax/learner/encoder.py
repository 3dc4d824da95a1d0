"""A saved model's encoder, ready to run."""

import dataclasses
import threading
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import cast

import numpy as np

from cl_jax import configs
from cl_jax._util.errors import UserError
from cl_jax.core.rows import Rows
from cl_jax.data import prompts, readers
from cl_jax.data.readers import Record
from cl_jax.data.readers.records import require_kind
from cl_jax.data.templates import Template, TokenRow
from cl_jax.learner.snapshot import Header
from cl_jax.method import Sizes, State
from cl_jax.models import hub, pretrained
from cl_jax.models.pretrained import Pretrained
from cl_jax.training import stored
from cl_jax.training.prediction import Programs, Reader
from cl_jax.training.sharding import Devices
from cl_jax.training.trainer import Trainer

# Stored features depend on these, so they are part of the format.
_WINDOW, _LONGEST_WINDOW, _TEXT_TOKENS = 128, 512, 4096
_SMALLEST = Sizes(classes=16, rows=256)


def capacities(classes: int, rows: int) -> Sizes:
    """Room for what is taught. A capacity doubles when it is full, so that few updates compile."""
    doubled = (1 << max(count - 1, 0).bit_length() for count in (classes, rows))
    return Sizes(*map(max, doubled, dataclasses.astuple(_SMALLEST)))


class LoadedEncoder:
    """The tokenizer, the pretrained weights and the programs that all versions of a model share.

    Making one imports the header's method, so a user's own must have been named by the user.

    Attributes:
      trains: whether the method changes the encoder.
      lock: for `state`, `reader` and the trainer, which one thread uses at a time.
    """

    def __init__(self, header: Header, folder: Path) -> None:
        self._header, self._pairs, recipe = header, header.kind == "relation", header.encoder.recipe
        self.method = configs.resolve({"method": header.method}).build_method()
        prompt = dataclasses.replace(self.method.prompt(), prefix=recipe.prefix)
        self.template = Template(prompt, hub.load_tokenizer(folder, recipe.lower_case))
        model = pretrained.load(
            folder,
            self._pairs,
            min(recipe.length or _WINDOW, _LONGEST_WINDOW),
            dropout=self.method.encoder_dropout(),
            packed=False,
            recipe=recipe,
            lead=self.template.lead,
        )
        # The first release read a stray `model_old.safetensors` too, and recorded that it did.
        read = (
            name for name in sorted(header.encoder.sha256) if fnmatch(name, "model*.safetensors")
        )
        model = dataclasses.replace(model, weight_files=tuple(read))
        self._length = model.window
        self.trainer = Trainer(model, self.method, _SMALLEST, Devices(), reuse_lower=False)
        self.no_rows = Rows.from_tokens([], 0, self._length)
        self._pretrained = self.trainer.first_weights(0, self.no_rows)
        self.trains = bool(self._pretrained)
        # A frozen encoder's features never go stale, so it may need no text again.
        blank = self.trainer.blank({}, self._length)
        self.keeps_tokens = self.trains or not blank.head.accumulates or blank.memory.capacity > 0
        # A long text is read in windows, or only in its first if the model keeps tokens.
        self.most_tokens = self._length if self._pairs or self.keeps_tokens else _TEXT_TOKENS
        self.lock, self._reader = threading.RLock(), cast(Reader | None, None)
        viewed, options = (
            cast(Pretrained, self.trainer.model),
            self.trainer.encoder.inference.options,
        )
        self._programs = Programs(viewed, self.trainer.devices, options)

    def reader(self, state: State) -> Reader:
        """For a state's weights. All versions of a frozen encoder share one."""
        if self.trains or self._reader is None:
            self._reader = Reader(self._programs, self.trainer.encoder.params(state))
        return self._reader

    def serves(self, header: Header) -> bool:
        own = self._header
        return (header.kind, header.encoder, header.method) == (own.kind, own.encoder, own.method)

    def state(self, arrays: Mapping[str, np.ndarray], sizes: Sizes) -> State:
        """A stored state, or with no arrays a blank one, laid out for these capacities."""
        if sizes != self.trainer.sizes:
            self.trainer.resize(sizes)
        blank = self.trainer.blank(self._pretrained, self._length)
        try:
            return self.trainer.place(stored.fill(blank, arrays) if arrays else blank)
        except stored.Mismatch as error:
            name = self._header.method["name"]
            raise UserError(
                f"The saved model does not fit {name} as it is now: {error}."
            ) from error

    def tokens(self, records: Sequence[Record]) -> list[TokenRow]:
        require_kind(records, self._pairs)
        return self.template.rows(records, self.most_tokens)

    def padded(self, tokens: Sequence[TokenRow], labels: Sequence[int] | int = 0) -> Rows:
        fixed = self._pairs or self.keeps_tokens
        return prompts.as_rows(tokens, labels, self._length if fixed else None)

    def rows(self, records: Sequence[Record], labels: Sequence[int] | int = 0) -> Rows:
        return self.padded(self.tokens(records), labels)

    def unlabelled(self) -> Rows | None:
        """The rows of the method's `unlabelled_file`."""
        path = self.method.unlabelled_file()
        return None if path is None else self.rows(readers.unlabelled(path, self._pairs))

    def names(self, names: dict[int, str]) -> Rows:
        return prompts.tokenize_names(names, self._pairs, self.template, self._length)
