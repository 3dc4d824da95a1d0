"""A pretrained encoder that reads a whole sentence, for all its entities and pairs."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from cl_jax._util.compiler import Arithmetic
from cl_jax.core.arrays import Params
from cl_jax.core.rows import Batch, Rows
from cl_jax.data import packing
from cl_jax.models import hub
from cl_jax.models.features import Features, Tap
from cl_jax.models.pretrained import Pretrained
from cl_jax.runtime.documents.negation import Negation
from cl_jax.runtime.documents.passes import Part, pair_parts
from cl_jax.runtime.documents.reading import Reading

_TAGGER = "tagger"


@dataclasses.dataclass(frozen=True)
class SentenceModel(Pretrained):
    """A pretrained encoder whose feature is a pair's, made from its sentence's `Insides`.

    Attributes:
      tags: the names of the tags, such as `B-PER`, if its own tagger is heard.
    """

    negation: Negation | None = None
    tags: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Pretrained, reading: Reading, *, trains: bool) -> "SentenceModel":
        """The top sixth of the layers is not run, and the lowest third never trains.

        Saved models depend on these choices.
        """
        top = math.ceil(model.depth * 5 / 6)
        blueprint = dataclasses.replace(
            model.blueprint,
            features=Features((Tap("mean", top, None),), model.depth // 3 if trains else 0),
            states_layer=top if trains else math.ceil(model.depth * 2 / 3),
            attention_layers=range(model.depth // 3 + 1, top + 1),
        )
        tags = hub.tag_names(model.folder) if reading.hears_tagger else ()
        fields = vars(dataclasses.replace(model, blueprint=blueprint))
        return cls(**fields, negation=reading.negation, tags=tags)

    @property
    def width(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def word_width(self) -> int:
        return self.blueprint.architecture.width

    @functools.cached_property
    def parts(self) -> list[Part]:
        heads = self._attention_heads()
        return pair_parts(self.word_width, heads, self.negation)

    def init(self, seed: int, rows: Rows, arithmetic: Arithmetic) -> Params:
        params = super().init(seed, rows, arithmetic)
        if not self.tags:
            return params
        read = hub.open_weights(self.folder, self.weight_files or hub.weight_files(self.folder))
        kernel = np.ascontiguousarray(read("classifier.weight").T)
        return params | {_TAGGER: {"weights": kernel, "bias": read("classifier.bias")}}

    def lower_states(self, params: Params, batch: Batch) -> jax.Array:
        return self._apply(params, batch, until="lower")

    def insides(
        self, params: Params, batch: Batch, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Gives the fields of `Insides`, each with a first axis of packs. A key means training."""
        rngs = None if key is None else {"dropout": key}
        states, attention, top = self._apply(params, batch, train=key is not None, rngs=rngs)
        if not self.tags:
            return states, attention, states[..., :0]
        tagger = params[_TAGGER]
        chances = jax.nn.softmax(top @ tagger["weights"] + tagger["bias"][None, None])
        places = np.array([[tag[:2] == f"{place}-" for place in "BI"] for tag in self.tags])
        return states, attention, chances @ jnp.asarray(places, jnp.float32)

    def outputs(self, params: Params, **inputs: jax.Array) -> dict[str, jax.Array]:
        found = self.insides(params, Batch(**inputs, rows=inputs["readout"]))
        named = zip(("states", "attention", "tags"), found, strict=True)
        return {name: array for name, array in named if array.shape[-1] != 0}

    def _attention_heads(self) -> int:
        """Only running a layer tells how many heads an architecture has, unless it says."""
        if heads := getattr(self.blueprint.architecture, "heads", None):
            return int(heads * len(self.blueprint.attention_layers))
        no_rows = Rows.from_tokens([], 0, 2)
        batch = packing.one_per_pack(no_rows, [], 1, 1)
        return int(jax.eval_shape(self._apply, self.outline(no_rows), batch)[1].shape[1])
