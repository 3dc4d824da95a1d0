"""Training the encoder of a model of documents on new sentences, under gradient correction."""

import functools
import math
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cl_jax import steps, transforms
from cl_jax._util import progress
from cl_jax._util.compiler import Program
from cl_jax.core.arrays import Params, PyTree
from cl_jax.core.rows import Batch
from cl_jax.data import packing
from cl_jax.learner.kinds.documents import examples, objective
from cl_jax.learner.kinds.documents.encoder import DocumentsEncoder
from cl_jax.learner.kinds.documents.examples import Example
from cl_jax.learner.kinds.documents.objective import Annotated
from cl_jax.methods.agckd_plus import AgckdPlus
from cl_jax.runtime.errors import UserError
from cl_jax.training import weights

_WARM_UP = 0.1
_HEADS_RATE = 5e-4
_PROTECTED_DIRECTIONS = 64
_PROTECTED_A_PACK = 32


class Training:
    """One update: it starts from the `trained` weights, and protects the `earlier` examples."""

    def __init__(
        self, encoder: DocumentsEncoder, trained: Params, earlier: Sequence[Example]
    ) -> None:
        self._model, self._frozen = encoder.model, encoder.frozen
        self._method = method = cast(AgckdPlus, encoder.method)
        self._trained = trained
        self._earlier = earlier if method.correction else []
        adamw = optax.adamw(method.learning_rate, weight_decay=method.weight_decay)
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), adamw)
        if self._earlier:
            optimizer = transforms.gradient_correction(
                optimizer, True, _PROTECTED_DIRECTIONS, stacked=self._model.stacked
            )
        self._optimizers = {"encoder": optimizer, "heads": optax.adam(_HEADS_RATE)}

    def run(self, new: Sequence[Example], epochs: int, rng: np.random.Generator) -> Params:
        """Gives the weights that train, after so many passes over the `new` examples."""
        model = self._model
        heads = {
            "words": objective.new_head(
                model.word_width, examples.joined([e.words for e in new]), rng
            ),
            "pairs": objective.new_head(model.width, examples.joined([e.pairs for e in new]), rng),
        }
        parts = jax.tree.map(jnp.array, {"encoder": self._trained, "heads": heads})
        states = {name: tx.init(parts[name]) for name, tx in self._optimizers.items()}
        if self._earlier:
            states["encoder"] = self._protected(states["encoder"])
        lower = self._lower_states(new)
        orders = [rng.permutation(len(new)) for _ in range(epochs)]
        batches = [batch for x in orders for batch in examples.batches(new, model.window, x)]
        step = Program("documents", self._step, functools.partial(jax.jit, donate_argnums=(0, 1)))
        with progress.bar("training", len(batches), "step") as bar:
            for number, batch in enumerate(batches):
                known = examples.annotated(_with_states(batch, lower), new, rng)
                done = (number + 1) / (len(batches) + 1)
                scale = np.float32(min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)))
                key = rng.integers(2**32, size=2, dtype=np.uint32)
                parts, states, loss = step(parts, states, self._frozen, known, key, scale)
                if not math.isfinite(loss):
                    raise UserError(
                        f"The loss is non-finite at step {number + 1}. Nothing was saved. Try a "
                        "lower learning rate."
                    )
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                bar.update(1)
        return parts["encoder"]

    def _step(
        self,
        parts: PyTree,
        states: PyTree,
        frozen: Params,
        known: Annotated,
        key: jax.Array,
        scale: jax.Array,
    ) -> tuple[PyTree, PyTree, jax.Array]:
        def loss(parts: PyTree) -> tuple[jax.Array, jax.Array]:
            params = weights.merge(parts["encoder"], frozen)
            dropout = jax.random.wrap_key_data(key, impl="threefry2x32")
            words, attention, _ = self._model.insides(params, known.batch, dropout)
            value = objective.loss(parts["heads"], words, attention, known, self._model.parts)
            return value[None], jnp.ones(1)

        return steps.train_step(loss, steps.separately(self._optimizers, scale))(parts, states)

    def _lower_states(self, some: Sequence[Example]) -> dict[int, np.ndarray]:
        """Runs the layers that never train, once for each example."""
        program, found = Program("lower layers", self._model.lower_states), {}
        for batch in examples.batches(some, self._model.window, np.arange(len(some))):
            states = np.asarray(program(self._frozen, batch))
            for row, pack, start in packing.places(batch):
                found[row] = states[pack, start : start + len(some[row].tokens)].astype(np.float16)
        return found

    def _protected(self, state: optax.OptState) -> optax.OptState:
        """Protects what each kernel is given at the entities of the earlier examples."""

        def protect(state: PyTree, params: Params, batch: Batch, is_real: jax.Array) -> PyTree:
            def rows(x: jax.Array) -> jax.Array:  # [(layers,) packs, slots, d_in]
                x = x * jnp.broadcast_to(is_real[..., None], x.shape)
                return x.reshape(*x.shape[:-3], -1, x.shape[-1])

            inputs = self._model.kernel_inputs(params, batch, None)
            return transforms.protect(state, jax.tree.map(rows, inputs), keep=True)

        program = Program("protection", protect, functools.partial(jax.jit, donate_argnums=0))
        params, earlier = jax.device_put(weights.merge(self._trained, self._frozen)), self._earlier
        for batch in examples.batches(earlier, self._model.window, np.arange(len(earlier))):
            is_entity = np.zeros(batch.tokens.shape, bool)
            for row, pack, start in packing.places(batch):
                is_entity[pack, start + np.flatnonzero(earlier[row].entity_tokens())] = True
            places = np.argsort(~is_entity, kind="stable")[:, :_PROTECTED_A_PACK].astype(np.int32)
            is_real = np.take_along_axis(is_entity, places, axis=1).astype(np.float32)
            state = program(state, params, batch._replace(readout=places), is_real)
        return state


def _with_states(batch: Batch, lower: dict[int, np.ndarray]) -> Batch:
    states = np.zeros((*batch.tokens.shape, lower[0].shape[1]), np.float32)
    for row, pack, start in packing.places(batch):
        states[pack, start : start + len(lower[row])] = lower[row]
    return batch._replace(states=states)
