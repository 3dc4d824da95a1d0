"""A pretrained encoder that reads a whole sentence, for all its entities and pairs."""

import dataclasses
import functools
import math

import jax

from cl_jax.core.arrays import Params
from cl_jax.core.rows import Batch, Rows
from cl_jax.data import packing
from cl_jax.models.features import Features, Tap
from cl_jax.models.network import Network
from cl_jax.models.pretrained import Pretrained
from cl_jax.runtime.one_pass.passes import Part, pair_parts


class SentenceModel(Pretrained):
    """A pretrained encoder whose feature is a pair's, made from its sentence's `Insides`."""

    @classmethod
    def of(cls, model: Pretrained) -> "SentenceModel":
        """The top sixth of the layers is not run. Saved models depend on these choices."""
        top = math.ceil(model.depth * 5 / 6)
        blueprint = dataclasses.replace(
            model.blueprint,
            features=Features((Tap("mean", top, None),)),
            states_layer=math.ceil(model.depth * 2 / 3),
            attention_layers=range(model.depth // 3 + 1, top + 1),
        )
        return dataclasses.replace(cls(**vars(model)), blueprint=blueprint)

    @property
    def width(self) -> int:
        return sum(part.size for part in self.parts)

    @functools.cached_property
    def parts(self) -> list[Part]:
        """Only running a layer tells how many heads an architecture has."""
        batch = packing.one_per_pack(Rows.from_tokens([], 0, 2), [], 1, 1)
        (states, attention), _ = jax.eval_shape(
            lambda: Network(self.blueprint).init_with_output(jax.random.key(0), batch)
        )
        return pair_parts(states.shape[-1], attention.shape[1])

    def insides(self, params: Params, batch: Batch) -> tuple[jax.Array, jax.Array]:
        """Gives `[packs, tokens, width]` states and `[packs, heads, tokens, tokens]` attention."""
        return self._apply(params, batch)
