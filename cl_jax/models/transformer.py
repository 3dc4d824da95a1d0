"""The IBCA paper's transformer classifier, trained from scratch."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from cl_jax._util.compiler import Arithmetic, Program
from cl_jax.core import plan
from cl_jax.core.arrays import Metric, Params
from cl_jax.core.plan import Plan
from cl_jax.core.rows import Batch, Rows
from cl_jax.data import packing
from cl_jax.models.features import Features, Pooling
from cl_jax.models.ibca import IBCA, SelfAttention, TestContext
from cl_jax.models.layers import dropout_key, record_input

# As in BERT. Each layer starts near the identity, and a rare word's few updates outweigh its noise.
_INIT = nn.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """The sizes of a transformer. `IBCA` describes the last three fields.

    Attributes:
      dropout: on the output of each attention and feed-forward block.
      word_dropout: the chance that training hides a token other than a row's first.
      ibca: whether the first layer's attention is `IBCA`.
    """

    vocabulary: int
    max_length: int
    width: int
    layers: int
    heads: int
    ffn_width: int
    dropout: float = 0.0
    attention_dropout: float = 0.0
    word_dropout: float = 0.0
    dtype: DTypeLike = jnp.float32
    ibca: bool = False
    context_rows: int = 1
    zero_probability: float = 0.3
    test_context: TestContext = "empty"


def _mean(x: jax.Array, mask: jax.Array) -> jax.Array:
    """`[B, L, D] -> [B, 1, D]` over real tokens."""
    share = mask / jnp.maximum(mask.sum(axis=1, keepdims=True), 1)
    return (x * share[..., None]).sum(axis=1, keepdims=True)


class _Layer(nn.Module):
    """A post-norm encoder layer with a ReLU feed-forward block."""

    config: TransformerConfig
    ibca: bool
    axis_name: str | None

    @nn.compact
    def __call__(
        self, x: jax.Array, mask: jax.Array, train: bool, saved: tuple[jax.Array, jax.Array] | None
    ) -> jax.Array:
        config = self.config
        norm = functools.partial(nn.LayerNorm, epsilon=1e-5, dtype=jnp.float32)
        dropout = nn.Dropout(config.dropout, deterministic=not train)

        def dense(name: str, width: int, inputs: jax.Array) -> jax.Array:
            record_input(self, (name,), _mean(inputs, mask))
            return nn.Dense(width, dtype=config.dtype, kernel_init=_INIT, name=name)(inputs)

        attention: Any = SelfAttention
        if self.ibca:
            attention = functools.partial(
                IBCA,
                context_rows=config.context_rows,
                zero_probability=config.zero_probability,
                test_context=config.test_context,
                axis_name=self.axis_name,
            )
        attention = attention(
            config.heads, config.attention_dropout, config.dtype, _INIT, name="attention"
        )
        record_input(self, ("attention", "query"), _mean(x, mask))
        x = norm(name="attention_norm")(x + dropout(attention(x, mask, train=train, saved=saved)))
        hidden = nn.relu(dense("ffn_in", config.ffn_width, x))
        return norm(name="ffn_norm")(x + dropout(dense("ffn_out", config.width, hidden)))


class Transformer(nn.Module):
    """Maps `[B, L]` tokens to the mean of their last-layer vectors, `[B, 1, D]`."""

    config: TransformerConfig
    axis_name: str | None = None

    @nn.compact
    def __call__(
        self,
        tokens: jax.Array,
        mask: jax.Array,
        train: bool = False,
        saved: tuple[jax.Array, jax.Array] | None = None,
    ) -> jax.Array:
        """`saved` is the tokens and the mask of the rows that make IBCA's saved context."""
        config = self.config
        table = functools.partial(nn.Embed, embedding_init=_INIT)
        words = table(config.vocabulary, config.width, name="words")
        places = table(config.max_length, config.width, name="positions")
        norm = nn.LayerNorm(1e-5, name="embedding_norm")

        def embed(ids: jax.Array) -> jax.Array:
            return norm(words(ids) + places(jnp.arange(ids.shape[1]))[None])

        if train and config.word_dropout:
            hidden = jax.random.bernoulli(self.make_rng("dropout"), config.word_dropout, mask.shape)
            mask &= ~hidden.at[:, 0].set(False)
        x, context = embed(tokens), saved and (embed(saved[0]), saved[1])
        for index in range(config.layers):
            layer = _Layer(config, config.ibca and not index, self.axis_name, name=f"layer_{index}")
            x = layer(x, mask, train, context)
        return _mean(x, mask)


