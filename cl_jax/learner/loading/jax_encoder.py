"""A saved model's encoder in JAX: for a method that trains, an accelerator, or an export."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np

from cl_jax.core.arrays import Params, PyTree
from cl_jax.core.rows import Rows
from cl_jax.data import prompts
from cl_jax.learner.storage.version import Settings
from cl_jax.method import Method, Prompt, Sizes, State
from cl_jax.methods import settings as method_settings
from cl_jax.models import hub, pretrained
from cl_jax.models.heads.discriminant import Discriminant
from cl_jax.models.pretrained import Pretrained
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.tokens.templates import Template, TokenRow
from cl_jax.runtime.tokens.tokenizer import Tokenizer
from cl_jax.training import states, stored, weights
from cl_jax.training.devices import Devices
from cl_jax.training.jit_network import JitNetwork
from cl_jax.training.scoring import Scoring
from cl_jax.training.trainer import Trainer

# Stored features depend on these two, so they are part of the format.
_USUAL_WINDOW = 128
LONGEST_WINDOW = 512
_SMALLEST = Sizes(classes=16, rows=256)
_SCORED_AT_ONCE = 16
_SCORED_AT_ONCE_ON_ACCELERATOR = 1024


def capacities(classes: int, rows: int) -> Sizes:
    """Makes room for what is taught. A capacity doubles when full, so that few updates compile."""

    def power_of_two(count: int) -> int:
        return 1 << max(count - 1, 0).bit_length()

    return Sizes(
        max(power_of_two(classes), _SMALLEST.classes), max(power_of_two(rows), _SMALLEST.rows)
    )


class JaxEncoder:
    """The tokenizer, the pretrained weights and the programs that all versions of a model share.

    A kind that reads other features than the method's overrides `prompt` to `description`.

    Attributes:
      trains: whether the method changes the encoder.
      keeps_tokens: whether the method may need a taught row's tokens again.
      network: it runs the pretrained weights.
    """

    def __init__(self, settings: Settings, folder: Path) -> None:
        self.settings = settings
        recipe = settings.encoder.recipe
        self.method: Method = method_settings.build(settings.method)
        prompt = dataclasses.replace(self.prompt(), prefix=recipe.prefix)
        tokenizer = self.reading_through(hub.load_tokenizer(folder, recipe.lower_case))
        self.template = Template(prompt, tokenizer)
        self._whole_model = self._load_model(folder)
        self.model = self.view(self._whole_model)
        self.no_rows = Rows.from_tokens([], 0, self.model.window)

        self.devices = devices = Devices()
        params = self.model.init(0, self.no_rows, devices.arithmetic)
        trainable = self.method.setup(self.model, _SMALLEST).trainable
        self._pretrained, frozen = weights.partition(params, trainable, self.model.lower)
        self.frozen = devices.replicate(frozen)
        self.network = JitNetwork(self.model, weights.merge(self._pretrained, self.frozen))
        self.trains = bool(self._pretrained)
        # A frozen encoder's features never go stale, so it may need no text again.
        self.blank = self._blank(_SMALLEST)
        self.has_discriminant = isinstance(self.blank.head, Discriminant)
        accumulates = self.blank.head.accumulates
        self.keeps_tokens = self.trains or not accumulates or self.blank.memory.capacity > 0
        # A long text is read in windows, or only in its first if the model keeps tokens.
        self._has_one_window = settings.pairs or self.keeps_tokens
        self.most_tokens: int = (
            self.model.window if self._has_one_window else settings.kind_settings["text_tokens"]
        )

    def prompt(self) -> Prompt:
        return self.method.prompt()

    def window(self) -> int:
        return min(self.settings.encoder.recipe.length or _USUAL_WINDOW, LONGEST_WINDOW)

    def reading_through(self, tokenizer: Tokenizer) -> Tokenizer:
        return tokenizer

    def view(self, model: Pretrained) -> Pretrained:
        return cast(Pretrained, self.method.view(model))

    def description(self) -> dict[str, Any]:
        """Gives what it takes to use the network without JAX, as JSON."""
        return {
            "window": self.model.window,
            "most_tokens": self.most_tokens,
            "width": self.model.width,
            "lower_width": getattr(self.blank.head, "lower_width", 0),
            "trains": self.trains,
            "prompt": dataclasses.asdict(self.template.prompt),
            "special_tokens": self.template.tokenizer.special._asdict(),
            "reading": self.settings.kind_settings.get("reading"),
        }

    @functools.cached_property
    def trainer(self) -> Trainer:
        trainer = Trainer(
            self._whole_model, self.method, _SMALLEST, self.devices, reuse_lower=False
        )
        trainer.encoder.frozen = self.frozen
        return trainer

    def network_of(self, trained: Params) -> JitNetwork:
        """All versions of a frozen encoder share theirs."""
        if not self.trains:
            return self.network
        return self.network.with_params(weights.merge(self.devices.replicate(trained), self.frozen))

    def state(self, arrays: Mapping[str, np.ndarray], sizes: Sizes) -> State:
        """Lays out a stored state, or with no arrays a blank one, for these capacities."""
        blank = self._blank(sizes)
        try:
            return states.place(stored.fill(blank, arrays) if arrays else blank, self.devices)
        except stored.Mismatch as error:
            name = self.settings.method["name"]
            raise UserError(
                f"The saved model does not fit {name} as it is now: {error}."
            ) from error

    def padded(self, tokens: Sequence[TokenRow]) -> Rows:
        if not tokens:
            return self.no_rows
        return prompts.as_rows(tokens, 0, self.model.window if self._has_one_window else None)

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
            recipe=record.recipe,
            lead=self.template.lead,
        )
        # The model says which files it read, and that may include a stray `model_old.safetensors`.
        files = [name for name in sorted(record.sha256) if fnmatch(name, "model*.safetensors")]
        return dataclasses.replace(model, weight_files=tuple(files))


class MethodScores:
    """A method's own way to score: `function(arrays, features)` gives `[n, classes]`."""

    def __init__(
        self,
        function: Callable[[PyTree, jax.Array], jax.Array],
        arrays: PyTree,
        encoder: JaxEncoder,
    ) -> None:
        self.function, self.arrays = function, encoder.devices.replicate(arrays)
        size = _SCORED_AT_ONCE_ON_ACCELERATOR if encoder.model.plan.accelerated else _SCORED_AT_ONCE
        self._scoring = Scoring(function, encoder.devices, size)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self._scoring((self.arrays,), features))