@dataclasses.dataclass(frozen=True)
class TransformerClassifier:
    """A `Model`: the transformer on padded rows, with a linear layer as its classes."""

    config: TransformerConfig
    plan: Plan = dataclasses.field(default_factory=plan.current)
    head: Metric = "dot"
    pooling: Pooling = "mean"
    pretrained: bool = False
    lower: None = None

    @property
    def depth(self) -> int:
        return self.config.layers

    @property
    def width(self) -> int:
        return self.config.width

    @property
    def dtype(self) -> DTypeLike:
        return self.config.dtype

    @property
    def independent_rows(self) -> bool:
        return not self.config.ibca or self.config.test_context != "neighbour"

    def with_features(self, features: Features) -> "TransformerClassifier":
        return self

    def init(self, seed: int, rows: Rows, arithmetic: Arithmetic) -> Params:
        key = np.array([0, seed], np.uint32)
        draw = Program("first weights", self._draw, arithmetic=arithmetic)
        return draw(key, rows.tokens[:1]) | self._saved(rows, np.random.default_rng(key))

    def outline(self, rows: Rows) -> Params:
        drawn = jax.eval_shape(self._draw, np.zeros(2, np.uint32), rows.tokens[:1])
        return drawn | self._saved(rows, np.random.default_rng(0))

    def _draw(self, key: jax.Array, tokens: jax.Array) -> Params:
        wrapped = jax.random.wrap_key_data(key, impl="threefry2x32")
        return dict(Transformer(self.config).init(wrapped, tokens, tokens > 0)["params"])

    def _saved(self, rows: Rows, rng: np.random.Generator) -> Params:
        """The saved context: random training rows of the first task. Integers never train."""
        saved = rows[rng.integers(len(rows), size=max(self.config.context_rows, 1))]
        return {"saved": {"tokens": saved.tokens, "lengths": saved.lengths}}

    def stacked(self, params: Params) -> bool:
        return False

    def training_batch(self, rows: Rows, members: Sequence[int], size: int, shards: int) -> Batch:
        return packing.one_per_pack(rows, members, size, shards)

    def windows(self, rows: Rows) -> tuple[Rows, np.ndarray]:
        return rows, np.arange(len(rows))

    def inference_batches(self, rows: Rows, shards: int) -> Iterator[Batch]:
        # Who a row's neighbour is must not depend on the device count, so the size is fixed.
        size = 256 * shards if self.plan.accelerated and self.independent_rows else 64
        for start in range(0, max(len(rows), 1), size):
            members = range(start, min(start + size, len(rows)))
            yield packing.one_per_pack(rows, members, size, shards)

    def features(
        self, params: Params, batch: Batch, key: jax.Array | None, axis_name: str | None
    ) -> jax.Array:
        if key is None:
            return self.apply(params, batch, axis_name)
        context, dropout = jax.random.split(key)
        rngs = {"context": context, "dropout": dropout_key(dropout, axis_name)}
        return self.apply(params, batch, axis_name, train=True, rngs=rngs)

    def kernel_inputs(self, params: Params, batch: Batch, axis_name: str | None) -> Params:
        return self.apply(params, batch, axis_name, mutable="kernel_inputs")[1]["kernel_inputs"]

    def apply(
        self, params: Params, batch: Batch, axis_name: str | None = None, **options: Any
    ) -> Any:
        """Runs the module; `options` go to Flax's `apply`."""
        tokens, lengths = params["saved"]["tokens"], params["saved"]["lengths"]
        saved = tokens, jnp.arange(tokens.shape[1])[None] < lengths[:, None]
        module = Transformer(self.config, axis_name)
        return module.apply(
            {"params": params}, batch.tokens, batch.slots >= 0, saved=saved, **options
        )
